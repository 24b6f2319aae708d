"""What a subtyping method is asked for, and what it returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pandas as pd
from torch import Tensor, nn

from stratify.nn.view import Views

NEARLY_AS_GOOD = 0.05  # of the best score


@dataclass(frozen=True)
class ValuesOfK:
    """The numbers of subtypes that a fit needs. Iterating gives them all, which is all that most methods do.

    A method that can choose K without clustering at every candidate needs only `after_choosing(k)`.
    """

    given: int | None  # None if the method is to choose
    candidates: Sequence[int]  # to choose from, or the given one alone
    compared: Sequence[int]  # further values, for the report

    def __iter__(self) -> Iterator[int]:
        return iter(sorted({*self.candidates, *self.compared}))

    def after_choosing(self, k: int, scores: pd.Series | None = None) -> list[int]:
        """The chosen K first, then those to compare it with. A finer K that `scores` nearly as well joins these."""
        finer = finer_k(scores, k) if self.compared and self.given is None else None
        return list(dict.fromkeys([k, *self.compared, finer or k]))


def finer_k(scores: pd.Series | None, k: int) -> int | None:
    """The largest K above the chosen one whose score is nearly as good."""
    if scores is None or k not in scores.index:
        return None
    close = scores.index[scores >= scores[k] - NEARLY_AS_GOOD * abs(scores[k])]
    return int(close.max()) if close.max() > k else None


@dataclass
class Clustering:
    """What a method found in n patients. Only `labels` is required."""

    labels: dict[int, Tensor]  # for each K, (n,) labels from 0 to K - 1 in any order

    # Without a given K or `k`, the candidate with the largest score is taken: by default its silhouette.
    k: int | None = None
    k_scores: pd.Series | None = None  # by K; its name says what the score is

    # Patients who were not clustered go to the `assigner`, a module as `Subtyper.fit_predictor` describes.
    # Without one, new patients go to a classifier, and a large cohort's other patients to their neighbours,
    # in `views` or else in the prepared omics.
    assigner: nn.Module | None = None
    views: Views | None = None
    view_weights: Tensor | None = None  # (W,)
    confidence: Tensor | None = None  # (n,) in 0..1; by default the predictor's

    # The report shows these.
    similarity: Tensor | None = None  # (n, n)
    embedding: Tensor | None = None  # (n, d)
    omic_weights: Tensor | None = None  # (V,)
    silhouette_by_iteration: list[float] | None = None
    notes: list[str] = field(default_factory=list)
