"""The headline scores of a labelling."""

from typing import Any

import pandas as pd
import torch

from stratify.data.clinical.groups import as_groups, as_levels
from stratify.data.clinical.survival import Survival
from stratify.data.cohort import Cohort
from stratify.data.prepare.prepared import Prepared
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.errors import InputError
from stratify.evaluation.held_out import LABEL, held_out_agreement, hiding_trained, trained_columns
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.statistics.association import agreement
from stratify.evaluation.statistics.risk_scores import pairs_within_folds
from stratify.evaluation.statistics.survival import logrank, p_values, survival_with_events, with_groups
from stratify.methods.subtyping.space import Space
from stratify.methods.subtyping.subtyper import Subtyper


def align_labels(cohort: Cohort, labels: Any) -> pd.Series:
    """Categorical labels of the cohort's patients who have one, in the cohort's order.

    A Series, dict or one-column table is matched by patient id. A list or array must follow `cohort.patients`.
    """
    if isinstance(labels, pd.DataFrame):
        if labels.shape[1] != 1:
            raise InputError(
                f"The labels have {labels.shape[1]} columns. Give the one that holds the subtypes."
            )
        labels = labels.iloc[:, 0]
    if isinstance(labels, torch.Tensor):
        labels = labels.tolist()
    if not isinstance(labels, pd.Series | dict):
        if len(labels) != len(cohort.patients):
            raise InputError(
                f"There are {len(labels)} labels for {len(cohort.patients)} patients. "
                "Give one label per patient, or a Series indexed by patient id."
            )
        labels = pd.Series(list(labels), index=cohort.patients)
    labels = pd.Series(labels).dropna().rename(index=str)
    if labels.index.has_duplicates:
        repeated = labels.index[labels.index.duplicated()][0]
        raise InputError(f"Patient {repeated!r} has more than one label. Keep one row per patient.")
    rows = labels.index.get_indexer(cohort.patients.astype(str))
    if (rows < 0).all():
        raise InputError(
            f"No patient of the cohort has a label: its ids look like {cohort.patients[0]!r}, "
            f"the labels' like {next(iter(labels.index), None)!r}. Use the same ids in both."
        )
    return as_groups(labels.iloc[rows[rows >= 0]]).set_axis(cohort.patients[rows >= 0]).rename("subtype")


def known_labels(cohort: Cohort) -> pd.Series | None:
    """The clinical table's `label` column, for the patients who have one."""
    if cohort.clinical is None or LABEL not in cohort.clinical:
        return None
    return as_levels(cohort.clinical[LABEL])


def label_agreement(groups: pd.Series, known: pd.Series | None) -> dict[str, float]:
    """ARI, NMI and Fowlkes-Mallows on the patients with a known label; empty below two known classes."""
    if known is None:
        return {}
    known = known[known.index.isin(groups.index)]
    if known.nunique() < 2:
        return {}
    return agreement(known.cat.codes.to_numpy(), groups.loc[known.index].cat.codes.to_numpy())


class Scorer:
    """Scores many labellings of one cohort, and does the work that they share once."""

    def __init__(
        self, cohort: Cohort, *, prepared: Prepared | None = None, options: EvidenceOptions | None = None
    ) -> None:
        self.cohort, self.options = cohort, options or EvidenceOptions()
        self.prepared = Preprocessor().fit_transform(cohort) if prepared is None else prepared
        self.space = Space.of(self.prepared)
        self.known, self.survival = known_labels(cohort), survival_with_events(cohort)

    def __call__(self, labels: Any, *, survival: bool = True) -> dict[str, Any]:
        """`survival=False` is for labels that were fitted to survival, whose log-rank test would be void."""
        groups = align_labels(self.cohort, labels)
        widths = self.space.silhouettes(groups.reindex(self.prepared.patients))
        scores = {
            "n_patients": len(groups),
            "k": len(groups.cat.categories),
            "silhouette": None if widths.empty else float(widths.mean()),
            **label_agreement(groups, self.known),
        }
        if survival and self.survival is not None:
            scores |= logrank_scores(with_groups(self.survival, groups), self.options)
        return scores


def logrank_scores(outcome: pd.DataFrame, options: EvidenceOptions) -> dict[str, float]:
    """Both p-values; empty when fewer than two given groups have anyone at risk at an event."""
    if not outcome["event"].any():
        return {}
    test = logrank(outcome, options)
    # Cross-fitting that gives all held-out patients one subtype is a result: it found no difference.
    return p_values(test) if test.df or "fold" in outcome else {}


def score_labels(
    cohort: Cohort,
    labels: Any,
    *,
    model: Subtyper | None = None,
    prepared: Prepared | None = None,
    options: EvidenceOptions | None = None,
) -> dict[str, Any]:
    """n_patients, k, silhouette and, where they apply, ari, nmi, fowlkes_mallows and the log-rank p-values.

    Pass the fitted `model` if it may have seen survival or the labels: those scores then come from cross-fitting.
    """
    scorer = Scorer(hiding_trained(cohort, model), prepared=prepared, options=options)
    if model is None or not (model.saw_survival_ or model.trained_on_):
        return scorer(labels)
    table = model.cross_fit(cohort)
    # Known classes are no achievement of the model's, so its held-out calls are scored in their place.
    scores = scorer(table["subtype"] if model.learned_column_ else labels, survival=not model.saw_survival_)
    if model.trained_on_ and (known := trained_columns(cohort, model).get(LABEL)) is not None:
        scores |= held_out_agreement(known, table)
    if model.saw_survival_ and scorer.survival is not None:
        outcome = cross_fitted(scorer.survival, table)
        scores |= logrank_scores(outcome, scorer.options) | {"c_index": held_out_c_index(outcome)}
    return scores


def cross_fitted(survival: Survival, held_out: pd.DataFrame) -> pd.DataFrame:
    """The outcome with each patient's group, risk and fold, from the table of `Subtyper.cross_fit`."""
    return with_groups(survival, as_groups(held_out["subtype"])).join(held_out[["risk", "fold"]])


def held_out_c_index(outcome: pd.DataFrame) -> float | None:
    """Harrell's C over pairs within a fold: the risks of different fits are not on one scale."""
    if outcome.empty:
        return None
    concordant, comparable = (float(pairs.sum()) for pairs in pairs_within_folds(outcome[["risk"]], outcome))
    return concordant / comparable if comparable else None
