"""How far the subtypes agree with the clinical column `label`."""

from dataclasses import dataclass
from typing import Any, Self

from stratify.evaluation.analyses.subtyping.study import MEANING, SubtypeStudy
from stratify.evaluation.analysis import Analysis


@dataclass
class KnownLabels(Analysis[SubtypeStudy]):
    paragraph = MEANING

    ari: float
    nmi: float
    fowlkes_mallows: float
    optimistic: bool

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        if "ari" not in (scores := study.scores):
            return None
        return cls(scores["ari"], scores["nmi"], scores["fowlkes_mallows"], optimistic=bool(study.caveats))

    def metrics(self) -> dict[str, Any]:
        return {"ari": self.ari, "nmi": self.nmi, "fowlkes_mallows": self.fowlkes_mallows}

    def facts(self) -> dict[str, Any]:
        return {f"ARI with labels{' (optimistic)' if self.optimistic else ''}": self.ari}

    def answer(self) -> list[str]:
        return [f"Agreement with the known labels is ARI {self.ari:.2f} (0 is chance, 1 is identity)."]
