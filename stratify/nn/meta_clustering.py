"""One clustering from many, by clustering their clusters (Wan, Kim and Won 2018)."""

from typing import NamedTuple

import torch
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from torch import Tensor

from stratify.functional.distances import gram
from stratify.functional.scores import indicators
from stratify.nn.stage import Stage
from stratify.storable import storable

TIE_BREAK = 1e-6


class Vote(NamedTuple):
    labels: Tensor  # (n,)
    shares: Tensor  # (n, K): the share of the patient's clusterings that vote for each final cluster
    cluster_votes: Tensor  # (R, clusters, K): how each cluster of each clustering votes

    @property
    def confidence(self) -> Tensor:
        return self.shares.amax(1)


@storable
class MetaClustering(Stage):
    """Groups the clusters of many clusterings by weighted overlap, and lets them vote on each patient."""

    @torch.no_grad()
    def forward(
        self, labels: Tensor, n_clusters: int, *, at_least: int | None = None, voters: Tensor | None = None
    ) -> Vote:
        """Combine (R, n) labels, -1 for an absent patient, by cutting the tree into `n_clusters` groups.

        A group can lose every vote, so the cut goes deeper until `at_least` (by default `n_clusters`) remain.
        There are fewer only if the clusterings do not tell that many groups of patients apart.
        The vote is on `voters`, (R, m) labels in the same clusterings, which by default are `labels`.
        """
        needed = n_clusters if at_least is None else at_least
        voters = labels if voters is None else voters
        members = indicators(labels.unique(dim=1), int(max(labels.max(), voters.max())) + 1, torch.float64)
        occupied = members.any(1).flatten()
        similarity = cluster_similarity(members)[occupied][:, occupied]
        chosen = indicators(voters.mT, members.shape[2], torch.float64).flatten(1)[:, occupied]
        # Ward's rule on the roots is R's ward.D on the distances.
        distances = squareform((1 - similarity).clamp(min=0).sqrt().cpu().numpy(), checks=False)
        merges = linkage(distances, "ward")[:, :2].astype(int).tolist() if len(distances) else []

        best = similarity.new_zeros(len(similarity), 0)
        for depth in range(min(n_clusters, len(similarity)), len(similarity) + 1):
            groups = indicators(_cut(merges, depth).to(labels.device), depth, torch.float64)
            # A tie goes to the group that the patient's clusters resemble most.
            cluster_votes = groups + TIE_BREAK * (similarity @ groups) / groups.sum(0)
            wins = (chosen @ cluster_votes).argmax(1)[chosen.any(1)].bincount(minlength=depth)
            winners = wins.argsort(descending=True, stable=True)[: min(int((wins > 0).sum()), n_clusters)]
            if len(winners) > best.shape[1]:
                best = cluster_votes[:, winners]
            if len(winners) >= needed:
                break
        cluster_votes = best.new_zeros(len(occupied), best.shape[1])
        cluster_votes[occupied] = best
        return self.vote(voters, cluster_votes.unflatten(0, (len(labels), -1)))

    @staticmethod
    def vote(labels: Tensor, cluster_votes: Tensor) -> Vote:
        """Count the votes for patients with (R, n) labels in the clusterings that gave `cluster_votes`."""
        members = indicators(labels, cluster_votes.shape[1], cluster_votes.dtype)
        totals = torch.einsum("rnc,rck->nk", members, cluster_votes)
        shares = totals.round() / (labels >= 0).sum(0).clamp(min=1).unsqueeze(1)
        return Vote(totals.argmax(1), shares.float(), cluster_votes)


def co_association(members: Tensor) -> Tensor:
    """(n, n) shares of the clusterings with both patients that join them, from (R, n, C) memberships."""
    covered, clusters = members.sum(2).mT, members.transpose(0, 1).flatten(1)
    return gram(clusters) / gram(covered).clamp_(min=1)


def cluster_similarity(members: Tensor) -> Tensor:
    """Weighted Jaccard indices (R C, R C) between the clusters of (R, n, C) memberships.

    Patients whom the clusterings dispute weigh most. Two clusters are compared over the patients that both
    of their clusterings cover.
    """
    _, n, width = members.shape
    covered, clusters = members.sum(2).mT, members.transpose(0, 1).flatten(1)
    together = co_association(members)
    weights = (4 / n * (together * (1 - together)).sum(1, keepdim=True) + 0.01) / 1.01
    weighted = (clusters * weights).mT
    shared, sizes = weighted @ clusters, (weighted @ covered).repeat_interleave(width, 1)
    return shared / (sizes + sizes.mT - shared).clamp(min=1e-12)


def _cut(merges: list[list[int]], n_groups: int) -> Tensor:
    """Each leaf's group when the last merges are undone. SciPy's cuts are slow, or vague at tied heights."""
    n_leaves = len(merges) + 1
    roots = list(range(2 * n_leaves - n_groups))
    for node in reversed(range(n_leaves, len(roots))):
        for child in merges[node - n_leaves]:
            roots[child] = roots[node]
    return torch.tensor(roots[:n_leaves], device="cpu").unique(return_inverse=True)[1]
