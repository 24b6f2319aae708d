"""What every subtyping method shares: the values of K, numbering, large cohorts and new patients."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from stratify.data.cohort import Cohort
from stratify.data.limits import check_size
from stratify.data.prepare.prepared import Prepared
from stratify.errors import InputError
from stratify.functional.graphs import LANDMARKS
from stratify.functional.sampling import sample_rows
from stratify.methods.estimator import Estimator, seeded_generator, whole_number
from stratify.methods.subtyping.profiles import MAX_K, canonical_order, distinct_patients
from stratify.nn.view import Views, fit_views
from stratify.nn.vote import NeighbourVote

MAX_AUTO_K = 10
MIN_PATIENTS = 6
_PREDICTION_BLOCK = 128  # patients assigned at once; more would fall out of a CPU's cache
_BYTES_PER_PAIR = 48  # about a dozen float32 matrices for each omic are alive at once


@dataclass
class Clustering:
    """What a method found. Labels count from 0, in any order."""

    k: int
    labels: dict[int, Tensor]  # (n,) for k and for each other K that was asked for
    confidence: Tensor  # (n,) in 0..1
    assigner: nn.Module  # maps a list of (m, p) omics and (m, V) presence to (m,) labels and (m,) confidence
    k_scores: pd.Series | None = None  # by K; the name says what the score is
    similarity: Tensor | None = None  # (n, n)
    embedding: Tensor | None = None  # (n, d)
    silhouette_by_iteration: list[float] | None = None
    omic_weights: Tensor | None = None  # (V,)
    notes: list[str] = field(default_factory=list)


class Subtyper(Estimator):
    """A subclass takes `n_clusters` and `compare` (more values of K), and implements `_cluster`."""

    n_clusters: int | str
    compare: Sequence[int]

    # A larger cohort is clustered on this many landmark patients, and the rest are assigned like new ones.
    max_landmarks: ClassVar[int] = LANDMARKS

    def fit_predict(self, data: Any, y: None = None) -> pd.Series:
        return self.fit(data).labels_

    def predict(self, data: Any, **options: Any) -> pd.Series:
        """Each patient's subtype. The options are those of `prepare`."""
        return self.predict_table(data, **options)["subtype"]

    def predict_table(self, data: Any, **options: Any) -> pd.DataFrame:
        """Each patient's subtype, its confidence, and whether the patient is unlike those of the fit."""
        prepared = self.prepare(data, **options)
        labels, confidence = _assign(self.assigner_, prepared)
        columns = {
            "subtype": self.subtype_numbers_[labels],
            "confidence": confidence.double(),
            "unusual": self._unusual(prepared),
        }
        return pd.DataFrame(
            {name: values.cpu().numpy() for name, values in columns.items()}, prepared.patients
        )

    def recluster(self, prepared: Prepared, ks: Sequence[int], *, seed: int) -> Tensor:
        """(len(ks), n) labels, counted from 0, that this method gives other patients or omics."""
        found, _ = self._cluster_all(prepared, ks[0], ks[1:], seeded_generator(seed))
        return torch.stack([found.labels[k] for k in ks])

    def _cluster(
        self, prepared: Prepared, k: int | None, others: Sequence[int], generator: torch.Generator
    ) -> Clustering:
        """Cluster into k subtypes (None: choose it) and into each of `others`, leaving `self` unchanged."""
        raise NotImplementedError

    def _fit(self, prepared: Prepared, cohort: Cohort, generator: torch.Generator) -> None:
        k, others = self._values_of_k(prepared, cohort)
        found, landmarks = self._cluster_all(prepared, k, others, generator)
        patients, clustered = prepared.patients, prepared.patients[landmarks.numpy()]
        numbers = {count: _numbers(labels, count, patients) for count, labels in found.labels.items()}
        self.n_clusters_ = found.k
        self.subtype_numbers_ = numbers[found.k]
        self.labels_by_k_ = pd.DataFrame(
            {count: numbers[count][found.labels[count]].cpu().numpy() for count in sorted(numbers)}, patients
        )
        self.labels_ = self.labels_by_k_[found.k].rename("subtype")
        self.confidence_ = pd.Series(found.confidence.clamp(0, 1).tolist(), patients, name="confidence")
        self.assigner_ = found.assigner
        self.k_scores_ = found.k_scores
        self.similarity_ = _table(found.similarity, clustered, clustered)
        self.embedding_ = _table(found.embedding, clustered)
        trace, weights = found.silhouette_by_iteration, found.omic_weights
        self.silhouette_by_iteration_ = None if trace is None else pd.Series(trace, name="silhouette")
        self.omic_weights_ = None if weights is None else pd.Series(weights.tolist(), list(prepared.omics))
        self.saw_survival_ = False
        self.n_landmarks_ = len(landmarks) if len(landmarks) < len(patients) else None

        self.notes_ += found.notes
        if self.labels_.nunique() < found.k:
            raise InputError(f"The data do not hold {found.k} distinct groups of patients. Use a smaller K.")
        if k is None and found.k_scores is not None and found.k == found.k_scores.index.max():
            self.notes_.append(
                f"K = {found.k} is at the upper edge of the search, so there may be more subtypes. Try a larger K."
            )
        if self.n_landmarks_:
            self.notes_.append(
                f"Large cohort: the subtypes were found on {len(landmarks):,} landmark patients, drawn at random, "
                f"and the other {len(patients) - len(landmarks):,} were assigned to them like new patients."
            )

    def _values_of_k(self, prepared: Prepared, cohort: Cohort) -> tuple[int | None, list[int]]:
        n = len(prepared.patients)
        is_auto = isinstance(self.n_clusters, str) and self.n_clusters == "auto"
        k = None if is_auto else whole_number("K (n_clusters), unless 'auto',", self.n_clusters, 2)
        if not isinstance(self.compare, Collection):
            raise InputError(f"compare must be a list of K, such as [2, 3, 4], not {self.compare!r}.")
        others = [whole_number("Each K in compare", count, 2) for count in self.compare]
        source = ", ".join(cohort.sources[name] for name in prepared.omics)
        if k is not None and k > n:
            raise InputError(f"K = {k} is above the number of patients ({n}) in {source}. Use a smaller K.")
        if n < MIN_PATIENTS:
            raise InputError(f"Only {n} patients are in {source}. Subtyping needs at least {MIN_PATIENTS}.")
        if max([k or 0, *others]) > MAX_K:
            raise InputError(f"K can be at most {MAX_K}. Use a smaller K.")
        distinct = distinct_patients(prepared)
        if (k or 2) > distinct:
            raise InputError(
                f"K = {k or 2} is above the {distinct} distinct profiles in {source}. Use a smaller K."
            )
        return k, [count for count in others if count <= distinct]

    @torch.no_grad()
    def _cluster_all(
        self, prepared: Prepared, k: int | None, others: Sequence[int], generator: torch.Generator
    ) -> tuple[Clustering, Tensor]:
        """A clustering whose labels and confidence cover every patient, and the rows that it was found on."""
        n = len(prepared.patients)
        rows = canonical_order(prepared)
        if n > self.max_landmarks:
            rows = rows[sample_rows(n, self.max_landmarks, generator)]
        pairs = len(prepared.omics) * len(rows) ** 2
        check_size(f"Comparing {len(rows):,} patients in each omic", pairs, bytes_per_value=_BYTES_PER_PAIR)
        chosen = prepared.select(rows)
        found = self._cluster(chosen, k, [count for count in dict.fromkeys(others) if count != k], generator)
        if len(rows) == n:
            back = rows.argsort()
            labels = {count: values[back] for count, values in found.labels.items()}
            similarity = None if found.similarity is None else found.similarity[back][:, back]
            embedding = None if found.embedding is None else found.embedding[back]
            confidence = found.confidence[back]
            return replace(
                found, labels=labels, confidence=confidence, similarity=similarity, embedding=embedding
            ), rows[back]

        own, confidence = _assign(found.assigner, prepared)
        own[rows], confidence[rows] = found.labels[found.k], found.confidence.to(confidence)
        labels = {found.k: own}
        extra = sorted(found.labels.keys() - {found.k})
        if extra:
            vote = _vote_like(found.assigner, chosen, torch.stack([found.labels[count] for count in extra]))
            for count, assigned in zip(extra, _assign(vote, prepared)[0], strict=True):
                labels[count] = assigned.index_put((rows,), found.labels[count])
        return replace(found, labels=labels, confidence=confidence), rows


