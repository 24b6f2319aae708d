"""`python -m speed_suite.peers.peers TASK FOLDER BUDGET` times snfpy or scikit-survival, and prints JSON.

Each task takes the folder's arrays and returns the call to time and the call that warms up.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np

from speed_suite.timing import median_time

Arrays = dict[str, np.ndarray]
Calls = tuple[Callable[[], object], Callable[[], object]]
WARM_UP_PATIENTS = 60


def snf_fit(arrays: Arrays) -> Calls:
    import snf
    from sklearn.cluster import spectral_clustering

    k = int(arrays.pop("k"))

    def fit(rows: slice) -> np.ndarray:
        fused = snf.snf(snf.make_affinity([x[rows] for x in arrays.values()], K=20, mu=0.5), K=20)
        return spectral_clustering(fused, n_clusters=k, random_state=0)

    return partial(fit, slice(None)), partial(fit, slice(WARM_UP_PATIENTS))


def snf_fusion(arrays: Arrays) -> Calls:
    import snf

    graphs = snf.make_affinity(list(arrays.values()), K=20, mu=0.5)
    corners = [graph[:WARM_UP_PATIENTS, :WARM_UP_PATIENTS] for graph in graphs]
    return partial(snf.snf, graphs, K=20), partial(snf.snf, corners, K=20)


def coxnet_paths(arrays: Arrays) -> Calls:
    """Cross-validate by the partial likelihood, as glmnet does. GridSearchCV would refit each penalty alone."""
    from sksurv.linear_model import CoxnetSurvivalAnalysis
    from sksurv.util import Surv

    order = np.argsort(-arrays["time"])
    time, event, folds = arrays["time"][order], arrays["event"][order] > 0, arrays["folds"][order]
    outcome = Surv.from_arrays(event, time)

    def loss(scores: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        last_tied = np.searchsorted(-time[rows], -time[rows], side="right") - 1
        return (np.log(np.exp(scores[rows]).cumsum(0))[last_tied] - scores[rows])[event[rows]].sum(0)

    def run() -> None:
        for x, penalties in zip(arrays["x"][:, order], arrays["penalties"], strict=True):
            deviances = []
            for fold in np.unique(folds):
                rows = folds != fold
                model = CoxnetSurvivalAnalysis(l1_ratio=0.5, alphas=penalties).fit(x[rows], outcome[rows])
                scores = x @ model.coef_
                deviances.append(loss(scores, slice(None)) - loss(scores, rows))
            reached = min(map(len, deviances))
            best = np.sum([deviance[:reached] for deviance in deviances], 0).argmin()
            CoxnetSurvivalAnalysis(l1_ratio=0.5, alphas=penalties[: best + 1]).fit(x, outcome)

    return run, run


def logrank(arrays: Arrays) -> Calls:
    from sksurv.compare import compare_survival
    from sksurv.util import Surv

    outcome = Surv.from_arrays(arrays["event"] > 0, arrays["time"])

    def run() -> list[object]:
        return [compare_survival(outcome, groups) for groups in arrays["groups"].astype(int)]

    return run, run


TASKS = {
    "snf_fit": ("snfpy", snf_fit),
    "snf_fusion": ("snfpy", snf_fusion),
    "cox_paths": ("scikit-survival", coxnet_paths),
    "logrank": ("scikit-survival", logrank),
}


def read_array(path: Path) -> np.ndarray:
    """Doubles: the number of dimensions, the shape, then the values in R's order."""
    values = np.fromfile(path)
    start = 1 + int(values[0])
    return values[start:].reshape(values[1:start].astype(int), order="F").copy()


def main() -> None:
    name, folder, budget = sys.argv[1:]
    package, task = TASKS[name]
    try:
        version = f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        print(json.dumps({"missing": package}))
        return
    run, warm_up = task({path.name: read_array(path) for path in sorted(Path(folder).iterdir())})
    warm_up()
    print(json.dumps({**median_time(run, float(budget)), "version": version}))


if __name__ == "__main__":
    main()
