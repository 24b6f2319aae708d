"""Subtyping via consensus factor analysis (Tran et al. 2020)."""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from stratify.data.prepare.prepared import Prepared
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.errors import whole_number
from stratify.functional.sampling import fork
from stratify.functional.scores import indicators
from stratify.methods.citations import SCFA_PAPER
from stratify.methods.factors import factor_schedule, fit_factors
from stratify.methods.subtyping.clustering import Clustering, ValuesOfK
from stratify.methods.subtyping.subtyper import Subtyper
from stratify.nn.cluster_count import ClusterCount, consensus_cluster_count
from stratify.nn.factor_vote import FactorVote
from stratify.nn.kmeans import KMeans
from stratify.nn.meta_clustering import Vote, co_association

N_STARTS = 20


class SCFA(Subtyper):
    """Clusters many factor representations of the patients, and lets the clusterings vote.

    With `n_clusters="auto"`, each representation gets its own K of at most `max_k`, and there are at most
    `max_k + 1` subtypes. `setting="original"` chooses features as the SCFA package does. The three
    stages can be replaced by modules with the same calls.
    """

    description = "consensus factor analysis (SCFA)"
    citations = (SCFA_PAPER,)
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
        factor_analysis: nn.Module | None = None,
        kmeans: nn.Module | None = None,
        meta_clustering: nn.Module | None = None,
        adjust: Sequence[str] = (),
        random_state: int | None = 0,
        device: str = "auto",
    ) -> None:
        super().__init__(n_clusters, compare=compare, adjust=adjust, random_state=random_state, device=device)
        self.max_k = max_k
        self.factor_counts = factor_counts
        self.n_repeats = n_repeats
        self.setting = setting
        self.factor_analysis = factor_analysis
        self.kmeans = kmeans
        self.meta_clustering = meta_clustering

    def make_preprocessor(self) -> Preprocessor:
        return Preprocessor(adjust=self.adjust, cap_wild=self.setting != "original")

    def fit_predictor(self, prepared: Prepared, found: Clustering) -> nn.Module:
        """The usual classifier, since the vote's centroids may be single patients."""
        found.assigner = None
        return super().fit_predictor(prepared, found)

    def cluster(self, prepared: Prepared, ks: ValuesOfK, generator: torch.Generator) -> Clustering:
        choose_counts = ClusterCount(whole_number("max_k", self.max_k, 2))
        stages = deepcopy((self.factor_analysis, self.kmeans or KMeans(N_STARTS), self.meta_clustering))
        analysis, kmeans, meta = stages
        nn.ModuleList(stage for stage in stages if stage is not None).to(prepared.present.device)
        schedule = factor_schedule(self.factor_counts, self.n_repeats)
        factors, fitted, notes = fit_factors(
            prepared, schedule, generator, setting=self.setting, analysis=analysis
        )
        # The vote is on projections, as it is for the patients who are not landmarks.
        projected = factors(list(prepared.omics.values()), prepared.present)
        # A refit at the K that this model chose chooses each representation's K again, as the fit did.
        own_k = getattr(self, "n_clusters_", None) if self.n_clusters == "auto" else None

        def consensus(k: int | None) -> tuple[Vote, FactorVote, Tensor]:
            draws = fork(generator)
            if k is None or k == own_k:
                counts = choose_counts(*fitted, generator=draws)
            else:
                counts = torch.full_like(fitted.n_factors, k)
            clusters = kmeans(fitted.loadings, counts, generator=draws, present=fitted.present)
            labels = torch.where(fitted.present, clusters.labels, -1)
            assigner = FactorVote(factors, meta)
            assigner.centroids, assigner.occupied = clusters.centroids, clusters.memberships.any(1)
            voters = assigner.nearest(projected)
            cut = k or consensus_cluster_count(labels, counts, generator=draws)
            vote = assigner.meta(labels, cut, at_least=k or 2, voters=voters)
            assigner.cluster_votes = vote.cluster_votes
            return vote, assigner, voters

        vote, assigner, voters = consensus(ks.given)
        k = ks.given or max(vote.shares.shape[1], 2)
        if n_unfactored := int((~fitted.present.any(0)).sum()):
            notes.append(
                f"{n_unfactored} patients have no omic that could be factored, so their subtype is a guess."
            )
        return Clustering(
            {other: consensus(other)[0].labels for other in ks.compared if other != k} | {k: vote.labels},
            k,
            assigner=assigner,
            similarity=co_association(indicators(voters)),
            notes=notes,
        )
