"""Clinical covariates in a Cox model: their design matrix, and the baseline that omics have to beat."""

from collections.abc import Sequence
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from stratify.data.clinical.columns import find_column
from stratify.data.clinical.covariates import CovariateEncoder
from stratify.data.clinical.endpoints import is_survival_column
from stratify.data.clinical.survival import Survival
from stratify.data.wording import examples
from stratify.errors import InputError
from stratify.functional.cox_path import cox_path
from stratify.nn.cox import CoxHead
from stratify.nn.risk import BaselineHazard
from stratify.nn.stage import Stage
from stratify.storable import storable

# A prior this wide leaves a covariate's effect unshrunk, but finite for a level that has no events.
FLAT_PRIOR_SD = 5.0
BEND_PRIOR_SD = 0.1
MIN_VALUES_TO_BEND = 10


def fit_with_prior(design: Tensor, survival: Survival, sd: Tensor, offset: Tensor | None = None) -> Tensor:
    """The most probable Cox weights for an (n, p) design, under independent normal priors around 0."""
    penalty, follow_up = design.new_full((1,), 1 / len(design)), (survival.time, survival.event)
    options: dict[str, Any] = {"factors": sd**-2, "offset": offset, "strata": survival.strata}
    return cox_path(design, *follow_up, penalty, l1_ratio=0, ties="efron", **options)[0]


@storable
class ClinicalCox(Stage):
    """Cox regression on the columns of `encoder` alone.

    Each enters unpenalised. A continuous one may also bend at its mean: a further term, which is shrunk,
    holds its distance from that mean.
    """

    centre: Tensor  # (q,) of the encoded columns
    scale: Tensor  # (q,)
    bent: Tensor  # (b,) the positions of those that may bend
    bend_centre: Tensor  # (b,) of their distances from the mean
    bend_scale: Tensor  # (b,)

    def __init__(self, encoder: CovariateEncoder, strata: Sequence[str] = ()) -> None:
        super().__init__()
        self.encoder, self.strata = encoder, list(strata)
        self.head = CoxHead.unfitted()
        self.baseline = BaselineHazard(strata)

    @torch.no_grad()
    def fit(self, clinical: pd.DataFrame, survival: Survival) -> Self:
        names = [name for column in self.columns for name in (column, find_column(clinical, column).name)]
        if outcomes := [name for name in dict.fromkeys(names) if is_survival_column(str(name))]:
            raise InputError(f"The covariate {examples(outcomes)} is the outcome itself. Leave it out.")
        values = self.encoder.fit(clinical).transform(clinical)
        levels, centre = values.nunique(), values.mean()
        # An indicator keeps its unit: standardising a rare one would loosen its prior.
        is_indicator = ~values.columns.isin(self.columns) | (levels == 2)
        scale = (
            values.std(ddof=0).mask(is_indicator, values.max() - values.min()).mask(levels == 1, float("inf"))
        )
        distance = ((values - centre) / scale).loc[:, levels >= MIN_VALUES_TO_BEND].abs()
        self.centre, self.scale, self.bend_centre, self.bend_scale = (
            survival.time.new_tensor(part.to_numpy(float))
            for part in (centre, scale, distance.mean(), distance.std(ddof=0))
        )
        self.bent = torch.tensor(values.columns.get_indexer(distance.columns), device=self.centre.device)
        design = self.design(clinical)
        self.head.set_weights(
            fit_with_prior(design, survival, self.prior_sd) if len(levels) else self.prior_sd
        )
        self.baseline.fit(self.head(design), survival.time, survival.event, survival.strata)
        return self

    @property
    def columns(self) -> list[str]:
        return self.encoder.columns

    @property
    def terms(self) -> list[str]:
        """The names of the design's columns."""
        names = self.encoder.names
        return names + [f"{names[position]}, distance from its mean" for position in self.bent.tolist()]

    @property
    def prior_sd(self) -> Tensor:
        return self.centre.new_tensor([FLAT_PRIOR_SD] * len(self.centre) + [BEND_PRIOR_SD] * len(self.bent))

    def forward(self, clinical: pd.DataFrame | None) -> Tensor:
        """The (m,) log risks."""
        return self.head(self.design(clinical))

    def applies_to(self, clinical: pd.DataFrame | None) -> bool:
        """Whether this table has the columns, in a form that can be read."""
        try:
            self.encoder.transform(clinical)
        except InputError:
            return False
        return True

    def design(self, clinical: pd.DataFrame | None) -> Tensor:
        """(m, q + b) centred and scaled covariates, then their bends."""
        values = self.centre.new_tensor(self.encoder.transform(clinical).to_numpy(float))
        values = (values - self.centre) / self.scale
        return torch.cat([values, (values[:, self.bent].abs() - self.bend_centre) / self.bend_scale], 1)

    def contributions(self, clinical: pd.DataFrame | None, weights: Tensor) -> Tensor:
        """(m, q) what each covariate or level adds to the log risk under these weights, its bend included."""
        linear, bends = (self.design(clinical) * weights).split([len(self.centre), len(self.bent)], 1)
        return linear.index_add(1, self.bent, bends)
