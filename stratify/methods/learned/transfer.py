"""A fit that starts from another model."""

from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from stratify.data.cohort import Cohort
from stratify.data.prepare.features import MIN_OVERLAP, match_features, too_few_features
from stratify.data.prepare.omic_names import match_omics
from stratify.data.prepare.outcomes import SURVIVAL
from stratify.data.prepare.prepared import Prepared
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.prepare.recipe import OmicRecipe
from stratify.data.wording import count, examples
from stratify.errors import InputError
from stratify.methods.learned.objective import Objective
from stratify.methods.subtype_model import among_cohort, cohort_digest
from stratify.nn.realignment import MatchedFeatures, Realignment
from stratify.nn.trainable import TrainableFusion
from stratify.persistence.folder import load
from stratify.storable import storable

if TYPE_CHECKING:
    from stratify.methods.learned.learned_fusion import LearnedFusion

PREPARATION, ENCODERS = "preparation", "encoders"


@storable
@dataclass(frozen=True)
class Pretraining:
    """The outcomes that a network has learned from an earlier cohort, and who was in it."""

    outcomes: list[str]
    patients: pd.Index | None  # None once a model on the way was saved without them
    digest: str | None

    def has_learned(self, patients: pd.Index, *, survival: bool) -> np.ndarray | None:
        if not any((name == SURVIVAL) == survival for name in self.outcomes):
            return np.zeros(len(patients), dtype=bool)
        return among_cohort(patients, self.digest) if self.patients is None else patients.isin(self.patients)


def pretrainings_of(start: "LearnedFusion | None") -> list[Pretraining]:
    """Every supervised fit that a model fine-tuned from `start` rests on."""
    if start is None or not start.outcomes_:
        return [] if start is None else list(start.pretrainings_)
    ids = start.labels_.index if hasattr(start, "labels_") else None
    digest = start.cohort_digest_ if ids is None else cohort_digest(ids)
    return [*start.pretrainings_, Pretraining([outcome.name_ for outcome in start.outcomes_], ids, digest)]


