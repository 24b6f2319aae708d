"""What every subtyping method shares: the values of K, numbering, large cohorts and new patients."""

from collections.abc import Collection, Sequence
from copy import copy
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from stratify.data.clinical.groups import as_groups
from stratify.data.limits import check_size
from stratify.data.prepare.prepared import Prepared
from stratify.devices import full_precision
from stratify.errors import InputError, whole_number
from stratify.functional.graphs import LANDMARKS
from stratify.functional.sampling import dealt_places, seeded_generator
from stratify.methods.centroids import Centroids
from stratify.methods.estimator import refuse_y
from stratify.methods.subtype_model import SubtypeModel, apply_predictor
from stratify.methods.subtyping.assignment import labels_of_all
from stratify.methods.subtyping.clustering import Clustering, ValuesOfK
from stratify.methods.subtyping.landmarks import landmark_rows
from stratify.methods.subtyping.names import Names, new_names
from stratify.methods.subtyping.profiles import MAX_K, distinct_patients, largest_auto_k
from stratify.methods.subtyping.space import Space
from stratify.nn.discriminant import CALIBRATION_FOLDS, Discriminant
from stratify.nn.discriminant import MIN_PATIENTS as MIN_TO_PREDICT
from stratify.nn.novelty import Novelty

MIN_PATIENTS = 6
_RARE_SHARE = 0.005
_BYTES_PER_PAIR = 48  # about a dozen float32 matrices for each omic are alive at once


class _Training(NamedTuple):
    """What the predictor is fitted from, when it is first needed. It is never saved."""

    found: Clustering
    landmarks: Prepared  # which later changes to the user's tables do not reach
    rows: Tensor  # of the landmarks in `prepared`
    prepared: Prepared
    labels: Tensor  # (n,) of all patients, as the method numbers them


