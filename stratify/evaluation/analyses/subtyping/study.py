"""What the analyses of a set of subtypes work from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
from torch import Tensor

from stratify.data.cohort import Cohort
from stratify.data.prepare.prepared import Prepared
from stratify.evaluation.analysis import Study
from stratify.evaluation.summary import Scorer
from stratify.methods.subtype_model import SubtypeModel
from stratify.methods.subtyping.space import leading_scores
from stratify.methods.subtyping.subtyper import Subtyper

REPLICATION = "Do they replicate?"
SUBTYPES = "Subtypes"
REALITY = "Are they real?"
SURVIVAL = "Survival"
CLINICAL = "Clinical variables"
DRIVERS = "What drives them"
SECTIONS = (
    REPLICATION,
    SUBTYPES,
    DRIVERS,
    SURVIVAL,
    CLINICAL,
    REALITY,
)  # in the report, any others follow these

# The two paragraphs of the report's answer: whether to believe the subtypes, and what they mean.
VERDICT, MEANING = "verdict", "meaning"

COMPONENTS, SPARE_COMPONENTS, PATIENTS_PER_COMPONENT = 20, 10, 4


@dataclass(kw_only=True)
class SubtypeStudy(Study):
    """The cohort, its prepared omics and its labels all hold the same patients in the same order."""

    cohort: Cohort
    prepared: Prepared  # the features on which every method is scored
    labels: pd.Series  # categorical
    model: SubtypeModel | None  # the model that found or predicted the labels
    fitted_model: Subtyper | None  # the same if the labels are those of its fit, so that it can be rerun
    model_input: Prepared  # the patients as the model prepares them, for such reruns
    unhidden_input: Prepared  # the same with the clinical values that the model was trained on
    caveats: list[str]  # notes that qualify the agreement with the known labels

    @property
    def k(self) -> int:
        return len(self.labels.cat.categories)

    @property
    def has_groups(self) -> bool:
        """Whether there is anything to compare: several subtypes, and not one for each patient."""
        return 1 < self.k < len(self.labels)

    @property
    def clustering_model(self) -> Subtyper | None:
        """The fitted model, unless its subtypes are known classes, which no refit would have to find."""
        return None if self.fitted_model is None or self.fitted_model.learned_column_ else self.fitted_model

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.cohort, prepared=self.prepared, options=self.options)

    @cached_property
    def scores(self) -> dict[str, Any]:
        """The headline scores of the labels, without those of survival."""
        return self.scorer(self.labels, survival=False)

    @cached_property
    def held_out(self) -> pd.DataFrame:
        """The cross-fitted table of a fitted model that was trained on survival or on clinical columns."""
        assert self.fitted_model is not None
        self.announce("Refitting without each fold")
        return self.fitted_model.cross_fit(self.unhidden_input)

    @cached_property
    def patients(self) -> pd.DataFrame:
        """The table that becomes patients.tsv. Analyses add their columns to it."""
        return self.labels.to_frame()

    @property
    def sampled(self) -> pd.Series:
        """The labels of the patients who stand for a large cohort in the slow analyses."""
        return self.labels.iloc[self.scorer.space.rows.numpy()]

    @cached_property
    def prepared_sample(self) -> Prepared:
        rows = self.scorer.space.rows
        return self.prepared if len(rows) == len(self.labels) else self.prepared.select(rows)

    def components(self, omics: list[int]) -> Tensor:
        """Principal components of the omics at these positions, for the sampled patients who have them all.

        A filled-in omic would shift its patients. There are few enough components to fit a discriminant.
        """
        space = self.scorer.space
        present, gram = space.present[:, omics].all(1), space.grams[omics].sum(0)
        if (n := int(present.sum())) < 2:
            return gram.new_zeros(n, 0)
        count = min(max(COMPONENTS, self.k + SPARE_COMPONENTS), max(1, n // PATIENTS_PER_COMPONENT))
        points = leading_scores(gram if present.all() else gram[present][:, present], count)
        variances = points.square().sum(0)
        return points[:, variances > 1e-5 * variances[0]]

    @cached_property
    def omic_components(self) -> list[Tensor]:
        return [self.components([place]) for place in range(len(self.prepared.omics))]

    @property
    def sample_clause(self) -> str:
        """How a sentence of the methods paragraph ends if its analysis used that sample."""
        n = len(self.sampled)
        return f", on a random {n:,} patients" if n < len(self.labels) else ""
