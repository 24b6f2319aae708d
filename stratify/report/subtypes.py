"""The report on a set of subtypes."""

from collections.abc import Mapping
from typing import Any

from stratify.evaluation.analyses.subtyping.study import REALITY, SECTIONS
from stratify.evaluation.subtypes import SubtypeEvidence
from stratify.report.assembly import assemble
from stratify.report.page import Report

METHOD_TABLES = "The method's own tables"


def subtype_report(
    evidence: SubtypeEvidence, *, title: str = "Subtypes", settings: Mapping[str, Any] | str | None = None
) -> Report:
    """The answer in plain words, then the evidence, then the methods. Sections with no data are left out."""
    closing = (
        "P-values were adjusted within each family of tests by the Benjamini-Hochberg method. "
        f"The seed of these analyses was {evidence.options.seed}."
    )
    return assemble(
        evidence,
        title=title,
        settings=settings,
        sections=SECTIONS,
        method_section=METHOD_TABLES,
        folded=(REALITY, METHOD_TABLES),
        closing_methods=closing if evidence.k > 1 else "",
    )
