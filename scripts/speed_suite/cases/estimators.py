"""Each estimator's fit and predict, the comparisons on real cohorts, and growth with the number of patients."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import pandas as pd
import torch
from sklearn.cluster import SpectralClustering
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import stratify
from speed_suite.case import Case, Side, Target, faster, memory_under, peak, score_of, within
from speed_suite.inputs import SIZES, K, follow_up, generated, load, omics_of
from speed_suite.sides import Job, call, external, published
from stratify.data.cohort import Cohort

ESTIMATORS: dict[str, Callable[..., Any]] = {
    "auto": partial(stratify.Stratifier, K),
    "icluf": partial(stratify.ICluF, K),
    "icluf_original": partial(stratify.ICluF, K, setting="original"),
    "scfa": partial(stratify.SCFA, K),
    "learned": partial(stratify.LearnedFusion, K),
    "snf": partial(stratify.SNF, K),
    "nemo": partial(stratify.NEMO, K),
    "kmeans": partial(stratify.ConcatenatedKMeans, K),
    "consensus": partial(stratify.ConsensusClustering, K),
    "cox": stratify.CoxRisk,
    "scfa_risk": stratify.SCFARisk,
}
TOO_SLOW = {("learned", "large"), ("icluf_original", "large")}
WARM_UP_PATIENTS = 60
NEW_PATIENTS = 100
PANCAN_K = 30
AML_K, AML_PATIENTS = 16, 2113
AUTHORS_ICLUF_SECONDS = 361  # on BRCA, one thread


def _dense(method: str, device: str) -> Any:
    """The method without landmarks. A fit works on a fresh copy, so the limit must be the class's."""
    base = type(ESTIMATORS[method]())
    return type(base.__name__, (base,), {"max_landmarks": 10**6})(K, device=device)


def _agreement(cohort: Cohort, labels: pd.Series, *, with_recall: bool = False) -> dict[str, float]:
    """ARI. Recall is the share of the rarest known class that lies in clusters where it is the majority."""
    assert cohort.clinical is not None
    known = cohort.clinical["label"].reindex(labels.index).dropna()
    table, rarest = pd.crosstab(labels[known.index], known), known.value_counts().idxmin()
    recall = table[rarest][table[rarest] > table.sum(axis=1) / 2].sum() / table[rarest].sum()
    scores = {"ARI": adjusted_rand_score(known, labels[known.index])}
    return scores | {"rarest recall": float(recall)} if with_recall else scores


def _fit(
    device: str, make_model: Callable[..., Any], make_cohort: Callable[[], Cohort], with_recall: bool = False
) -> Job:
    model, cohort = make_model(device=device), make_cohort()
    return Job(
        partial(model.fit, cohort),
        partial(make_model(device=device).fit, generated(WARM_UP_PATIENTS)),
        lambda: (
            _agreement(cohort, model.labels_, with_recall=with_recall) if hasattr(model, "labels_") else {}
        ),
    )


@cache
def _fit_side(method: str, source: str | int) -> Side:
    return call(f"{method} on {source}", _fit, ESTIMATORS[method], partial(load, source))


def _predict(device: str, method: str, n: int) -> Job:
    cohort = generated(n + NEW_PATIENTS)
    model = ESTIMATORS[method](device=device).fit(cohort.select(cohort.patients[:n]))
    return Job(partial(model.predict, cohort.select(cohort.patients[n:])))


@cache
def _snfpy(source: str | int) -> Side:
    return external("snfpy", "snfpy", "snf_fit", lambda: {**omics_of(load(source)), "k": K})


def _brca_design() -> dict[str, torch.Tensor]:
    cohort = load("brca")
    time, event = follow_up(cohort)
    usable = time > 0  # glmnet takes no other follow-up
    x = torch.cat(list(omics_of(cohort).values()), 1)
    return {"x": x[usable], "time": time[usable], "event": event[usable]}


def _spectral_clustering(_: str) -> Job:
    cohort = load("pancan")
    x = torch.cat(list(omics_of(cohort).values()), 1).numpy()
    model = SpectralClustering(PANCAN_K, affinity="nearest_neighbors", random_state=0)
    return Job(
        partial(model.fit, x),
        partial(model.fit, x[:300]),
        lambda: _agreement(cohort, pd.Series(model.labels_, cohort.patients)),
    )


def _logistic_regression(_: str, source: str | int) -> Job:
    cohort = load(source)
    assert cohort.clinical is not None
    known = cohort.clinical["label"].reindex(cohort.patients)
    x = scale(torch.cat(list(omics_of(cohort).values()), 1).numpy())[known.notna().to_numpy()]
    y, model = known.dropna().astype(str), LogisticRegressionCV()
    return Job(partial(model.fit, x, y), partial(model.fit, x[:, :5], y))


