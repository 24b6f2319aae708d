"""The one held-out score by which fits are compared, and which a search optimises."""

from collections.abc import Mapping
from typing import Any

# Keys of a fit's metrics that come from held-out patients, in order of preference, and the sign of better.
HELD_OUT = {"balanced_accuracy": 1, "c_index": 1, "r_squared": 1, "held_out_loss": -1}


def held_out_score(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """`score`, of which higher is better, and `score_name`. A fit that holds no patient out has neither."""
    for name, sign in HELD_OUT.items():
        if metrics.get(name) is not None:
            return {"score": sign * metrics[name], "score_name": name if sign > 0 else f"negative_{name}"}
    return {}
