"""Clinical covariates in a Cox model: their design matrix, and the baseline that omics have to beat."""

from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from stratify.data.clinical.columns import find_column
from stratify.data.clinical.covariates import CovariateEncoder
from stratify.data.clinical.endpoints import is_survival_column
from stratify.data.wording import examples
from stratify.errors import InputError
from stratify.functional.cox import breslow_baseline
from stratify.functional.cox_path import cox_path
from stratify.storable import storable

USUAL_COVARIATES = ("age", "sex", "stage")
# A prior this wide leaves a covariate's effect unshrunk, but finite for a level that has no events.
FLAT_PRIOR_SD = 5.0
BEND_PRIOR_SD = 0.1
MIN_VALUES_TO_BEND = 10


def fit_with_prior(
    design: Tensor, time: Tensor, event: Tensor, sd: Tensor, offset: Tensor | None = None
) -> Tensor:
    """The most probable Cox weights for an (n, p) design, under independent normal priors around 0."""
    penalty = design.new_full((1,), 1 / len(design))
    return cox_path(design, time, event, penalty, l1_ratio=0, factors=sd**-2, offset=offset, ties="efron")[0]


@storable
class BaselineHazard:
    """Breslow's cumulative hazard at log risk 0. It is unknown past the longest follow-up, `horizon`."""

    def __init__(self, log_risk: Tensor, time: Tensor, event: Tensor) -> None:
        self.times, self.hazard = breslow_baseline(log_risk, time, event)
        self.horizon = float(time.max())

    def survival(self, log_risk: Tensor, times: Tensor) -> Tensor:
        """(m, t) probabilities of being free of the event."""
        hazard = pad(self.hazard, (1, 0))[torch.searchsorted(self.times, times, right=True)]
        return (-log_risk.exp()[:, None] * hazard).exp().masked_fill(times > self.horizon, torch.nan)


@storable
class ClinicalCox:
    """Cox regression on clinical columns alone.

    Each enters unpenalised. A continuous one may also bend at its mean; that term is shrunk.
    """

    def __init__(
        self, columns: Sequence[str], clinical: pd.DataFrame | None, time: Tensor, event: Tensor
    ) -> None:
        self.encoder = CovariateEncoder(columns)
        names = [
            name for column in self.encoder.columns for name in (column, find_column(clinical, column).name)
        ]
        if outcomes := [name for name in dict.fromkeys(names) if is_survival_column(str(name))]:
            raise InputError(f"The covariate {examples(outcomes)} is the outcome itself. Leave it out.")
        values = self.encoder.fit(clinical).transform(clinical)
        levels, spread = values.nunique(), values.std(ddof=0)
        # An indicator keeps its unit: standardising a rare one would loosen its prior.
        is_indicator = ~values.columns.isin(self.columns) | (levels == 2)
        self.centre = values.mean()
        self.scale = spread.mask(is_indicator, values.max() - values.min()).mask(levels == 1, float("inf"))
        distance = ((values - self.centre) / self.scale).loc[:, levels >= MIN_VALUES_TO_BEND].abs()
        self.bends = pd.DataFrame({"centre": distance.mean(), "scale": distance.std(ddof=0)})
        self.prior_sd = time.new_tensor([FLAT_PRIOR_SD] * len(levels) + [BEND_PRIOR_SD] * len(self.bends))
        design = self.design(clinical)
        self.weights = fit_with_prior(design, time, event, self.prior_sd) if len(levels) else self.prior_sd
        self.baseline = BaselineHazard(design @ self.weights, time, event)

    @property
    def columns(self) -> list[str]:
        return self.encoder.columns

    def applies_to(self, clinical: pd.DataFrame | None) -> bool:
        """Whether this table has the columns, in a form that can be read."""
        try:
            self.encoder.transform(clinical)
        except InputError:
            return False
        return True

    def design(self, clinical: pd.DataFrame | None) -> Tensor:
        """(m, q) centred and scaled covariates, then their bends."""
        values = (self.encoder.transform(clinical) - self.centre) / self.scale
        bends = (values[self.bends.index].abs() - self.bends["centre"]) / self.bends["scale"]
        return self.prior_sd.new_tensor(pd.concat([values, bends], axis=1).to_numpy(float))

    def log_risk(self, clinical: pd.DataFrame | None) -> Tensor:
        return self.design(clinical) @ self.weights

    def contributions(self, clinical: pd.DataFrame | None, weights: Tensor) -> Tensor:
        """What each covariate or level adds to the log risk under these weights, its bend included."""
        linear, bends = (self.design(clinical) * weights).split([len(self.centre), len(self.bends)], 1)
        linear[:, self.centre.index.get_indexer(self.bends.index)] += bends
        return linear


def usual_covariates(clinical: pd.DataFrame | None) -> list[str]:
    """Whichever of age, sex and stage the table has in a usable form."""
    found = []
    for name in USUAL_COVARIATES:
        try:
            CovariateEncoder([name]).fit(clinical)
        except InputError:
            continue
        found.append(name)
    return found
