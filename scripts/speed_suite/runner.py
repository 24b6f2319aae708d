"""Measure each side in a process of its own."""

import multiprocessing
import statistics
import traceback
import warnings
from dataclasses import dataclass
from multiprocessing.connection import Connection

from speed_suite.case import GeometricMean, Measurement, Settings, Side, Skipped


@dataclass(frozen=True)
class Absent:
    """Why a side has no measurement."""

    status: str  # "skipped" or "failed"
    reason: str


Outcome = Measurement | Absent


class Runner:
    """Forks, so that the libraries are imported once. This process must start no thread pool and no GPU."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.outcomes: dict[Side, Outcome] = {}

    def __call__(self, side: Side | GeometricMean) -> Outcome:
        if isinstance(side, GeometricMean):
            return self._mean(side)
        if side not in self.outcomes:
            self.outcomes[side] = self._fork(side)
        return self.outcomes[side]

    def _mean(self, mean: GeometricMean) -> Outcome:
        times = []
        for outcome in map(self, mean.parts):
            if isinstance(outcome, Absent):
                return outcome
            times.append(outcome.seconds)
        return Measurement(statistics.geometric_mean(times))

    def _fork(self, side: Side) -> Outcome:
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=_measure, args=(side, self.settings, sender))
        process.start()
        sender.close()
        try:
            return receiver.recv()
        except EOFError:
            return Absent("failed", "the process died, perhaps out of memory")
        finally:
            process.join()


def _measure(side: Side, settings: Settings, sender: Connection) -> None:
    warnings.simplefilter("ignore")
    try:
        sender.send(side.measure(settings))
    except Skipped as reason:
        sender.send(Absent("skipped", str(reason)))
    except Exception:
        traceback.print_exc()
        sender.send(Absent("failed", traceback.format_exc().strip().splitlines()[-1]))
