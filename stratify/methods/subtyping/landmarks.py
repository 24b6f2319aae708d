"""Which patients of a large cohort are clustered."""

import torch
from torch import Tensor

from stratify.data.prepare.prepared import Prepared
from stratify.functional.distances import row_products
from stratify.functional.graphs import largest_values, reciprocal, sum_to_one
from stratify.methods.subtyping.profiles import canonical_order

_CHOSEN_SHARE = 0.05  # of the landmarks by distance, and as many by angle. The rest are drawn at random
_NEIGHBOURS = 20  # a group needs about this many landmarks to stand out in a graph
_SCREENING_STEP = 3  # all patients are compared with every third landmark only
_BLOCK_PATIENTS = 256


def landmark_rows(prepared: Prepared, size: int, generator: torch.Generator) -> Tensor:
    """The rows of at most `size` patients, in their canonical order.

    A random sample holds too few of a rare subtype. So the last landmarks are drawn from the patients who lie
    far from the first, by how much nearer they lie to each other. An outlier is far from both.
    """
    order = canonical_order(prepared)
    if len(order) <= size:
        return order
    places = torch.randperm(len(order), generator=generator, device="cpu")
    n_chosen = int(_CHOSEN_SHARE * size)
    drawn, others = places[: size - 2 * n_chosen], places[size - 2 * n_chosen :]
    # Where some samples are noisier than others, distances show mostly that, and angles do not.
    for by_angle in (False, True) if n_chosen else ():
        space = _JointSpace(prepared, order[drawn], by_angle)
        gains = _gains(space, order[drawn], order[others], min(_NEIGHBOURS, n_chosen)).cpu()
        # A draw in proportion to the gains. Where too few have any, the random order fills the places.
        keys = gains.clamp_min(0) / torch.empty_like(gains).exponential_(generator=generator)
        ranks = keys.argsort(descending=True, stable=True)
        drawn, others = torch.cat([drawn, others[ranks[:n_chosen]]]), others[ranks[n_chosen:].sort().values]
    return order[drawn.sort().values]


def _gains(space: "_JointSpace", drawn: Tensor, others: Tensor, count: int) -> Tensor:
    """By how much the `others` who lie farthest from the `drawn` rows are nearer to each other; else 0."""
    far = space.reach(others, drawn[::_SCREENING_STEP], -(-count // _SCREENING_STEP))
    # Patients who lack an omic are far from everyone, so they compete among themselves.
    _, patterns = space.prepared.present[others].unique(dim=0, return_inverse=True)
    far -= far.scatter_reduce(0, patterns, far, "mean", include_self=False)[patterns]
    picked = far.topk(min(len(drawn), len(others))).indices
    rows = others[picked.cpu()]
    gains = space.reach(rows, drawn, count) - space.reach(rows, rows, count)
    return torch.zeros_like(far).index_put((picked,), gains)


class _JointSpace:
    """The omics side by side, each with a total variance of 1. An absent omic is as far as a stranger's."""

    def __init__(self, prepared: Prepared, sample: Tensor, by_angle: bool) -> None:
        self.prepared, self.by_angle, self.centres, self.scales = prepared, by_angle, [], []
        for values, has in zip(prepared.omics.values(), prepared.present[sample].T, strict=True):
            values, shares = values[sample], sum_to_one(has.to(values.dtype))
            self.centres.append(shares @ values)
            self.scales.append(reciprocal(shares @ values.sub_(self.centres[-1]).square_().sum(1)).sqrt())

    def reach(self, rows: Tensor, references: Tensor, count: int) -> Tensor:
        """Each row's mean squared distance to its `count` nearest other references."""
        targets, target_norms = self._points(references)
        found = []
        for block in rows.split(_BLOCK_PATIENTS):
            points, norms = self._points(block)
            closeness = row_products(points, targets).mul_(2).sub_(target_norms)
            closeness.masked_fill_((block[:, None] == references).to(closeness.device), -torch.inf)
            found.append(norms - largest_values(closeness, count).mean(1))
        return torch.cat(found)

    def _points(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """(m, P) points and their (m,) squared norms."""
        present = self.prepared.present[rows]
        omics = zip(self.prepared.omics.values(), present.T, self.centres, self.scales, strict=True)
        points = torch.cat(
            [x[rows].sub_(centre).mul_(scale * has[:, None]) for x, has, centre, scale in omics], 1
        )
        norms = torch.linalg.vector_norm(points, dim=1).square() + (~present).sum(1)
        if self.by_angle:
            return points.mul_(reciprocal(norms).sqrt()[:, None]), torch.ones_like(norms)
        return points, norms
