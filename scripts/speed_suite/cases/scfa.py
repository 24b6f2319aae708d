"""SCFA's stages, on its batch of 72 representations, and both its methods beside the R package's times."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from speed_suite.case import Case, GeometricMean, faster
from speed_suite.cases.clustering import kmeans_job, sklearn_kmeans_job
from speed_suite.inputs import SEED, SIZES, generated, load, omics_of, seeded, shared_folder
from speed_suite.sides import Job, call, external, published
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.synthetic import make_cohort
from stratify.methods.factors import MAX_CANDIDATES, NOISE, factor_schedule, fit_factors
from stratify.methods.risk.scfa_risk import SCFARisk
from stratify.methods.subtyping.scfa import N_STARTS, SCFA
from stratify.nn.factor_analysis import FactorAnalysis
from stratify.training.autoencoder import score_features

N_REPRESENTATIONS = 72
SAMPLE_STEP = 13  # R fits every 13th representation, which covers each view and each factor count
SAMPLE_SCALE = N_REPRESENTATIONS / len(range(0, N_REPRESENTATIONS, SAMPLE_STEP))
# CPU seconds of the SCFA package on one thread, reading excluded. Risk is one half split.
PACKAGE_SECONDS: dict[str, dict[str, float]] = {
    "subtypes": {"acc": 193, "meso": 212, "uvm": 201, "laml": 299},
    "risk": {"acc": 11.5, "meso": 11.0, "uvm": 10.8, "laml": 15.0},
}


def loadings(n: int, factor_counts: range = range(5, 11)) -> Tensor:
    prepared = Preprocessor().fit_transform(generated(n))
    return fit_factors(prepared, factor_schedule(factor_counts, 3), seeded())[1].loadings


def _correlations(step: int = 1) -> dict[str, Tensor]:
    """Patients' correlations in each omic and in all side by side, under SCFA's noise."""
    omics, generator = list(omics_of(generated(SIZES["small"])).values()), seeded()
    views, counts = [*omics, torch.cat(omics, 1)], torch.arange(5, 11).repeat(3)
    noisy = (x * (1 + NOISE * torch.randn(x.shape, generator=generator)) for x in views for _ in counts)
    matrices = torch.stack([x.double().corrcoef() for x in noisy])
    return {"correlations": matrices[::step], "counts": counts.repeat(len(views))[::step]}


def _minres(device: str) -> Job:
    matrices, counts = _correlations().values()
    return Job(partial(FactorAnalysis().factor, matrices.float().to(device), counts.to(device)))


def _filter(device: str, n: int) -> Job:
    (x,) = omics_of(make_cohort(n, n_features=[MAX_CANDIDATES], seed=SEED)).values()
    x = x.to(device)
    return Job(lambda: score_features(x, generator=seeded()))


def _subtypes(device: str, name: str) -> Job:
    return Job(partial(SCFA(device=device).fit, load(name)))


def _risk(device: str, name: str) -> Job:
    cohort = load(name)
    split = pd.read_csv(shared_folder() / "reference" / f"{name}_splits.tsv", sep="\t", index_col=0).iloc[
        :, 0
    ]
    train, test = (cohort.select(split.index[split == half]) for half in ("train", "test"))
    return Job(lambda: SCFARisk(device=device).fit(train).predict(test))


def cases() -> Iterator[Case]:
    psych = external("psych::fa", "R", "minres", partial(_correlations, SAMPLE_STEP), SAMPLE_SCALE)
    yield Case("stage/minres/small", call("stratify", _minres), [psych], [faster(2)])
    for size in ("small", "medium"):
        n = SIZES[size]
        yield Case(
            f"stage/kmeans-scfa/{size}",
            call("stratify", lambda device, n: kmeans_job(loadings(n).to(device), N_STARTS), n),
            [call("scikit-learn", lambda _, n: sklearn_kmeans_job(loadings(n), N_STARTS), n)],
            [faster(2)],
        )
    for size, n in SIZES.items():
        yield Case(f"stage/autoencoder/{size}", call("stratify", _filter, n))
    for task, job, target in (("subtypes", _subtypes, 250), ("risk", _risk, 15)):
        times = PACKAGE_SECONDS[task]
        ours = [call("stratify", job, name) for name in times]
        package = [published("SCFA package", seconds) for seconds in times.values()]
        for name, own, peer in zip(times, ours, package, strict=True):
            yield Case(f"scfa/{task}/{name}", own, [peer])
        means = GeometricMean("stratify", ours), [GeometricMean("SCFA package", package)]
        yield Case(f"scfa/{task}/geometric-mean", *means, [faster(target)])
