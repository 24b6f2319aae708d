"""Subtyping via consensus factor analysis (Tran et al. 2020)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stratify.data.prepare.prepared import Prepared
from stratify.functional.sampling import fork
from stratify.functional.scores import indicators
from stratify.methods.estimator import whole_number
from stratify.methods.factors import FactorEnsemble, Representations
from stratify.methods.subtyping.subtyper import Clustering, Subtyper
from stratify.nn.cluster_count import ClusterCount, consensus_cluster_count
from stratify.nn.factor_analysis import FactorAnalysis
from stratify.nn.kmeans import KMeans, centroid_distances
from stratify.nn.meta_clustering import MetaClustering, Vote, co_association
from stratify.storable import storable

N_STARTS = 20


class SCFA(Subtyper):
    """Clusters many factor representations of the patients, and lets the clusterings vote.

    With `n_clusters="auto"`, each representation gets its own K of at most `max_k`, and there are at most
    `max_k + 1` subtypes. `setting="original"` chooses features as the SCFA package does. Confidence is a
    patient's share of the vote. The three stages can be replaced by modules with the same calls.
    """

    # The cost is nearly linear in patients, and weak factors gain from each one.
    max_landmarks = 4000

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        compare: Sequence[int] = (),
        max_k: int = 5,
        factor_counts: Sequence[int] = (5, 6, 7, 8, 9, 10),
        n_repeats: int = 3,
        setting: str = "default",
        factor_analysis: FactorAnalysis | None = None,
        kmeans: KMeans | None = None,
        meta_clustering: MetaClustering | None = None,
        adjust: Sequence[str] = (),
        random_state: int | None = 0,
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.compare = compare
        self.max_k = max_k
        self.factor_counts = factor_counts
        self.n_repeats = n_repeats
        self.setting = setting
        self.factor_analysis = factor_analysis
        self.kmeans = kmeans
        self.meta_clustering = meta_clustering
        self.adjust = adjust
        self.random_state = random_state
        self.device = device

    def _cluster(
        self, prepared: Prepared, k: int | None, others: Sequence[int], generator: torch.Generator
    ) -> Clustering:
        choose_counts = ClusterCount(whole_number("max_k", self.max_k, 2))
        factors = FactorEnsemble(
            self.factor_counts, n_repeats=self.n_repeats, setting=self.setting, analysis=self.factor_analysis
        )
        fitted = factors.fit_transform(prepared, generator=generator)
        # The vote is on projections, as for a new patient, so that `predict` returns the fitted subtypes.
        projected = factors.transform(prepared)
        kmeans, meta = self.kmeans or KMeans(N_STARTS), self.meta_clustering or MetaClustering()
        # Resamples of a fit that chose its K go the same way, or they would measure another procedure.
        chosen = getattr(self, "n_clusters_", None) if self.n_clusters == "auto" else None

        def consensus(count: int | None) -> tuple[Vote, FactorVote, Tensor]:
            draws = fork(generator)
            if count is None or count == chosen:
                counts = choose_counts(*fitted, generator=draws)
            else:
                counts = torch.full_like(fitted.n_factors, count)
            clusters = kmeans(fitted.loadings, counts, generator=draws, present=fitted.present)
            labels = torch.where(fitted.present, clusters.labels, -1)
            occupied = clusters.memberships.any(1)
            voters = _nearest(projected, clusters.centroids, occupied)
            cut = count or consensus_cluster_count(labels, counts, generator=draws)
            vote = meta(labels, cut, at_least=count or 2, voters=voters)
            return vote, FactorVote(factors, meta, clusters.centroids, occupied, vote.ballots), voters

        vote, assigner, voters = consensus(k)
        k = k or max(vote.shares.shape[1], 2)
        notes = list(factors.notes_)
        if n_silent := int((~fitted.present.any(0)).sum()):
            notes.append(f"{n_silent} patients have no omic that could be factored. Their confidence is 0.")
        return Clustering(
            k,
            {count: consensus(count)[0].labels for count in others if count != k} | {k: vote.labels},
            vote.confidence,
            assigner,
            similarity=co_association(indicators(voters)),
            notes=notes,
        )


@storable
class FactorVote(nn.Module):
    """Gives patients a subtype: each representation votes through the centroid that is nearest in it."""

    def __init__(
        self,
        factors: FactorEnsemble,
        meta: MetaClustering,
        centroids: Tensor,
        occupied: Tensor,
        ballots: Tensor,
    ) -> None:
        super().__init__()
        self.factors = factors
        self.meta = meta
        self.centroids = centroids
        self.occupied = occupied
        self.ballots = ballots

    def forward(self, omics: Sequence[Tensor], present: Tensor) -> tuple[Tensor, Tensor]:
        """Map (m, p) omics and their (m, V) presence to (m,) labels and shares of the vote."""
        labels = _nearest(self.factors.project(omics, present), self.centroids, self.occupied)
        vote = self.meta.vote(labels, self.ballots)
        return vote.labels, vote.confidence


def _nearest(patients: Representations, centroids: Tensor, occupied: Tensor) -> Tensor:
    """(R, n) nearest of the (R, K) occupied clusters; -1 for an absent patient."""
    distances = centroid_distances(patients.loadings, centroids).masked_fill(
        ~occupied.unsqueeze(1), torch.inf
    )
    return torch.where(patients.present, distances.argmin(-1), -1)
