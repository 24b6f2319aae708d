"""Each analysis of a set of subtypes, the evidence for a risk model, and both reports."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from speed_suite.case import Case
from speed_suite.inputs import SEED, SIZES, K, generated
from speed_suite.sides import Job, call
from stratify.data.cohort import Cohort
from stratify.evaluation.analyses.subtyping.clinical import ClinicalAssociation
from stratify.evaluation.analyses.subtyping.confounders import Confounders
from stratify.evaluation.analyses.subtyping.gaps import Gaps
from stratify.evaluation.analyses.subtyping.importance import Importance
from stratify.evaluation.analyses.subtyping.markers import differential_features
from stratify.evaluation.analyses.subtyping.mutations import mutation_frequencies
from stratify.evaluation.analyses.subtyping.stability import SubtypeStability
from stratify.evaluation.analyses.subtyping.study import SubtypeStudy
from stratify.evaluation.analyses.subtyping.survival import SurvivalComparison
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.risk import evaluate_risk
from stratify.evaluation.subtypes import evaluate_subtypes, make_study
from stratify.evaluation.summary import Scorer, align_labels
from stratify.methods.risk.cox_risk import CoxRisk
from stratify.methods.subtyping.icluf import ICluF
from stratify.report.risk import risk_report
from stratify.report.subtypes import subtype_report

N_GENES = 200


def _study(device: str, n: int) -> SubtypeStudy:
    """A generated cohort and its subtypes."""
    cohort = generated(n)
    model = ICluF(K, device=device).fit(cohort)
    labels = align_labels(cohort, model.labels_)
    return make_study(cohort, labels, model, model.prepare(cohort), EvidenceOptions())


def _mutations(study: SubtypeStudy) -> Callable[[], object]:
    mutated = np.random.default_rng(SEED).random((len(study.labels), N_GENES)) < 0.05
    genes = pd.DataFrame(mutated.astype(float), study.labels.index).add_prefix("gene")
    return partial(mutation_frequencies, Cohort({"mutations": genes}), ["mutations"], study.labels, SEED)


def _report(study: SubtypeStudy) -> Callable[[], object]:
    evidence = evaluate_subtypes(study.cohort, study.labels, model=study.model)
    return lambda: subtype_report(evidence).html


ANALYSES: dict[str, Callable[[SubtypeStudy], Callable[[], object]]] = {
    "analysis/scores": lambda s: lambda: Scorer(s.cohort, prepared=s.prepared)(s.labels, survival=False),
    "analysis/gaps": lambda s: partial(Gaps.run, s),
    "analysis/survival": lambda s: partial(SurvivalComparison.run, s),
    "analysis/clinical": lambda s: partial(ClinicalAssociation.run, s),
    "analysis/confounders": lambda s: partial(Confounders.run, s),
    "analysis/stability": lambda s: partial(SubtypeStability.run, s),
    "analysis/importance": lambda s: partial(Importance.run, s),
    "analysis/markers": lambda s: partial(differential_features, s.prepared, s.labels),
    "analysis/mutations": _mutations,
    "report/subtypes": _report,
}


def _analysis(device: str, name: str, n: int) -> Job:
    return Job(ANALYSES[name](_study(device, n)))


def _all_analyses(device: str, n: int) -> Job:
    large, small = (
        partial(evaluate_subtypes, study.cohort, study.labels, model=study.model)
        for study in (_study(device, n), _study(device, SIZES["small"]))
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