class Subtyper(SubtypeModel):
    """The base of a subtyping method, which implements `cluster`. See docs/extending.md."""

    # A larger cohort is clustered on this many landmark patients, and the rest are assigned afterwards.
    max_landmarks: ClassVar[int] = LANDMARKS
    max_auto_k: ClassVar[int] = 10  # where the search for K ends
    patient_results = (*SubtypeModel.patient_results, "labels_by_k_", "similarity_", "embedding_")

    n_clusters: int | str = "auto"
    compare: Sequence[int] = ()

    n_clusters_: int
    labels_by_k_: pd.DataFrame
    k_scores_: pd.Series | None
    similarity_: pd.DataFrame | None
    embedding_: pd.DataFrame | None
    silhouette_by_iteration_: pd.Series | None
    omic_weights_: pd.Series | None
    n_landmarks_: int | None
    subtype_numbers_: Tensor  # (K,) the subtype, 1..K, of each of the predictor's labels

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

    def fit_predictor(self, prepared: Prepared, found: Clustering) -> nn.Module:
        """Hook: the module that calls new patients, given what `cluster` found in these. It runs once, when needed.

        The module maps a list of (m, p) omics and their (m, V) presence to (m, K) log-probabilities, up to a
        constant. By default it is the method's `assigner`, or else the classifier of `SubtypeClassifier`.
        """
        if found.assigner is not None:
            return found.assigner
        assert found.k is not None
        labels, predictor = found.labels[found.k], Discriminant()
        # By each subtype's first patient, so that the folds do not depend on how the method numbers them.
        first = (labels[:, None] == torch.arange(found.k, device=labels.device)).int().argmax(0)
        folds = dealt_places(first[labels], None, seeded_generator(0)).to(labels.device) % CALIBRATION_FOLDS
        omics = prepared.columns()
        embedding = (
            None if found.embedding is None else torch.as_tensor(found.embedding, device=labels.device)
        )
        held_out = predictor.fit_predict(omics, prepared.present, labels, found.k, folds, embedding)
        if found.confidence is None:
            found.confidence = held_out.gather(1, labels[:, None])[:, 0].exp()
        return predictor

    @cached_property
    @full_precision()
    def predictor_(self) -> nn.Module:  # type: ignore[override]
        with torch.no_grad():
            return self.fit_predictor(self._training.landmarks, self._training.found).eval()

    @cached_property
    @full_precision()
    def novelty_(self) -> Novelty:  # type: ignore[override]
        landmarks = self._training.landmarks
        return Novelty().fit(landmarks.columns(), landmarks.present).eval()

    @cached_property
    def confidence_(self) -> pd.Series:
        """The probability of each patient's subtype. The default predictor has not seen the patient for it."""
        predictor, (found, _, rows, prepared, labels) = self.predictor_, self._training
        confidence = torch.zeros_like(labels, dtype=torch.float64)
        if found.confidence is None or len(rows) < len(labels):
            scores = apply_predictor(predictor, prepared, self.n_clusters_)[1]
            confidence = scores.gather(1, labels[:, None])[:, 0].exp()
        if found.confidence is not None:
            own = torch.as_tensor(found.confidence, device=labels.device).double().clamp(0, 1)
            # The refinement of a large cohort may have moved a landmark to another subtype.
            confidence[rows] = torch.where(
                labels[rows] == found.labels[self.n_clusters_], own, confidence[rows]
            )
        return pd.Series(confidence.tolist(), prepared.patients, name="confidence")

    def cross_fit(self, data: Any) -> pd.DataFrame:
        """Hook, if `saw_survival_`: each patient's subtype, risk and fold, from a fit without that fold."""
        raise NotImplementedError(f"{type(self).__name__} saw survival, so it must implement cross_fit().")

    def fit_predict(self, data: Any, y: None = None) -> pd.Series:
        return self.fit(data, y).labels_

    def rename(self, names: Names) -> Self:
        """Give the fitted subtypes your own names, by a list in their order or a dict from their present ones.

        Nothing is fitted again. The subtypes keep their order, so labels and predictions become categorical.
        """
        check_is_fitted(self, "subtypes_")
        new = new_names(self.subtypes_, names)
        self.subtypes_ = pd.Index(new.values())
        if self.centroids_ is not None:
            self.centroids_ = copy(self.centroids_)
            self.centroids_.subtypes_ = [new[subtype] for subtype in self.centroids_.subtypes_]
        if hasattr(self, "labels_"):
            self.labels_ = self.in_order(self.labels_.map(new))
            self.labels_by_k_ = self.labels_by_k_.copy()
            self.labels_by_k_[self.n_clusters_] = self.labels_
        return self

    def in_order(self, subtypes: pd.Series) -> pd.Series:
        """Values of `subtypes_`, which sort as it does: numbers as they are, and names as categories."""
        if pd.api.types.is_integer_dtype(self.subtypes_):
            return subtypes
        return subtypes.astype(object).astype(pd.CategoricalDtype(self.subtypes_))

    def _calls(self, prepared: Prepared) -> pd.DataFrame:
        calls = super()._calls(prepared)
        return calls.assign(subtype=self.in_order(calls["subtype"]))

    @full_precision()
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
        labels = labels_of_all(found, landmarks, rows, prepared)
        return torch.stack([labels[k] for k in ks])

    def fit_prepared(self, prepared: Prepared, generator: torch.Generator) -> None:
        given, compared = self.checked_k(prepared)
        found, landmarks, rows = self._cluster_landmarks(prepared, given, compared, generator)
        labels = labels_of_all(found, landmarks, rows, prepared)
        assert found.k is not None
        found.labels = {k: values[rows] for k, values in labels.items()}  # as refined
        # The landmarks' copy of the data ends with the fit, unless a method's own predictor may want its views.
        landmarks = prepared.select_lazily(rows, landmarks)
        found.views = None if type(self).fit_predictor is Subtyper.fit_predictor else found.views
        self._training = _Training(found, landmarks, rows, prepared, labels[found.k])

        patients = prepared.patients
        numbers = {k: _subtype_numbers(labels[k], k, patients) for k in sorted(labels)}
        self.n_clusters_, self.k_scores_ = found.k, found.k_scores
        self.subtypes_, self.subtype_numbers_ = pd.Index(range(1, found.k + 1), dtype=int), numbers[found.k]
        self.labels_by_k_ = pd.DataFrame({k: numbers[k][labels[k]].cpu().numpy() for k in numbers}, patients)
        self.labels_ = self.labels_by_k_[found.k].rename("subtype")
        if self.labels_.nunique() < found.k:
            raise InputError(f"The data do not hold {found.k} distinct groups of patients. Use a smaller K.")
        self.n_landmarks_ = len(rows) if len(rows) < len(patients) else None
        self.centroids_ = Centroids().fit(prepared, self.labels_)
        self._keep_for_report(found, landmarks, rows)

        self.notes_ += found.notes
        if given is None and found.k_scores is not None and found.k == found.k_scores.index.max():
            self.notes_.append(
                f"K = {found.k} is at the upper edge of the search, so there may be more subtypes. Try a larger K."
            )
        if found.assigner is None and (sizes := self.labels_.value_counts()).min() < MIN_TO_PREDICT:
            self.notes_.append(
                f"No new patient will be given a subtype of fewer than {MIN_TO_PREDICT} patients, since a model of "
                f"it would hold their profiles: {', '.join(map(str, sorted(sizes.index[sizes < MIN_TO_PREDICT])))}."
            )
        if self.n_landmarks_:
            self.notes_.append(
                f"Large cohort: the subtypes were found on {len(rows):,} landmark patients, "
                f"and then refined on all {len(patients):,}."
            )
            if given and (smallest := self.labels_.value_counts().min()) < _RARE_SHARE * len(patients):
                self.notes_.append(
                    f"One of the {given} subtypes has only {smallest:,} patients. If those are outliers, such as a "
                    "failed batch, they have taken a subtype's place: remove them, or raise K by one."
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
        n, rows = len(prepared.patients), landmark_rows(prepared, self.max_landmarks, generator)
        pairs = len(prepared.omics) * len(rows) ** 2
        check_size(f"Comparing {len(rows):,} patients in each omic", pairs, bytes_per_value=_BYTES_PER_PAIR)
        landmarks = prepared if prepared.is_sorted_copy and len(rows) == n else prepared.select(rows)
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

    def _learn_novelty(self, prepared: Prepared) -> None:
        """It waits until it is needed."""

    def _apply(self, prepared: Prepared) -> tuple[Tensor, Tensor]:
        calls, scores = super()._apply(prepared)
        return self.subtype_numbers_[calls] - 1, scores[:, self.subtype_numbers_.argsort()]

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


def nameable(model: object) -> Subtyper:
    """The model, if `names` applies to it."""
    if not isinstance(model, Subtyper):
        raise InputError(
            "names is for subtypes that a method finds. A classifier's are those of its clinical column, and a "
            "risk model has none. Leave names out."
        )
    return model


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
