"""What every subtyping method shares: the values of K, numbering, large cohorts and new patients."""

from collections.abc import Collection, Sequence
from copy import copy
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from stratify.data.clinical.groups import as_groups
from stratify.data.limits import check_size
from stratify.data.prepare.prepared import Prepared
from stratify.errors import InputError, whole_number
from stratify.functional.graphs import LANDMARKS
from stratify.functional.sampling import sample_rows, seeded_generator
from stratify.methods.centroids import Centroids
from stratify.methods.estimator import Estimator, refuse_y
from stratify.methods.subtyping.assignment import add_assigner, assign, labels_of_all
from stratify.methods.subtyping.clustering import Clustering, ValuesOfK
from stratify.methods.subtyping.profiles import MAX_K, canonical_order, distinct_patients, largest_auto_k
from stratify.methods.subtyping.space import Space

MIN_PATIENTS = 6
_BYTES_PER_PAIR = 48  # about a dozen float32 matrices for each omic are alive at once


class Subtyper(Estimator):
    """The base of a subtyping method, which implements `cluster`. See docs/extending.md."""

    # A larger cohort is clustered on this many landmark patients, and the rest are assigned like new ones.
    max_landmarks: ClassVar[int] = LANDMARKS
    max_auto_k: ClassVar[int] = 10  # where the search for K ends

    n_clusters: int | str = "auto"
    compare: Sequence[int] = ()

    n_clusters_: int
    labels_: pd.Series
    labels_by_k_: pd.DataFrame
    confidence_: pd.Series
    k_scores_: pd.Series | None
    similarity_: pd.DataFrame | None
    embedding_: pd.DataFrame | None
    silhouette_by_iteration_: pd.Series | None
    omic_weights_: pd.Series | None
    n_landmarks_: int | None
    assigner_: nn.Module
    subtype_numbers_: Tensor  # (K,) the subtype, 1..K, of each of the assigner's labels
    saw_survival_: bool = False  # a method that reads follow-up sets this, and implements `cross_fit`

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        compare: Sequence[int] = (),
        adjust: Sequence[str] = (),
        random_state: int | None = 0,
        device: str = "auto",
    ) -> None:
        super().__init__(adjust=adjust, random_state=random_state, device=device)
        self.n_clusters = n_clusters
        self.compare = compare

    def cluster(self, prepared: Prepared, ks: ValuesOfK, generator: torch.Generator) -> Clustering:
        """Hook: cluster these patients at each K, without gradients and with draws from `generator`.

        The evidence calls it again, on a shallow copy of the model, with fewer patients or fewer omics.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement cluster().")

    def cross_fit(self, data: Any) -> pd.DataFrame:
        """Hook, if `saw_survival_`: each patient's subtype, risk and fold, from a fit without that fold."""
        raise NotImplementedError(f"{type(self).__name__} saw survival, so it must implement cross_fit().")

    def fit_predict(self, data: Any, y: None = None) -> pd.Series:
        return self.fit(data, y).labels_

    def predict(self, data: Any, **options: Any) -> pd.Series:
        """Each patient's subtype. The options are those of `prepare`."""
        return self.predict_table(data, **options)["subtype"]

    def predict_table(self, data: Any, **options: Any) -> pd.DataFrame:
        """Each patient's subtype, its confidence, and whether the patient is unlike those of the fit."""
        prepared = self.prepare(data, **options)
        labels, confidence = assign(self.assigner_, prepared)
        columns = {
            "subtype": self.subtype_numbers_[labels],
            "confidence": confidence.double(),
            "unusual": self.unusual(prepared),
        }
        return pd.DataFrame(
            {name: values.cpu().numpy() for name, values in columns.items()}, prepared.patients
        )

    def score(self, data: Any, y: None = None) -> float:
        """The mean silhouette of these patients' predicted subtypes; 0 if they all get the same one."""
        refuse_y(y)
        prepared = self.prepare(data)
        return Space.of(prepared).mean_silhouette(as_groups(self.predict(prepared)))

    def recluster(self, prepared: Prepared, ks: Sequence[int], *, seed: int) -> Tensor:
        """(len(ks), n) labels, counted from 0, that this method gives other patients or omics."""
        refit = copy(self)
        refit.notes_ = []
        found, landmarks, rows = refit._cluster_landmarks(prepared, ks[0], ks[1:], seeded_generator(seed))
        labels, _ = labels_of_all(found, landmarks, rows, prepared)
        return torch.stack([labels[k] for k in ks])

    def fit_prepared(self, prepared: Prepared, generator: torch.Generator) -> None:
        given, compared = self.checked_k(prepared)
        found, landmarks, rows = self._cluster_landmarks(prepared, given, compared, generator)
        found = add_assigner(found, landmarks)
        labels, confidence = labels_of_all(found, landmarks, rows, prepared)
        assert found.k is not None and found.assigner is not None and confidence is not None

        patients = prepared.patients
        numbers = {k: _subtype_numbers(labels[k], k, patients) for k in sorted(labels)}
        self.n_clusters_, self.k_scores_ = found.k, found.k_scores
        self.assigner_, self.subtype_numbers_ = found.assigner, numbers[found.k]
        self.labels_by_k_ = pd.DataFrame({k: numbers[k][labels[k]].cpu().numpy() for k in numbers}, patients)
        self.labels_ = self.labels_by_k_[found.k].rename("subtype")
        if self.labels_.nunique() < found.k:
            raise InputError(f"The data do not hold {found.k} distinct groups of patients. Use a smaller K.")
        self.confidence_ = pd.Series(confidence.clamp(0, 1).tolist(), patients, name="confidence")
        self.n_landmarks_ = len(rows) if len(rows) < len(patients) else None
        self.centroids_ = Centroids().fit(prepared, self.labels_)
        self._keep_for_report(found, landmarks, rows)

        self.notes_ += found.notes
        if given is None and found.k_scores is not None and found.k == found.k_scores.index.max():
            self.notes_.append(
                f"K = {found.k} is at the upper edge of the search, so there may be more subtypes. Try a larger K."
            )
        if self.n_landmarks_:
            self.notes_.append(
                f"Large cohort: the subtypes were found on {len(rows):,} landmark patients, drawn at random, "
                f"and the other {len(patients) - len(rows):,} were assigned to them like new patients."
            )

    def checked_k(self, prepared: Prepared) -> tuple[int | None, list[int]]:
        """K (None for "auto"), and those values of `compare` that these patients allow."""
        n = len(prepared.patients)
        is_auto = isinstance(self.n_clusters, str) and self.n_clusters == "auto"
        k = None if is_auto else whole_number("K (n_clusters), unless 'auto',", self.n_clusters, 2)
        if not isinstance(self.compare, Collection):
            raise InputError(f"compare must be a list of K, such as [2, 3, 4], not {self.compare!r}.")
        compared = [whole_number("Each K in compare", other, 2) for other in self.compare]
        source = ", ".join(prepared.cohort.sources[name] for name in prepared.omics)
        if k is not None and k > n:
            raise InputError(f"K = {k} is above the number of patients ({n}) in {source}. Use a smaller K.")
        if n < MIN_PATIENTS:
            raise InputError(f"Only {n} patients are in {source}. Subtyping needs at least {MIN_PATIENTS}.")
        if max([k or 0, *compared]) > MAX_K:
            raise InputError(f"K can be at most {MAX_K}. Use a smaller K.")
        distinct = distinct_patients(prepared)
        if (k or 2) > distinct:
            raise InputError(
                f"K = {k or 2} is above the {distinct} distinct profiles in {source}. Use a smaller K."
            )
        return k, [other for other in compared if other <= distinct]

    @torch.no_grad()
    def _cluster_landmarks(
        self, prepared: Prepared, k: int | None, compared: Sequence[int], generator: torch.Generator
    ) -> tuple[Clustering, Prepared, Tensor]:
        """The clustering, the patients that it covers, and their rows. In a small cohort that is everyone."""
        n, rows = len(prepared.patients), canonical_order(prepared)
        if n > self.max_landmarks:
            rows = rows[sample_rows(n, self.max_landmarks, generator)]
        pairs = len(prepared.omics) * len(rows) ** 2
        check_size(f"Comparing {len(rows):,} patients in each omic", pairs, bytes_per_value=_BYTES_PER_PAIR)
        landmarks = prepared.select(rows)
        candidates = [k] if k else range(2, largest_auto_k(landmarks, self.max_auto_k) + 1)
        ks = ValuesOfK(k, candidates, [other for other in dict.fromkeys(compared) if other != k])

        found = self.cluster(landmarks, ks, generator)
        found.k = k or found.k
        if found.k is None:
            if found.k_scores is None:
                found.k_scores = _silhouettes(
                    {k: self._labels(found, k, landmarks) for k in candidates}, landmarks
                )
            found.k = int(found.k_scores.loc[list(candidates)].idxmax())
        needed = ks.after_choosing(found.k)
        optional = [k for k in ks.after_choosing(found.k, found.k_scores) if k in found.labels]
        found.labels = {k: self._labels(found, k, landmarks) for k in dict.fromkeys(needed + optional)}
        return found, landmarks, rows

    def _labels(self, found: Clustering, k: int, landmarks: Prepared) -> Tensor:
        """A method's labels at one K, checked and as a tensor."""
        labels = torch.as_tensor(found.labels.get(k, ()), device=landmarks.present.device).long()
        if labels.shape != (len(landmarks.patients),) or labels.min() < 0 or labels.max() >= k:
            raise InputError(
                f"{type(self).__name__}.cluster must return, for K = {k}, one label from 0 to {k - 1} for each "
                f"of the {len(landmarks.patients)} patients that it is given."
            )
        return labels

    def _keep_for_report(self, found: Clustering, landmarks: Prepared, rows: Tensor) -> None:
        # Without landmarks, the tables go back to the order of the cohort.
        order = np.arange(len(rows)) if self.n_landmarks_ else rows.argsort().numpy()
        ids, trace, weights = landmarks.patients[order], found.silhouette_by_iteration, found.omic_weights
        self.similarity_ = self.embedding_ = None
        if found.similarity is not None:
            self.similarity_ = pd.DataFrame(_array(found.similarity).take(order, 0).take(order, 1), ids, ids)
        if found.embedding is not None:
            self.embedding_ = pd.DataFrame(_array(found.embedding)[order], ids)
        self.silhouette_by_iteration_ = None if trace is None else pd.Series(trace, name="silhouette")
        self.omic_weights_ = (
            None if weights is None else pd.Series(_array(weights).tolist(), list(landmarks.omics))
        )


def _silhouettes(labels: dict[int, Tensor], prepared: Prepared) -> pd.Series:
    space = Space.of(prepared)
    scores = {k: space.mean_silhouette(as_groups(values.tolist())) for k, values in labels.items()}
    return pd.Series(scores, name="silhouette").rename_axis("k")


def _subtype_numbers(labels: Tensor, k: int, patients: pd.Index) -> Tensor:
    """The subtype number, 1..K, of each label: the largest first, and among equals the one with the first id."""
    values = labels.cpu().numpy()
    first = np.full(k, len(values))
    np.minimum.at(first, values[patients.astype(str).argsort()], np.arange(len(values)))
    order = np.lexsort((first, -np.bincount(values, minlength=k)))
    return torch.tensor(order.argsort() + 1, device=labels.device)


def _array(values: Tensor) -> np.ndarray:
    return torch.as_tensor(values, device="cpu").detach().numpy()
