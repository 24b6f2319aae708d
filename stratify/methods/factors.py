"""Steps 1 to 3 of SCFA: many low-dimensional representations of each patient."""

from collections.abc import Sequence, Sized
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from stratify.data import wording
from stratify.data.prepare.prepared import Prepared
from stratify.errors import InputError
from stratify.functional.correlation import principal_axes, standardize_rows
from stratify.methods.estimator import whole_number
from stratify.methods.views import ProfileView
from stratify.nn.factor_analysis import FactorAnalysis
from stratify.storable import storable

NOISE = 0.02
MIN_SIZE = 3  # with fewer features or patients, correlations leave nothing to factor
MAX_DENSE_PATIENTS = 256
LOW_RANK = 48
PROJECTION_CHUNK = 1024


class Representations(NamedTuple):
    """R representations of n patients: views in order, and within a view each factor count, repeated."""

    loadings: Tensor  # (R, n, k); 0 past a representation's factor count, and for absent patients
    present: Tensor  # (R, n) bool: the patient has every omic that the representation is made from
    n_factors: Tensor  # (R,)


@storable
class FactorEnsemble:
    """Factors of each omic and of their concatenation, at several counts, each on perturbed data.

    After `fit_transform`: `views_` (name -> ProfileView), `projections_` (name -> weights, for the views that could
    be factored, in the order of the representations), `n_factors_` and `notes_`.
    """

    def __init__(
        self,
        factor_counts: Sequence[int] = range(5, 11),
        *,
        n_repeats: int = 3,
        setting: str = "default",
        analysis: FactorAnalysis | None = None,
    ) -> None:
        if setting not in ("default", "original"):
            raise InputError(f"setting={setting!r} is unknown. Use 'default' or 'original'.")
        if not isinstance(factor_counts, Sized) or not len(factor_counts):
            raise InputError(f"factor_counts must be a list such as [5, 6, 7], not {factor_counts!r}.")
        repeats = range(whole_number("n_repeats", n_repeats, 1))
        self.counts = [
            whole_number("Each factor count", count, 1) for count in factor_counts for _ in repeats
        ]
        self.setting = setting
        self.analysis = analysis or FactorAnalysis()

    def fit_transform(self, prepared: Prepared, *, generator: torch.Generator) -> Representations:
        """Learn the views and factors, and return the training patients' MINRES loadings."""
        n, k = len(prepared.patients), max(self.counts)
        if n <= k:
            raise InputError(
                f"SCFA fits up to {k} factors, which needs more than {k} patients, and there are {n}. "
                "Add patients, or choose another method."
            )
        self.omics_ = list(prepared.omics)
        self.notes_: list[str] = []
        profiles = self._fit_views(prepared, generator)
        rows = self._rows(prepared.present)
        n_axes = n if n <= MAX_DENSE_PATIENTS else max(LOW_RANK, 3 * k)
        if n_axes < n:
            self.notes_.append(f"Factors were fitted to the {n_axes} leading components of the correlations.")

        roots, ranks = {}, {}
        for name, profile in profiles.items():
            root = _perturbed_roots(profile, n_axes, len(self.counts), generator)
            rank, n_constant = root.shape[-1], int((~root[0].any(-1)).sum())
            if rank < 2:
                self.notes_.append(f"{name}: patients' profiles are too alike to be factored.")
                continue
            if rank <= k:
                self.notes_.append(f"{name}: the correlations have rank {rank}, which caps the factors.")
            if n_constant:
                self.notes_.append(
                    f"{name}: constant values, which correlate with no one, in {wording.count(n_constant, 'patient')}."
                )
            roots[name] = root.new_zeros(len(root), n, n_axes)
            roots[name][:, rows[name], :rank], ranks[name] = root, rank
        if not roots:
            raise InputError(
                f"SCFA correlates patients, which needs an omic with {MIN_SIZE} or more features in which "
                "their profiles differ. Add features, or choose another method."
            )

        root = torch.cat(list(roots.values()))
        counts = [min(count, rank - 1) for rank in ranks.values() for count in self.counts]
        self.n_factors_ = torch.tensor(counts, device=root.device)
        loadings = self._factor(root)
        self.projections_ = {
            name: self.analysis.projection(profiles[name], of_view[:, rows[name]])
            for name, of_view in zip(roots, loadings.split(len(self.counts)), strict=True)
        }
        return self._represent(loadings, rows)

    def transform(self, prepared: Prepared) -> Representations:
        """Project patients onto the fitted factors. Each is treated on its own, without noise."""
        return self.project(list(prepared.omics.values()), prepared.present)

    def project(self, omics: Sequence[Tensor], present: Tensor) -> Representations:
        """`transform` for (m, p) omics, in the order of the fit, and their (m, V) presence."""
        rows, parts = self._rows(present), []
        inputs = {name: x for name, x in zip(self.omics_, omics, strict=True) if name in self.views_}
        for start in range(0, len(present), PROJECTION_CHUNK):
            chunk = slice(start, start + PROJECTION_CHUNK)
            # Double precision keeps a patient's result from depending on the shape of the batch.
            profiles = {name: self.views_[name](x[chunk].double()) for name, x in inputs.items()}
            if self._joint in self.projections_:
                profiles[self._joint] = self.views_[self._joint](torch.cat(list(profiles.values()), 1))
            views = [
                self.analysis.project(profiles[name], weights.double()).to(weights) * rows[name][chunk, None]
                for name, weights in self.projections_.items()
            ]
            parts.append(torch.cat(views))
        return self._represent(torch.cat(parts, 1), rows)

    @property
    def _joint(self) -> str:
        """The name of the concatenation, which no omic can have."""
        return " + ".join(self.omics_) + " side by side"

    def _rows(self, present: Tensor) -> dict[str, Tensor]:
        """Who is in each view. Filling in a lacking omic would group patients by what they lack."""
        rows = dict(zip(self.omics_, present.T, strict=True))
        complete = torch.ones_like(present[:, 0])
        for name in rows.keys() & self.views_.keys():
            complete &= rows[name]
        return rows | {self._joint: complete}

    def _fit_views(self, prepared: Prepared, generator: torch.Generator) -> dict[str, Tensor]:
        self.views_: dict[str, ProfileView] = {}
        profiles: dict[str, Tensor] = {}

        def add(name: str, x: Tensor) -> None:
            n, p = x.shape
            if min(n, p) < MIN_SIZE or not x.any():
                self.notes_.append(
                    f"{name}: left out, as {n} patients by {p} features is too little to factor."
                )
                return
            view = ProfileView.fit(
                x, is_omic=name != self._joint, original=self.setting == "original", generator=generator
            )
            self.views_[name], profiles[name] = view, view(x)
            if len(view.kept) < p:
                self.notes_.append(f"{name}: factors were fitted to {len(view.kept):,} of {p:,} features.")

        for (name, x), present in zip(prepared.omics.items(), prepared.present.T, strict=True):
            add(name, x[present])
        if len(profiles) > 1:
            rows = self._rows(prepared.present)
            add(self._joint, torch.cat([x[rows[self._joint][rows[name]]] for name, x in profiles.items()], 1))
        return profiles

    def _factor(self, root: Tensor) -> Tensor:
        start = root[..., : int(self.n_factors_.max())]
        if root.shape[-1] < root.shape[-2]:
            loadings = self.analysis.factor(root, self.n_factors_, is_root=True, start=start)
        else:
            correlations = root @ root.mT
            correlations.diagonal(dim1=-2, dim2=-1).fill_(1)
            loadings = self.analysis.factor(correlations, self.n_factors_, start=start)
        return pad(loadings, (0, max(self.counts) - loadings.shape[-1]))

    def _represent(self, loadings: Tensor, rows: dict[str, Tensor]) -> Representations:
        present = torch.stack([rows[name] for name in self.projections_ for _ in self.counts])
        return Representations(loadings, present, self.n_factors_)


def _perturbed_roots(profiles: Tensor, n_axes: int, n_draws: int, generator: torch.Generator) -> Tensor:
    """(draws, n, m) roots of the correlations of profiles * N(1, NOISE^2), leading components first.

    Only the noise along the data's principal axes moves a correlation to first order, so only that is drawn.
    The rest lengthens a patient's profile by its expected amount.
    """
    unit = standardize_rows(profiles)
    axes = principal_axes(unit, n_axes, generator=generator)
    root = unit @ axes
    length = (profiles * unit).sum(1, keepdim=True)
    variances = torch.where(length > 0, NOISE * profiles / length, 0).square()
    along_axes = variances @ axes.square()
    noise = torch.randn(n_draws, *root.shape, generator=generator, device="cpu").to(root)
    noisy = torch.addcmul(root, noise, along_axes.sqrt())
    off_axes = 1 + variances.sum(1, keepdim=True) - (root.square() + along_axes).sum(1, keepdim=True)
    return noisy * (noisy.square().sum(2, keepdim=True) + off_axes).rsqrt()
