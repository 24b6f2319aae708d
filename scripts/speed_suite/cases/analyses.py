"""Each analysis of a set of subtypes, the evidence for a risk model, and both reports."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from speed_suite.case import Case
from speed_suite.inputs import SEED, SIZES, K, generated
from speed_suite.sides import Job, call
from stratify.data.clinical.variables import as_variable
from stratify.data.cohort import Cohort
from stratify.evaluation.clinical import clinical_association
from stratify.evaluation.confounders import check_confounders
from stratify.evaluation.drivers import forest_importance, marker_features
from stratify.evaluation.mutations import mutation_frequencies
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.resampling import refit_stability
from stratify.evaluation.risk import evaluate_risk
from stratify.evaluation.structure import single_cluster_test
from stratify.evaluation.subtypes import evaluate_subtypes
from stratify.evaluation.summary import Scorer, align_labels
from stratify.evaluation.survival import analyse_survival, with_groups
from stratify.methods.risk.cox_risk import CoxRisk
from stratify.methods.subtyping.icluf import ICluF
from stratify.report.risk import risk_report
from stratify.report.subtypes import subtype_report

COVARIATES = ["age", "sex", "stage"]
N_GENES = 200


class Study:
    """A generated cohort and its subtypes."""

    def __init__(self, device: str, n: int) -> None:
        self.cohort, self.options = generated(n), EvidenceOptions()
        self.model = ICluF(K, device=device).fit(self.cohort)
        self.groups = align_labels(self.cohort, self.model.labels_)
        self.scorer = Scorer(self.cohort, options=self.options)
        self.prepared, self.space = self.scorer.prepared, self.scorer.space
        assert self.cohort.clinical is not None
        self.clinical = self.cohort.clinical


def _survival(study: Study) -> Callable[[], object]:
    assert study.scorer.outcome is not None
    outcome = with_groups(study.scorer.outcome, study.groups)
    return partial(analyse_survival, outcome, study.clinical, COVARIATES, study.options, 0)


def _clinical(study: Study) -> Callable[[], object]:
    variables = {name: as_variable(study.clinical[name]) for name in ["label", *COVARIATES]}
    return partial(clinical_association, variables, study.groups, SEED)


def _confounders(study: Study) -> Callable[[], object]:
    present = pd.DataFrame(study.prepared.present.cpu().numpy(), study.prepared.patients)
    return partial(check_confounders, study.cohort, study.prepared.kinds, present, study.groups, [], SEED)


def _mutations(study: Study) -> Callable[[], object]:
    mutated = np.random.default_rng(SEED).random((len(study.groups), N_GENES)) < 0.05
    genes = pd.DataFrame(mutated.astype(float), study.groups.index).add_prefix("gene")
    return partial(mutation_frequencies, Cohort({"mutations": genes}), ["mutations"], study.groups, SEED)


def _report(study: Study) -> Callable[[], object]:
    evidence = evaluate_subtypes(study.cohort, study.model.labels_, model=study.model)
    return lambda: subtype_report(evidence).html


ANALYSES: dict[str, Callable[[Study], Callable[[], object]]] = {
    "analysis/scores": lambda s: lambda: Scorer(s.cohort, prepared=s.prepared)(s.groups, survival=False),
    "analysis/single-cluster": lambda s: partial(single_cluster_test, s.prepared, s.space, s.options),
    "analysis/survival": _survival,
    "analysis/clinical": _clinical,
    "analysis/confounders": _confounders,
    "analysis/stability": lambda s: partial(
        refit_stability, s.model, s.prepared, s.space.rows, s.model.labels_by_k_, s.options
    ),
    "analysis/forest": lambda s: partial(forest_importance, s.prepared, s.groups, s.options),
    "analysis/markers": lambda s: partial(marker_features, s.prepared, s.groups, s.options.markers),
    "analysis/mutations": _mutations,
    "report/subtypes": _report,
}


def _analysis(device: str, name: str, n: int) -> Job:
    return Job(ANALYSES[name](Study(device, n)))


def _all_analyses(device: str, n: int) -> Job:
    large, small = (
        partial(evaluate_subtypes, study.cohort, study.model.labels_, model=study.model)
        for study in (Study(device, n), Study(device, SIZES["small"]))
    )
    return Job(large, small)


def _risk_evidence(device: str, n: int) -> Job:
    cohort = generated(n)
    return Job(partial(evaluate_risk, CoxRisk(device=device).fit(cohort), cohort))


def _risk_report(device: str, n: int) -> Job:
    evidence = evaluate_risk(CoxRisk(device=device), generated(n))
    return Job(lambda: risk_report(evidence).html)


def cases() -> Iterator[Case]:
    for name in ANALYSES:
        yield Case(f"{name}/medium", call("stratify", _analysis, name, SIZES["medium"]))
    for size, n in SIZES.items():
        yield Case(f"analysis/all/{size}", call("stratify", _all_analyses, n))
    yield Case("analysis/risk/small", call("stratify", _risk_evidence, SIZES["small"]))
    yield Case("report/risk/small", call("stratify", _risk_report, SIZES["small"]))
