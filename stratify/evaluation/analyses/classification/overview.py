"""The classifier, what it learned from, and how it was tested."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from stratify.evaluation.analyses.classification.study import ClassifierStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.text import describe_preparation, join
from stratify.methods.classifier import SubtypeClassifier


@dataclass
class Overview(Analysis[ClassifierStudy]):
    model: SubtypeClassifier
    sizes: pd.Series
    n_patients: int
    n_folds: int | None
    preparation: str

    @classmethod
    def run(cls, study: ClassifierStudy) -> Self:
        sizes, prepared = study.calls.known.value_counts().loc[study.model.subtypes_], study.prepared
        return cls(
            study.model, sizes, len(prepared.patients), study.calls.n_folds, describe_preparation(prepared)
        )

    def metrics(self) -> dict[str, Any]:
        return {
            "n_patients": self.n_patients,
            "n_labelled": int(self.sizes.sum()),
            "k": len(self.sizes),
            "subtype_sizes": self.sizes.to_dict(),
            "n_folds": self.n_folds,
        }

    def facts(self) -> dict[str, Any]:
        return {"Patients": self.n_patients, "Classes": len(self.sizes)}

    def answer(self) -> list[str]:
        return [f"The classifier was trained on the column {self.model.column}: {join(self.sizes.index)}."]

    def citations(self) -> list[str]:
        return list(self.model.citations)

    def methods(self, cited: str) -> str:
        return (
            f"{self.preparation} The column {self.model.column} was learned with {self.model.describe()}{cited}. "
            "Classes were taken as equally common, and probabilities were calibrated on inner folds. Performance "
            f"was estimated by {self.n_folds}-fold cross-validation, stratified by class and with replicates kept "
            "together. Preparation, feature weights, feature selection and calibration were repeated in each fold."
        )