def in_any(findings: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """The patients whom any of these marks. None if there is no such patient and one of them cannot tell."""
    known = [marks for marks in findings if marks is not None]
    seen = np.any(known, axis=0)
    return seen if len(known) == len(findings) or seen.any() else None


def frozen_parts(freeze: str | Sequence[str], has_start: bool) -> set[str]:
    parts: list[Any] = list(freeze) if isinstance(freeze, list | tuple) else [freeze]
    if any(part not in (PREPARATION, ENCODERS) for part in parts):
        raise InputError(f"freeze may hold {PREPARATION!r} and {ENCODERS!r}, not {freeze!r}.")
    if parts and not has_start:
        raise InputError("freeze keeps parts of another model. Name that as start_from.")
    return set(parts)


def opened(start: object) -> "LearnedFusion":
    model = load(start) if isinstance(start, str | PathLike) else start
    if not isinstance(getattr(model, "module_", None), TrainableFusion):
        raise InputError(
            f"start_from must be a fitted LearnedFusion or its folder. This {type(model).__name__} is not."
        )
    return model  # type: ignore[return-value]


def prepared_for(
    start: "LearnedFusion", cohort: Cohort, preprocessor: Preprocessor, *, frozen: bool
) -> Prepared:
    """The omics that `start` knows, by its own preparation if that is `frozen`, and else by `preprocessor`."""
    notes: list[str] = []
    given_as = match_omics(cohort, start.preprocessor_.features, (), notes)
    cohort = cohort.select_omics(given_as.values())
    if not frozen:
        prepared = preprocessor.fit_transform(cohort)
        return replace(prepared, notes=notes + prepared.notes)
    if preprocessor.adjust != start.preprocessor_.adjust:
        raise InputError(f"The frozen preparation has adjust={start.preprocessor_.adjust}. Give the same.")
    preprocessor = copy(start.preprocessor_)
    preprocessor.recipes_ = {
        name: recipe for name, recipe in preprocessor.recipes_.items() if name in given_as
    }
    prepared = preprocessor.transform(cohort)
    if any(marks.float().mean() < MIN_OVERLAP for marks in prepared.measured.values()):
        raise prepared.too_few_features("The model to start from needs half of each omic's features.")
    return replace(prepared, notes=list(dict.fromkeys(notes + prepared.notes)))


def pretrained(
    start: "LearnedFusion", prepared: Prepared, objective: Objective, notes: list[str]
) -> TrainableFusion:
    """A copy of the start's network that takes these omics, with those of its heads that fit the objective."""
    _refuse_seen_patients(start, prepared, notes)
    model = deepcopy(start.module_)
    earlier, heads = {outcome.name_: outcome for outcome in start.outcomes_}, []
    for term in objective.terms:
        new, old = term.outcome, earlier.get(term.outcome.name_)
        if term.module is None and old and old.kind_ == new.kind_ and old.classes_.equals(new.classes_):
            heads.append(head := model.named_heads[new.name_])
            head.share, head.pretrained = term.share, True
        elif old:
            notes.append(f"The head for {new.name_} starts afresh, since its module or its classes differ.")
    model.heads, model.inputs = nn.ModuleList(heads), _realignment(start.input_recipes, prepared, notes)
    return model.to(prepared.present.device)


def _refuse_seen_patients(start: "LearnedFusion", prepared: Prepared, notes: list[str]) -> None:
    learned = ", ".join(dict.fromkeys(name for one in pretrainings_of(start) for name in one.outcomes))
    seen = in_any([start.has_learned(prepared.patients, survival=flag) for flag in (True, False)])
    if seen is None:
        notes.append(
            f"The model to start from was trained on {learned}, and saved without its patients' ids. The held-out "
            "scores hold only if none of these patients was among them."
        )
    elif seen.any():
        raise InputError(
            f"The model to start from was trained on the {learned} of {count(seen.sum(), 'patient')} of this "
            f"cohort ({examples(prepared.patients[seen])}), so no score would be held out. Leave those patients "
            "out. If they are other people under the same ids, rename them."
        )


def _realignment(trained: dict[str, OmicRecipe], prepared: Prepared, notes: list[str]) -> Realignment:
    given_as = match_omics(
        prepared.cohort, {name: recipe.kept_features for name, recipe in trained.items()}, (), []
    )
    by_table = {table: name for name, table in prepared.tables.items()}
    sources, features = [], []
    for name, old in trained.items():
        omic = by_table.get(given_as.get(name, ""))
        sources.append(None if omic is None else list(prepared.omics).index(omic))
        features.append(_matched(old, None if omic is None else prepared.preprocessor.recipes_[omic], notes))
    return Realignment(sources, features)


def _matched(old: OmicRecipe, new: OmicRecipe | None, notes: list[str]) -> MatchedFeatures:
    """Each shared feature gets the mean and the spread that it had in pretraining. 0/1 calls stay as they are."""
    shifts = old.of_kept(old.mean_).astype(np.float64)
    columns, scales = np.zeros(len(shifts), np.int64), np.zeros_like(shifts)
    if new is not None:
        found, places = match_features(new.kept_features, old.kept_features)
        places, first = np.unique(places, return_index=True)
        columns[places], scales[places] = found[first], 1
        if len(places) < MIN_OVERLAP * len(shifts):
            lack = too_few_features(new.source, old.name, new.kept_features, old.kept_features, scales > 0)
            raise InputError(f"{lack} The model to start from needs half of them.")
        if max(len(shifts), len(new.kept_features)) > len(places):
            notes.append(
                f"{new.source}: the model uses {len(places):,} of its {len(new.kept_features):,} features, those "
                f"among the {len(shifts):,} of pretraining."
            )
        if old.kind_ == "binary":
            shifts[places] = 0
        else:
            spreads = new.of_kept(new.spread_)[columns[places]]
            scales[places] = old.of_kept(old.spread_)[places] / np.maximum(spreads, 1e-12)
            shifts[places] -= new.of_kept(new.mean_)[columns[places]] * scales[places]
    stage = MatchedFeatures()
    stage.columns = torch.from_numpy(columns)
    stage.scales, stage.shifts = torch.from_numpy(scales).float(), torch.from_numpy(shifts).float()
    return stage
