"""Score one method on one cohort: the cells of a benchmark."""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import StratifiedShuffleSplit

from stratify.data.clinical.survival import survival_of
from stratify.data.cohort import Cohort
from stratify.data.replicates import replicate_groups
from stratify.data.wording import count, examples
from stratify.errors import InputError
from stratify.evaluation.summary import Scorer, known_labels, score_labels
from stratify.functional.concordance import concordance_index
from stratify.functional.cox import cox_loss
from stratify.methods.classifier import SubtypeClassifier
from stratify.methods.cross_fitting import screened
from stratify.methods.risk.risk_model import RiskModel
from stratify.methods.subtyping.subtyper import Subtyper

MAX_KNOWN_K = 5
_MAX_REPEATED_SECONDS = 60


def known_k(cohort: Cohort, limit: int | None = MAX_KNOWN_K) -> int | None:
    """The number of known labels, at most `limit`; None for a cohort without them."""
    known = known_labels(cohort)
    count = 0 if known is None else known.nunique()
    return min(count, limit or count) if count > 1 else None


def score_subtyper(model: Subtyper, scorer: Scorer) -> dict[str, Any]:
    """Fit on the scorer's cohort, and score. `seconds` is the time of the fit, preparation included."""
    _, seconds = _timed(lambda: model.fit(scorer.cohort))
    if model.saw_survival_ or model.trained_on_:
        scores = score_labels(scorer.cohort, model.labels_, model=model, prepared=scorer.prepared)
    else:
        scores = scorer(model.labels_)
    return {**scores, "seconds": seconds}


def half_splits(cohort: Cohort, n_splits: int, seed: int) -> pd.DataFrame:
    """Random halves of the patients with follow-up, balanced by event: a column per split, True for train.

    Replicates stay in one half.
    """
    outcome = survival_of(cohort, min_events=2).to_frame()
    groups = pd.factorize(replicate_groups(cohort).loc[outcome.index])[0]
    event = np.bincount(groups, outcome["event"]) > 0
    strata = event if min(event.sum(), (~event).sum()) > 1 else np.zeros_like(event)
    splitter = StratifiedShuffleSplit(n_splits, test_size=0.5, random_state=seed)
    train = np.zeros((len(event), n_splits), dtype=bool)
    for split, (rows, _) in enumerate(splitter.split(strata, strata)):
        train[rows, split] = True
    return pd.DataFrame(train[groups], index=outcome.index)


def score_risk_model(model: RiskModel, cohort: Cohort, is_train: pd.Series) -> dict[str, Any]:
    """Fit on the patients marked True, and score those marked False. `seconds` covers both.

    `c_index_clinical` is that of the model's baseline, a Cox model of clinical columns alone. A replicate of a
    training patient is not scored, and `caveat` then says so.
    """
    train, test, caveat = _split(cohort, is_train)
    risk, seconds = _timed(lambda: model.fit(train).predict(test).to_numpy(float))
    survival = survival_of(test)
    log_risk = torch.from_numpy(np.log(risk))
    scored = survival.usable & log_risk.isfinite()
    log_risk, times, events = log_risk[scored], survival.time[scored], survival.event[scored]
    scores: dict[str, Any] = {
        "n_patients": int(scored.sum()),
        "c_index": concordance_index(log_risk, times, events).item(),
        "cox_p": cox_score_p(log_risk, times, events),
        "seconds": seconds,
        **caveat,
    }
    if model.clinical_model_ is not None:
        baseline = model.clinical_model_(test.clinical).cpu()[scored]
        scores["c_index_clinical"] = concordance_index(baseline, times, events).item()
    return scores


def score_classifier(model: SubtypeClassifier, cohort: Cohort, is_train: pd.Series) -> dict[str, Any]:
    """The same for a classifier, by its balanced accuracy."""
    train, test, caveat = _split(cohort, is_train)
    accuracy, seconds = _timed(lambda: model.fit(train).score(test))
    return {"n_patients": len(test), "balanced_accuracy": accuracy, "seconds": seconds, **caveat}


def _split(cohort: Cohort, is_train: pd.Series) -> tuple[Cohort, Cohort, dict[str, str]]:
    """The training and the test patients, and any caveat about test patients who are left out."""
    cohort, is_train = screened(cohort), is_train[is_train.index.isin(cohort.patients)]
    groups = replicate_groups(cohort).loc[is_train.index]
    seen = groups.isin(groups[is_train])
    parted = is_train.index[seen & ~is_train]
    if seen.all() and len(parted):
        raise InputError(
            f"Every test patient is a replicate of a training patient, as {examples(parted[:1])} is. "
            "Keep replicates on one side of the split."
        )
    caveat = (
        f"Not scored: {count(len(parted), 'test sample')} with a replicate among the training patients "
        f"({examples(parted)})."
    )
    train, test = cohort.select(is_train.index[is_train]), cohort.select(is_train.index[~seen])
    return train, test, {"caveat": caveat} if len(parted) else {}


def cox_score_p(scores: torch.Tensor, times: torch.Tensor, events: torch.Tensor) -> float:
    """The p-value of the score test in a Cox regression of survival on the (n,) risk scores."""
    if scores.max() == scores.min():
        return 1.0
    standardized = (scores - scores.mean()) / scores.std()
    with torch.enable_grad():
        effect = standardized.new_zeros((), requires_grad=True)
        loss = cox_loss(effect * standardized, times, events, reduction="sum")
        (slope,) = torch.autograd.grad(loss, effect, create_graph=True)
        (information,) = torch.autograd.grad(slope, effect)
    return torch.special.erfc(slope.detach().abs() / (2 * information).sqrt()).item()


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result and its wall time. A short run that had to import libraries is timed again without that."""
    for _ in range(2):
        n_modules, start = len(sys.modules), time.perf_counter()
        result = work()
        seconds = time.perf_counter() - start
        if len(sys.modules) == n_modules or seconds > _MAX_REPEATED_SECONDS:
            break
    return result, seconds
