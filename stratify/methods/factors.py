"""Steps 1 to 3 of SCFA: scale each omic, choose its features, and fit many factor representations."""

from collections.abc import Sequence, Sized

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from stratify.data.prepare.prepared import Prepared
from stratify.data.wording import count
from stratify.errors import InputError, whole_number
from stratify.functional.blocks import Columns
from stratify.functional.correlation import principal_axes, standardize_rows
from stratify.nn.factor_analysis import FactorAnalysis
from stratify.nn.factor_projection import FactorProjection, ProfileView, Representations, exponentiated
from stratify.nn.stage import accepts
from stratify.training.global_state import global_state_kept

MAX_CANDIDATES = 10_000
MAX_FEATURES = 5_000
NOISE = 0.02
MIN_SIZE = 3  # with fewer features or patients, correlations leave nothing to factor
MAX_DENSE_PATIENTS = 256
LOW_RANK = 48


def factor_schedule(factor_counts: Sequence[int], n_repeats: int) -> list[int]:
    """The number of factors in each of a view's representations."""
    if not isinstance(factor_counts, Sized) or not len(factor_counts):
        raise InputError(f"factor_counts must be a list such as [5, 6, 7], not {factor_counts!r}.")
    repeats = range(whole_number("n_repeats", n_repeats, 1))
    return [whole_number("Each factor count", number, 1) for number in factor_counts for _ in repeats]


def fit_factors(
    prepared: Prepared,
    schedule: list[int],
    generator: torch.Generator,
    *,
    setting: str = "default",
    analysis: nn.Module | None = None,
) -> tuple[FactorProjection, Representations, list[str]]:
    """Factor each omic and their concatenation, once for each number in `schedule`, on perturbed data.

    Returns the module that places patients, the training patients' own loadings, and notes.
    """
    if setting not in ("default", "original"):
        raise InputError(f"setting={setting!r} is unknown. Use 'default' or 'original'.")
    n, k = len(prepared.patients), max(schedule)
    if n <= k:
        raise InputError(
            f"SCFA fits up to {k} factors, which needs more than {k} patients, and there are {n}. "
            "Add patients, or choose another method."
        )
    factors, notes = FactorProjection(len(prepared.omics), analysis), list[str]()
    names = [*prepared.omics, " + ".join(prepared.omics) + " side by side"]
    profiles = _fit_views(factors, prepared, names, setting == "original", generator, notes)
    members = factors.members(prepared.present)
    n_axes = n if n <= MAX_DENSE_PATIENTS else max(LOW_RANK, 3 * k)
    if n_axes < n:
        notes.append(f"Factors were fitted to the {n_axes} leading components of the correlations.")

    roots, counts = {}, []
    for view, profile in profiles.items():
        root = _perturbed_roots(profile, n_axes, len(schedule), generator)
        rank = root.shape[-1]
        notes += [f"{names[view]}: {note}" for note in _notes_on(root, k)]
        if rank > 1:
            roots[view] = root.new_zeros(len(root), n, n_axes)
            roots[view][:, members[view], :rank] = root
            counts += [min(number, rank - 1) for number in schedule]
    if not roots:
        raise InputError(
            f"SCFA correlates patients, which needs an omic with {MIN_SIZE} or more features in which "
            "their profiles differ. Add features, or choose another method."
        )

    factors.n_factors = torch.tensor(counts, device=members.device)
    loadings = _factor(factors.analysis, torch.cat(list(roots.values())), factors.n_factors)
    loadings = pad(loadings, (0, k - loadings.shape[-1]))
    projection = getattr(factors.analysis, "projection", FactorAnalysis.projection)
    for view, of_view in zip(roots, loadings.split(len(schedule)), strict=True):
        factors.view(view).projection = projection(profiles[view], of_view[:, members[view]])
    return factors, factors.represent(loadings, prepared.present), notes


def choose_features(
    view: ProfileView, x: Tensor, *, is_omic: bool, original: bool, generator: torch.Generator
) -> None:
    """Fit a view to (n, p) values. `original` chooses features as the SCFA package does."""
    view.exponentiate = (x.max() <= 1) & is_omic
    values = Columns(x).map(lambda block, _: exponentiated(block) if view.exponentiate else block)
    view.candidates = values.join(lambda block, _: block.any(0)).nonzero()[:, 0]
    if is_omic and len(view.candidates) > MAX_CANDIDATES:
        merit = values.join(lambda block, _: block.mean(0) if original else block.var(0))
        view.candidates = view.candidates[_largest(merit[view.candidates], MAX_CANDIDATES)]
    view.kept = torch.arange(len(view.candidates), device=x.device)
    if len(view.kept) > MAX_FEATURES:
        with global_state_kept():  # Lightning takes seconds to import, and narrow omics never need it
            from stratify.training.autoencoder import score_features

        view.kept = _largest(score_features(view(x), original=original, generator=generator), MAX_FEATURES)


def _fit_views(
    factors: FactorProjection,
    prepared: Prepared,
    names: list[str],
    original: bool,
    generator: torch.Generator,
    notes: list[str],
) -> dict[int, Tensor]:
    """The profiles of the patients in each view that is large enough, by the view's position."""
    profiles: dict[int, Tensor] = {}
    joint = factors.n_omics

    def add(position: int, x: Tensor) -> None:
        (n, p), view, name = x.shape, factors.view(position), names[position]
        if min(n, p) < MIN_SIZE or not x.any():
            notes.append(f"{name}: left out, as {n} patients by {p} features is too little to factor.")
            return
        choose_features(view, x, is_omic=position != joint, original=original, generator=generator)
        profiles[position] = view(x)
        if len(view.kept) < p:
            notes.append(f"{name}: factors were fitted to {len(view.kept):,} of {p:,} features.")

    for omic, x in enumerate(prepared.omics.values()):
        has = prepared.present[:, omic]
        add(omic, x if has.all() else x[has])
    if len(profiles) > 1:
        members = factors.members(prepared.present)
        add(joint, torch.cat([x[members[joint][members[omic]]] for omic, x in profiles.items()], 1))
    return profiles


def _notes_on(roots: Tensor, most_factors: int) -> list[str]:
    rank, n_constant, notes = roots.shape[-1], int((~roots[0].any(-1)).sum()), []
    if rank < 2:
        return ["patients' profiles are too alike to be factored."]
    if rank <= most_factors:
        notes.append(f"the correlations have rank {rank}, which caps the factors.")
    if n_constant:
        notes.append(f"constant values, which correlate with no one, in {count(n_constant, 'patient')}.")
    return notes


def _factor(analysis: nn.Module, roots: Tensor, n_factors: Tensor) -> Tensor:
    if accepts(analysis, "is_root"):
        return analysis(roots, n_factors, is_root=True)
    # A root beside its negative has rows of mean 0, so it is a profile with the root's correlations.
    return analysis(torch.cat([roots, -roots], -1), n_factors)


def _largest(scores: Tensor, number: int) -> Tensor:
    return scores.argsort(descending=True, stable=True)[:number].sort().values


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