class PlainSubtyper(Subtyper):
    """A method with no settings of its own."""

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        compare: Sequence[int] = (),
        adjust: Sequence[str] = (),
        random_state: int | None = 0,
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.compare = compare
        self.adjust = adjust
        self.random_state = random_state
        self.device = device


def _vote_like(assigner: nn.Module, landmarks: Prepared, labels: Tensor) -> NeighbourVote:
    """A vote for other (C, n) labels of the landmarks, in the method's own views if it has them."""
    values = list(landmarks.omics.values())
    if not isinstance(assigner, NeighbourVote):
        return NeighbourVote(fit_views(values, landmarks.present), labels)
    views = Views.of(list(assigner.views), assigner.omics, values, landmarks.present)
    return NeighbourVote(views, labels, assigner.weights)


@torch.no_grad()
def _assign(assigner: nn.Module, prepared: Prepared) -> tuple[Tensor, Tensor]:
    blocks = zip(
        prepared.present.split(_PREDICTION_BLOCK),
        *(values.split(_PREDICTION_BLOCK) for values in prepared.omics.values()),
        strict=True,
    )
    labels, confidence = zip(*(assigner(list(omics), present) for present, *omics in blocks), strict=True)
    return torch.cat(labels, -1), torch.cat(confidence, -1).clamp(0, 1)


def _numbers(labels: Tensor, k: int, patients: pd.Index) -> Tensor:
    """The subtype number, 1..K, of each label: the largest first, and among equals the one with the first id."""
    values = labels.cpu().numpy()
    first = np.full(k, len(values))
    np.minimum.at(first, values[patients.astype(str).argsort()], np.arange(len(values)))
    order = np.lexsort((first, -np.bincount(values, minlength=k)))
    return torch.tensor(order.argsort() + 1, device=labels.device)


def _table(values: Tensor | None, index: pd.Index, columns: pd.Index | None = None) -> pd.DataFrame | None:
    return None if values is None else pd.DataFrame(values.cpu().numpy(), index, columns)