def _generated_cases() -> Iterator[Case]:
    for method in ESTIMATORS:
        for size, n in SIZES.items():
            if (method, size) in TOO_SLOW:
                continue
            beside_snfpy = method in ("auto", "icluf", "snf") and size != "large"
            yield Case(f"fit/{method}/{size}", _fit_side(method, n), [_snfpy(n)] if beside_snfpy else [])
            if size != "large":
                yield Case(f"predict/{method}/{size}", call("stratify", _predict, method, n))


def _real_cases() -> Iterator[Case]:
    icluf, snfpy = _fit_side("icluf", "brca"), [_snfpy("brca")]
    yield Case("brca/icluf", icluf, snfpy, [faster(15), memory_under(1.5)])
    yield Case(
        "brca/icluf-beside-authors", icluf, [published("iCluF authors' program", AUTHORS_ICLUF_SECONDS)]
    )
    together = call("stratify", _fit, partial(stratify.ICluF, K, compare=[2, 3, 4]), partial(load, "brca"))
    yield Case("brca/icluf-k2-to-5", together, [icluf], [within(2.5)])
    yield Case("brca/snf", _fit_side("snf", "brca"), snfpy, [faster(5)])
    yield Case("brca/auto", _fit_side("auto", "brca"), snfpy, [faster(8)])
    yield Case(
        "brca/auto-choosing-k",
        call("stratify", _fit, stratify.Stratifier, partial(load, "brca")),
        snfpy,
        [faster(1)],
    )
    glmnet = external("cv.glmnet", "R", "cox_fit", _brca_design)
    yield Case("brca/cox", _fit_side("cox", "brca"), [glmnet], [faster(2)])
    for method in ("scfa", "scfa_risk"):
        yield Case(f"brca/{method}", _fit_side(method, "brca"), targets=[memory_under(3)])
    yield Case(
        "pancan/icluf",
        call("stratify", _fit, partial(stratify.ICluF, PANCAN_K), partial(load, "pancan")),
        [call("scikit-learn", _spectral_clustering)],
        [faster(1), Target("ARI ratio", lambda ours, peer: ours.scores["ARI"] / peer.scores["ARI"], 1)],
    )


def _lesion_cases() -> Iterator[Case]:
    """0/1 data, in which hundreds of identical patients are all each other's neighbours."""
    for k in (3, AML_K, "auto"):
        ours, plain = (
            call(f"icluf on {source}", _fit, partial(stratify.ICluF, k), partial(load, source))
            for source in ("aml_ncri", AML_PATIENTS)
        )
        yield Case(f"aml_ncri/icluf/k-{k}", ours, [plain], [within(1.5)])


def _classifier_cases() -> Iterator[Case]:
    for source in ("brca", "esca", "kidney", "aml_ncri", SIZES["medium"]):
        ours = call("stratify", _fit, stratify.SubtypeClassifier, partial(load, source))
        peer = call("LogisticRegressionCV", _logistic_regression, source)
        yield Case(f"classifier/{source}", ours, [peer], [faster(2)])


def _growth_cases() -> Iterator[Case]:
    memory = Target("memory ratio", lambda ours, peer: peak(ours) / peak(peer), 15, at_most=True)
    for method in ("icluf", "auto", "scfa", "cox"):
        sides = _fit_side(method, 20_000), [_fit_side(method, 2000)]
        yield Case(f"growth/{method}/20000", *sides, [within(15), memory])
    yield Case(
        "growth/icluf/100000",
        call("stratify", _fit, ESTIMATORS["icluf"], partial(generated, 100_000, rare_share=0.01), True),
        targets=[memory_under(8), score_of("ARI", 0.9), score_of("rarest recall", 0.9)],
    )


def _landmark_cases() -> Iterator[Case]:
    lost = Target("ARI lost", lambda ours, peer: peer.scores["ARI"] - ours.scores["ARI"], 0.03, at_most=True)
    for method in ("auto", "icluf", "scfa"):
        for separation in (0.3, 0.2, 0.15):
            weak = partial(generated, ESTIMATORS[method]().max_landmarks * 4 // 3, separation)
            yield Case(
                f"landmarks/{method}/separation-{separation}",
                call("stratify", _fit, ESTIMATORS[method], weak),
                [call(f"dense {method}", _fit, partial(_dense, method), weak)],
                [lost],
            )
        yield Case(
            f"landmarks/{method}/rare-subtype",
            call("stratify", _fit, ESTIMATORS[method], partial(generated, 50_000, rare_share=0.002), True),
            targets=[score_of("ARI", 0.9), score_of("rarest recall", 0.9)],
        )


def cases() -> Iterator[Case]:
    yield from _generated_cases()
    yield from _real_cases()
    yield from _lesion_cases()
    yield from _classifier_cases()
    yield from _growth_cases()
    yield from _landmark_cases()
