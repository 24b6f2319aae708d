"""The survival stages: the Cox loss, cross-validated Cox paths and the permutation log-rank test."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from lifelines.statistics import multivariate_logrank_test
from pycox.models.loss import cox_ph_loss
from torch import Tensor

from speed_suite.case import Case, faster
from speed_suite.cases.scfa import SAMPLE_SCALE, SAMPLE_STEP, loadings
from speed_suite.inputs import SEED, SIZES, K, follow_up, generated, seeded
from speed_suite.sides import Job, call, external
from stratify.data.synthetic import make_cohort
from stratify.functional.cox import cox_loss
from stratify.functional.cox_path import cross_validate_cox, event_folds, penalty_grid
from stratify.functional.logrank import logrank_test
from stratify.methods.risk import scfa_risk
from stratify.methods.risk.risk_model import N_FOLDS

PERMUTATIONS = 10_000
PEER_PERMUTATIONS = 10  # the peers test one labelling at a time, so their time is proportional


def _outcome(n: int) -> tuple[Tensor, Tensor, Tensor]:
    """Time, event and subtype."""
    cohort = make_cohort(n, K, n_features=[2], seed=SEED)
    assert cohort.clinical is not None
    return *follow_up(cohort), torch.tensor(cohort.clinical["label"].factorize()[0])


def _loss(device: str, loss: Callable[[Tensor, Tensor, Tensor], Tensor], n: int) -> Job:
    time, event, _ = (values.float().to(device) for values in _outcome(n))
    scores = torch.randn(n, generator=seeded()).to(device).requires_grad_()
    return Job(lambda: loss(scores, time, event).backward())


def _path_inputs(n: int, step: int = 1) -> dict[str, Tensor]:
    """Every side gets the same penalties and folds."""
    x, (time, event) = loadings(n, scfa_risk.FACTOR_COUNTS)[::step], follow_up(generated(n))
    penalties = penalty_grid(x, time, event, n_penalties=scfa_risk.N_PENALTIES)
    folds = event_folds(event, N_FOLDS, generator=seeded())
    return {"x": x, "time": time, "event": event, "penalties": penalties, "folds": folds}


def _paths(device: str, n: int, options: dict[str, Any]) -> Job:
    x, time, event, penalties, folds = (values.to(device) for values in _path_inputs(n).values())
    return Job(
        partial(cross_validate_cox, x, time, event, penalties, folds, **options),
        partial(cross_validate_cox, x[:2], time, event, penalties[:2], folds, **options),
    )


def _logrank(device: str, n: int) -> Job:
    time, event, groups = (values.to(device) for values in _outcome(n))
    test = partial(logrank_test, time, event, groups, max_permutations=PERMUTATIONS)
    # The test stops early once its p-value is known well enough.
    return Job(lambda: test(generator=seeded()), scale=PERMUTATIONS / test(generator=seeded()).n_permutations)


def _permuted(n: int) -> dict[str, Tensor]:
    (time, event, groups), generator = _outcome(n), seeded()
    shuffled = [groups[torch.randperm(n, generator=generator)] for _ in range(PEER_PERMUTATIONS)]
    return {"time": time, "event": event, "groups": torch.stack(shuffled)}


def _lifelines(_: str, n: int) -> Job:
    time, event, labellings = (values.numpy() for values in _permuted(n).values())
    return Job(
        lambda: [multivariate_logrank_test(time, groups, event) for groups in labellings],
        partial(multivariate_logrank_test, time, labellings[0], event),
        scale=PERMUTATIONS / PEER_PERMUTATIONS,
    )


def cases() -> Iterator[Case]:
    for n in (128, 2000, 100_000):
        peer = call("pycox", _loss, cox_ph_loss, n)
        yield Case(f"stage/cox-loss/{n}", call("stratify", _loss, cox_loss, n), [peer], [faster(1)])

    # SCFARisk abandons a path once its deviance rises. The peers always follow it to the end.
    as_used = {"tolerance": scfa_risk.TOLERANCE, "patience": scfa_risk.PATIENCE}
    for size in ("small", "medium"):
        sample = partial(_path_inputs, SIZES[size], SAMPLE_STEP)
        peers = [
            external(name, peer, "cox_paths", sample, SAMPLE_SCALE)
            for name, peer in (("cv.glmnet", "R"), ("scikit-survival", "sksurv"))
        ]
        yield Case(
            f"stage/cox-path/{size}", call("stratify", _paths, SIZES[size], as_used), peers, [faster(2)]
        )
        yield Case(f"stage/cox-path-to-the-end/{size}", call("stratify", _paths, SIZES[size], {}), peers)

    for size, n in SIZES.items():
        peers = [
            external(name, peer, "logrank", partial(_permuted, n), PERMUTATIONS / PEER_PERMUTATIONS)
            for name, peer in (("survival::survdiff", "R"), ("scikit-survival", "sksurv"))
        ]
        peers.append(call("lifelines", _lifelines, n))
        yield Case(f"stage/logrank/{size}", call("stratify", _logrank, n), peers, [faster(2)])
