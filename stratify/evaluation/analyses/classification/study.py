"""What the analyses of a classifier work from."""

from dataclasses import dataclass

import pandas as pd

from stratify.data.prepare.prepared import Prepared
from stratify.evaluation.analysis import Study
from stratify.methods.classifier import SubtypeClassifier

ACCURACY, PANEL = "Accuracy", "The panel"


@dataclass
class Calls:
    """Known labels, and the probabilities that a model gave these patients without having seen them."""

    known: pd.Series
    probabilities: pd.DataFrame
    n_folds: int | None  # None in a new cohort
    n_others: int = 0  # a new cohort's patients with a label that the model did not learn

    @classmethod
    def of(cls, study: Study) -> "Calls | None":
        """Those of a cross-validation, or of a new cohort that has a classifier's column."""
        if isinstance(study, ClassifierStudy):
            return study.calls
        model, prepared = getattr(study, "model", None), getattr(study, "model_input", None)
        if not isinstance(model, SubtypeClassifier) or prepared is None:
            return None
        if (known := model.labels_in(prepared)).empty:
            return None
        n_others = model.known_labels(prepared.cohort).reindex(prepared.patients).count() - len(known)
        return cls(known, model.predict_proba(prepared).loc[known.index], None, n_others)

    @property
    def called(self) -> pd.Series:
        return self.probabilities.idxmax(axis=1)

    @property
    def held_out(self) -> str:
        return "out of fold" if self.n_folds else "in this cohort"


@dataclass(kw_only=True)
class ClassifierStudy(Study):
    model: SubtypeClassifier  # fitted on all patients
    prepared: Prepared
    calls: Calls
    calls_by_size: pd.DataFrame  # out of fold, with a column for each other size of panel
