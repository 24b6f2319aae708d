"""The one timing rule. It needs only the standard library, so that the peers' environments can import it."""

import statistics
import time
from collections.abc import Callable

ENOUGH_REPEATS = 5
ENOUGH_SECONDS = 0.2


def median_time(run: Callable[[], object], budget: float) -> dict[str, float]:
    """Call `run` until there are enough repeats or `budget` seconds are spent. peers/peers.R does the same."""
    times: list[float] = []
    spent = 0.0
    while not times or (spent < budget and (len(times) < ENOUGH_REPEATS or spent < ENOUGH_SECONDS)):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
        spent += times[-1]
    return {"seconds": statistics.median(times), "repeats": len(times)}
