"""The report on a classifier."""

from collections.abc import Mapping
from typing import Any

from stratify.evaluation.analyses.classification.study import ACCURACY, PANEL
from stratify.evaluation.classification import ClassifierEvidence
from stratify.report.assembly import assemble
from stratify.report.page import Report


def classifier_report(
    evidence: ClassifierEvidence,
    *,
    title: str = "Classifier",
    settings: Mapping[str, Any] | str | None = None,
) -> Report:
    """The answer in plain words, then the evidence out of fold, then the methods."""
    return assemble(
        evidence, title=title, settings=settings, sections=(ACCURACY, PANEL), method_section=PANEL
    )
