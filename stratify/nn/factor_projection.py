"""SCFA's fitted path from any patient's omics to its many factor representations."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stratify.nn.factor_analysis import FactorAnalysis
from stratify.nn.stage import Stage
from stratify.storable import storable

_BLOCK_PATIENTS = 1024


class Representations(NamedTuple):
    """R representations of n patients: views in order, and within a view each factor count, repeated."""

    loadings: Tensor  # (R, n, k); 0 past a representation's factor count, and for absent patients
    present: Tensor  # (R, n) bool: the patient has every omic that the representation is made from
    n_factors: Tensor  # (R,)


@storable
class ProfileView(Stage):
    """From an omic, or from the omics side by side, to patients' profiles in 0..1."""

    exponentiate: Tensor  # () bool: the values are taken as 10^x - 1
    candidates: Tensor  # the columns over which a patient is scaled; empty for a view that is left out
    kept: Tensor  # the positions among the candidates that pass the filter
    projection: Tensor  # (r, k, kept) weights that give a profile its loadings; empty if not factored

    @property
    def is_used(self) -> bool:
        return len(self.candidates) > 0

    def forward(self, x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """Map (n, p) values to (n, kept) profiles, computed in `dtype` if it is given."""
        x = x.index_select(1, self.candidates).to(dtype or x.dtype)
        if self.exponentiate:
            x = exponentiated(x)
        x -= x.amin(1, keepdim=True)
        span = x.amax(1, keepdim=True)
        return x.index_select(1, self.kept).div_(torch.where(span > 0, span, 1))


@storable
class FactorProjection(Stage):
    """Places patients in the fitted factors, each on its own and without noise.

    `views` has one for each omic, and a last one for the omics side by side.
    """

    n_factors: Tensor  # (R,)

    def __init__(self, n_omics: int, analysis: nn.Module | None = None) -> None:
        super().__init__()
        self.n_omics = n_omics
        self.analysis = FactorAnalysis() if analysis is None else analysis
        self.views = nn.ModuleList(ProfileView() for _ in range(n_omics + 1))

    def view(self, position: int) -> ProfileView:
        view = self.views[position]
        assert isinstance(view, ProfileView)
        return view

    def forward(self, omics: Sequence[Tensor], present: Tensor) -> Representations:
        """Map (m, p) omics with (m, V) presence to their representations."""
        blocks = zip(*(values.split(_BLOCK_PATIENTS) for values in omics), strict=True)
        return self.represent(torch.cat([self._loadings(block) for block in blocks], 1), present)

    def members(self, present: Tensor) -> Tensor:
        """(V + 1, m): who is in each view. Filling in a lacking omic would group patients by what they lack."""
        used = [omic for omic in range(self.n_omics) if self.view(omic).is_used]
        return torch.cat([present.T, present[:, used].all(1).unsqueeze(0)])

    def represent(self, loadings: Tensor, present: Tensor) -> Representations:
        """Join (R, m, k) loadings with who is in each, given (m, V) presence."""
        members = enumerate(self.members(present))
        covered = torch.cat([rows.expand(len(self.view(view).projection), -1) for view, rows in members])
        return Representations(loadings * covered.unsqueeze(-1), covered, self.n_factors)

    def _loadings(self, omics: Sequence[Tensor]) -> Tensor:
        # Double precision keeps a patient's result from depending on the shape of the batch.
        profiles = {
            omic: self.view(omic)(x, torch.float64) for omic, x in enumerate(omics) if self.view(omic).is_used
        }
        if len(self.view(-1).projection):
            profiles[-1] = self.view(-1)(torch.cat(list(profiles.values()), 1))
        project = getattr(self.analysis, "project", FactorAnalysis.project)
        weights = {view: self.view(view).projection for view in profiles}
        return torch.cat([project(profiles[view], w.double()).to(w) for view, w in weights.items() if len(w)])


def exponentiated(x: Tensor) -> Tensor:
    """10^x - 1, in the form that does not round tiny values to 0."""
    return (x * math.log(10)).expm1_()
