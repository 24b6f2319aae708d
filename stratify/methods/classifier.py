"""Known subtypes, learned from the omics."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import compress
from typing import Any, Self

import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted

from stratify.data.clinical.columns import find_column
from stratify.data.clinical.groups import as_levels
from stratify.data.cohort import Cohort
from stratify.data.prepare.outcomes import Outcome, known_classes
from stratify.data.prepare.prepared import Prepared
from stratify.data.replicates import replicate_notes, with_replicates
from stratify.data.wording import count
from stratify.errors import InputError, whole_number
from stratify.functional.sampling import dealt_places, seeded_generator
from stratify.methods.centroids import Centroids
from stratify.methods.estimator import refuse_y
from stratify.methods.subtype_model import SubtypeModel
from stratify.methods.subtyping.profiles import canonical_order
from stratify.nn.discriminant import CALIBRATION_FOLDS, Discriminant

INTERCEPT = "(intercept)"


class SubtypeClassifier(SubtypeModel):
    """Learns the clinical `column` from the omics, with calibrated probabilities. See docs/classifier.md.

    `panel` limits the model to that many features. Patients without a label take part in the preparation only.
    """

    description = (
        "a linear discriminant with feature weights and a low-rank plus diagonal covariance in each omic"
    )

    predictor_: Discriminant

    def __init__(
        self,
        column: str = "label",
        panel: int | None = None,
        *,
        adjust: Sequence[str] = (),
        random_state: int | None = 0,
        device: str = "auto",
    ) -> None:
        super().__init__(adjust=adjust, random_state=random_state, device=device)
        self.column = column
        self.panel = panel

    def known_labels(self, cohort: Cohort) -> pd.Series:
        """The categorical `column`, for the patients who have a value in it."""
        return as_levels(find_column(cohort.clinical, self.column))

    def labels_in(self, prepared: Prepared) -> pd.Series:
        """The known labels of those of these patients who are in a learned class, spelled as in `subtypes_`."""
        return known_classes(prepared, self.column, self.subtypes_)

    def fit_prepared(self, prepared: Prepared, generator: torch.Generator) -> None:
        if self.panel is not None:
            whole_number("panel", self.panel, 1)
        self.subtypes_ = Outcome(self.column, "classes").fit(prepared, self.notes_).classes_
        prepared = replace(prepared, cohort=with_replicates(prepared.cohort))
        self.notes_ += replicate_notes(prepared.cohort)
        self.labels_ = self.labels_in(prepared).rename("subtype")
        self.centroids_ = Centroids().fit(prepared, self.labels_)
        self._fit_predictor(prepared, generator)

    def prepare(self, data: Any, *, drop_unusable: bool = False, **options: Any) -> Prepared:
        prepared, model = super().prepare(data, drop_unusable=drop_unusable, **options), self.predictor_
        used = torch.stack([marks.any() for marks in model.used.split(model.sizes.tolist())])
        if not isinstance(data, Prepared) and (n_lacking := int((~prepared.present[:, used].any(1)).sum())):
            omics = ", ".join(compress(prepared.omics, used.tolist()))
            if n_lacking == len(prepared.patients):
                raise InputError(
                    f"The panel's features are in {omics}, and no patient has any of them. Add a table."
                )
            prepared.notes.append(
                f"The call is a guess for {count(n_lacking, 'patient')} without any of the panel's omics ({omics})."
            )
        return prepared

    def resized(self, prepared: Prepared, panel: int | None) -> Self:
        """This model with another size of panel, given its own training patients as it has prepared them."""
        other = copy(self).set_params(panel=panel)
        other._fit_predictor(prepared, seeded_generator(self.random_state))
        return other

    def _fit_predictor(self, prepared: Prepared, generator: torch.Generator) -> None:
        rows = canonical_order(prepared)
        labelled = prepared.select_lazily(
            rows[torch.from_numpy(prepared.patients.isin(self.labels_.index))[rows]]
        )
        codes = torch.tensor(self.subtypes_.get_indexer(self.labels_[labelled.patients]), device="cpu")
        folds = dealt_places(codes, labelled.replicate_groups(), generator) % CALIBRATION_FOLDS
        codes, folds = codes.to(labelled.present.device), folds.to(labelled.present.device)
        self.predictor_, omics = Discriminant(self.panel), labelled.columns()
        held_out = self.predictor_.fit_predict(omics, labelled.present, codes, len(self.subtypes_), folds)
        confidence = held_out.gather(1, codes[:, None])[:, 0].exp().tolist()
        self.confidence_ = pd.Series(confidence, labelled.patients, name="confidence")[self.labels_.index]

    def score(self, data: Any, y: None = None) -> float:
        """The balanced accuracy on these patients, by the labels in their clinical table."""
        refuse_y(y)
        prepared = self.prepare(data)
        if (known := self.labels_in(prepared)).empty:
            raise InputError(
                f"No patient has one of the model's classes in a clinical column {self.column!r}."
            )
        return float((self.predict(prepared)[known.index] == known).groupby(known).mean().mean())

    def describe(self) -> str:
        return self.description + (f", on a panel of {self.panel} features" if self.panel else "")

    def panel_table(self) -> pd.DataFrame:
        """All that it takes to apply the panel by hand, as its `attrs["caption"]` explains."""
        check_is_fitted(self, "predictor_")
        if self.panel is None:
            raise InputError("This classifier uses every feature. Fit it with panel=N for a panel.")
        model, parts = self.predictor_, []
        columns = (model.used, model.centres, model.widths, model.offsets)
        by_omic = (values.split(model.sizes.tolist()) for values in columns)
        for recipe, (slopes, intercepts), used, centres, widths, offsets in zip(
            self.preprocessor_.recipes_.values(), model.linear(), *by_omic, strict=True
        ):
            if used.any():
                kept = used.cpu().numpy()
                table = pd.DataFrame(
                    {"feature": recipe.kept_features[kept], "transform": recipe.transform_name}
                )
                table["if_missing"] = recipe.of_kept(recipe.median_)[kept]
                if recipe.caps_ is not None:
                    table["least"], table["greatest"] = recipe.of_kept(recipe.caps_)[:, kept]
                table["centre"], table["width"] = centres[used].tolist(), widths[used].tolist()
                table.loc[len(table), "feature"] = INTERCEPT
                weights = torch.cat([slopes[used], (intercepts - offsets @ slopes)[None]]).tolist()
                table = table.join(pd.DataFrame(weights, columns=self.subtypes_).add_prefix("weight_"))
                parts.append(table.assign(omic=recipe.name))
        table = pd.concat(parts, ignore_index=True)
        table = table[
            sorted(table, key=lambda name: (name != "omic", name.startswith(("centre", "wid", "wei"))))
        ]
        table.attrs["caption"] = (
            "The panel. For each omic that a patient has, transform each value and keep it within any least "
            "and greatest. Multiply tanh((value - centre) / width) by a subtype's weight, and add these up with "
            "the omic's intercept. The subtype with the largest total over the omics is the call, and the "
            "softmax of the totals gives the probabilities."
        )
        if adjust := self.preprocessor_.adjust:
            table.attrs["caption"] += (
                f" The values are those with the effects of {', '.join(adjust)} removed."
            )
        return table

    def tables(self) -> dict[str, pd.DataFrame]:
        return {} if self.panel is None else {"panel": self.panel_table()}
