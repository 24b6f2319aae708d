"""Turn a cohort into tensors: everything is learned at fit, and replayed unchanged on new patients."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from stratify.data.clinical.covariates import CovariateEncoder
from stratify.data.clinical.endpoints import is_survival_column
from stratify.data.cohort import Cohort
from stratify.data.matrix import row_blocks
from stratify.data.prepare.choice import FeatureChoice
from stratify.data.prepare.features import FeatureMap, name_pairs
from stratify.data.prepare.omic_names import match_omics
from stratify.data.prepare.platforms import Standardize, checked_standardize
from stratify.data.prepare.prepared import Prepared
from stratify.data.prepare.recipe import OmicRecipe
from stratify.data.prepare.replay import replay
from stratify.data.prepare.rows import patients_with_omic
from stratify.data.prepare.wild import capping_notes
from stratify.data.wording import count, examples
from stratify.errors import InputError
from stratify.storable import storable

Rows = tuple[np.ndarray, np.ndarray]  # prepared values, and their positions among the cohort's patients


@storable
class Preprocessor:
    """Prepare each omic (see `OmicRecipe`), then regress out the clinical columns named in `adjust`.

    `max_zero_share` also drops expression features that are zero in over that share of the patients.
    `cap_wild=False` leaves wild values as they are. Both are for methods that reproduce another program.
    """

    encoder_: CovariateEncoder | None  # of the columns in `adjust`
    recipes_: dict[str, OmicRecipe]
    effects_: dict[str, tuple[np.ndarray, np.ndarray]]  # by omic: the design's (q,) centre, (q, p) effects

    def __init__(
        self, *, adjust: Iterable[str] = (), max_zero_share: float | None = None, cap_wild: bool = True
    ) -> None:
        self.adjust = [adjust] if isinstance(adjust, str) else list(adjust or ())
        self.max_zero_share = max_zero_share
        self.cap_wild = cap_wild

    @property
    def is_standard(self) -> bool:
        return self.cap_wild and self.max_zero_share is None

    def fit_transform(self, cohort: Cohort) -> Prepared:
        if outcomes := [name for name in self.adjust if is_survival_column(name)]:
            raise InputError(
                f"adjust cannot hold the outcome {examples(outcomes)}: it would leak into the fit."
            )
        self.encoder_ = None
        if self.adjust:
            self.encoder_ = CovariateEncoder(self.adjust, codes_as_levels=True).fit(cohort.clinical)
        design = self._design(cohort)
        self.recipes_, self.effects_ = {}, {}
        omics, notes = {}, list[str]()
        for name, frame in cohort.omics.items():
            recipe = self.recipes_[name] = OmicRecipe(name, cohort.sources[name])
            choice = cohort.feature_choices.get(name, FeatureChoice())
            values, kept = recipe.fit(
                frame,
                cohort.kinds.get(name),
                choice,
                max_zero_share=self.max_zero_share,
                cap_wild=self.cap_wild,
            )
            positions = _positions(cohort, name, kept, notes)
            if design is not None and recipe.kind_ != "binary":
                mean = recipe.of_kept(recipe.mean_)
                centre, effects = self.effects_[name] = _regress(values, design[positions], mean)
                values = values.copy() if np.may_share_memory(values, frame.to_numpy()) else values
                _subtract(values, design[positions] - centre, effects)
            omics[name] = _spread_out(values, positions, len(cohort)), positions
        notes += capping_notes({recipe.source: recipe.n_capped_ for recipe in self.recipes_.values()})
        return self._prepared(cohort, omics, notes)

    def transform(
        self, cohort: Cohort, *, feature_map: FeatureMap | None = None, standardize: Standardize = False
    ) -> Prepared:
        """Prepare new patients, who may have any subset of the trained omics."""
        notes: list[str] = []
        pairs, standardize = name_pairs(feature_map), checked_standardize(standardize)
        trained = {name: recipe.features_ for name, recipe in self.recipes_.items()}
        given_as = match_omics(cohort, trained, pairs, notes)
        design = self._design(cohort)
        if self.encoder_ is not None:
            for column, levels in self.encoder_.unseen_levels(cohort.clinical).items():
                notes.append(f"Training had no {column} {examples(levels)}: that effect is not removed.")
        omics, applied = {}, {}
        for name, recipe in self.recipes_.items():
            values, positions = np.zeros((0, len(recipe.kept_features)), np.float32), np.zeros(0, np.intp)
            if (given := given_as.get(name)) is not None:
                values, kept, applied[name] = replay(
                    recipe, cohort, given, pairs, notes, standardize=standardize
                )
                positions = _positions(cohort, given, kept, notes)
            if design is not None and name in self.effects_ and len(positions):
                centre, effects = self.effects_[name]
                # Standardising has already moved the cohort as a whole.
                centre = design[positions].mean(axis=0) if standardize is True else centre
                _subtract(values, design[positions] - centre, effects)
            omics[name] = _spread_out(values, positions, len(cohort)), positions
        notes += capping_notes(
            {cohort.sources[given_as[name]]: table.n_capped for name, table in applied.items()}
        )
        prepared = self._prepared(cohort, omics, notes)
        measured = {name: ~marks for name, marks in prepared.measured.items()}
        measured |= {name: torch.from_numpy(table.measured) for name, table in applied.items()}
        return replace(prepared, measured=measured, tables=given_as, applied=applied, standardize=standardize)

    @property
    def features(self) -> dict[str, pd.Index]:
        """The kept features of each omic."""
        return {name: recipe.kept_features for name, recipe in self.recipes_.items()}

    def summary(self) -> pd.DataFrame:
        """What was done, with a row for each omic."""
        rows = {}
        for name, recipe in self.recipes_.items():
            dropped = [f"{n:,} {reason}" for reason, n in recipe.dropped_.items()]
            if repeats := recipe.n_features_read_ - len(recipe.features_) - len(recipe.dropped_features_):
                dropped.append(f"{repeats:,} merged with a namesake")
            rows[name] = {
                "kind": recipe.kind_,
                "transform": recipe.transform_name,
                "patients": recipe.n_patients_,
                "features read": recipe.n_features_read_,
                "features kept": len(recipe.kept_features),
                "dropped": ", ".join(dropped) or "none",
                "gaps filled": recipe.n_filled_,
            }
            if self.adjust:
                rows[name]["adjusted for"] = ", ".join(self.adjust) if name in self.effects_ else "nothing"
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("omic")

    def _design(self, cohort: Cohort) -> np.ndarray | None:
        return None if self.encoder_ is None else self.encoder_.transform(cohort.clinical).to_numpy()

    def _prepared(self, cohort: Cohort, omics: dict[str, Rows], notes: list[str]) -> Prepared:
        present = np.zeros((len(cohort), len(omics)), dtype=bool)
        for column, (_, positions) in enumerate(omics.values()):
            present[positions, column] = True
        if (without := ~present.any(axis=1)).any():
            notes.append(f"No usable omic is left for {examples(cohort.patients[without])}.")
        return Prepared(
            patients=cohort.patients,
            omics={name: torch.from_numpy(values) for name, (values, _) in omics.items()},
            present=torch.from_numpy(present),
            features=self.features,
            measured={
                name: torch.from_numpy(np.ones(len(names), bool)) for name, names in self.features.items()
            },
            tables={name: name for name in omics},
            kinds={name: recipe.kind_ for name, recipe in self.recipes_.items()},
            notes=notes,
            cohort=cohort,
            preprocessor=self,
            applied={},
            standardize=False,
        )


def usable_patients(cohort: Cohort) -> np.ndarray:
    """Mark the patients who would have at least one omic in a fit."""
    usable = np.zeros(len(cohort), dtype=bool)
    for frame in cohort.omics.values():
        if not usable.all():
            usable |= cohort.patients.isin(frame.index[patients_with_omic(frame.to_numpy())])
    return usable


def _positions(cohort: Cohort, name: str, kept: np.ndarray, notes: list[str]) -> np.ndarray:
    if not kept.all():
        notes.append(
            f"{cohort.sources[name]}: over half of the values are missing for "
            f"{count((~kept).sum(), 'patient')}, counted as lacking this omic."
        )
    return cohort.patients.get_indexer(cohort.omics[name].index)[kept]


def _spread_out(values: np.ndarray, positions: np.ndarray, n_patients: int) -> np.ndarray:
    if len(positions) == n_patients:
        return values
    full = np.zeros((n_patients, values.shape[1]), dtype=np.float32)
    full[positions] = values
    return full


def _regress(values: np.ndarray, design: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The design's centre, and the least-squares effect of each of its columns on each feature."""
    centre = design.mean(axis=0)
    solver = np.linalg.pinv(design - centre, rcond=1e-10)
    # The effect of a level with one patient would be that patient's profile, which the model would then hold
    # and the patient lose. Such a patient, who has a leverage of 1, enters as the mean of the others.
    alone = np.einsum("nq,qn->n", design - centre, solver) + 1 / len(design) > 1 - 1e-6
    solver[:, ~alone] += solver[:, alone].sum(axis=1, keepdims=True) / max((~alone).sum(), 1)
    solver[:, alone] = 0
    effects = np.zeros((len(centre), values.shape[1]))
    for rows in row_blocks(values):
        effects += solver[:, rows] @ (values[rows] - mean)
    return centre, effects.astype(np.float32)


def _subtract(values: np.ndarray, design: np.ndarray, effects: np.ndarray) -> None:
    precise = effects.astype(np.float64)  # so that rounding does not depend on the size of the batch
    for rows in row_blocks(values):
        values[rows] -= design[rows] @ precise
