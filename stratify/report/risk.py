"""The report on a risk model."""

from collections.abc import Mapping
from typing import Any

from stratify.evaluation.analyses.risk.study import DIAGNOSTICS, SECTIONS
from stratify.evaluation.risk import RiskEvidence
from stratify.report.assembly import assemble
from stratify.report.page import Report


def risk_report(
    evidence: RiskEvidence, *, title: str = "Survival risk", settings: Mapping[str, Any] | str | None = None
) -> Report:
    """The answer in plain words, then the evidence, then the methods. Sections with no data are left out."""
    return assemble(
        evidence,
        title=title,
        settings=settings,
        sections=SECTIONS,
        method_section=DIAGNOSTICS,
        folded=(DIAGNOSTICS,),
    )
