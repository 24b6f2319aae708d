"""Random subsets of patients. They are drawn on the CPU, so that every device gets the same ones."""

import torch
from torch import Tensor

from stratify.errors import whole_number


def seeded_generator(seed: int | None) -> torch.Generator:
    """A generator of its own; without a seed it differs from call to call."""
    generator = torch.Generator()
    if seed is None:
        generator.seed()
        return generator
    return generator.manual_seed(whole_number("random_state (seed)", seed, 0) % 2**63)


def sample_rows(n: int, size: int, generator: torch.Generator) -> Tensor:
    """A sorted random sample of at most `size` of n rows."""
    return torch.randperm(n, generator=generator, device="cpu")[:size].sort().values


def subsample_masks(n: int, share: float, count: int, generator: torch.Generator) -> Tensor:
    """(count, n) masks that each keep a random `share` of n rows, rounded up."""
    return torch.rand(count, n, generator=generator, device="cpu").argsort(-1) < share * n


def dealt_places(strata: Tensor, groups: Tensor | None, generator: torch.Generator) -> Tensor:
    """Each patient's place in a random order that is sorted by the (n,) strata, on the CPU.

    Every m-th place makes a stratified sample. Patients with the same number in the (n,) `groups` share a
    place, in the highest of their strata.
    """
    first = rows = torch.arange(len(strata), device="cpu")
    if groups is not None:
        codes = groups.cpu().unique(return_inverse=True)[1]
        first = rows.scatter_reduce(0, codes, rows, "amin", include_self=False)[codes]
    # Numbered by their first rows, groups of one draw as the patients themselves would.
    leaders, groups = first.unique(return_inverse=True)
    strata = torch.zeros_like(leaders).scatter_reduce(0, groups, strata.cpu().long(), "amax")
    order = torch.randperm(len(strata), generator=generator, device="cpu")
    return order[strata[order].argsort(stable=True, descending=True)].argsort()[groups]


def fork(generator: torch.Generator) -> torch.Generator:
    """A generator that will draw what this one would."""
    return torch.Generator().set_state(generator.get_state())
