"""What subtyping methods and the classifier share: calling new patients, and saving without the old ones."""

import hashlib
from collections.abc import Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from stratify.data.prepare.prepared import Prepared
from stratify.devices import full_precision
from stratify.errors import InputError
from stratify.methods.estimator import Estimator
from stratify.nn.discriminant import Discriminant
from stratify.nn.stage import accepts
from stratify.nn.vote import NeighbourVote

MIN_ACCURACY_KEPT = 0.5  # of the way from chance to the accuracy with all features
# Of a feature measured on two platforms. Once its spread is matched, only this share of a contrast is left.
PLATFORM_CORRELATION = 0.7
_BLOCK_PATIENTS = 512


class SubtypeModel(Estimator):
    """The base of `Subtyper` and `SubtypeClassifier`."""

    # The results that only `save(patients=True)` keeps, besides any that is seen to go by patient.
    patient_results: ClassVar[tuple[str, ...]] = ("labels_", "confidence_")

    subtypes_: pd.Index  # (K,) what the subtypes are called in every result
    predictor_: nn.Module
    labels_: pd.Series
    confidence_: pd.Series
    cohort_digest_: str | None = None  # one hash of all the ids together, in a model saved without them
    # A subtyping method that reads follow-up or other clinical columns says so here, and implements `cross_fit`.
    saw_survival_: bool = False
    trained_on_: Sequence[str] = ()
    learned_column_: str | None = None  # the one of those whose classes the subtypes are
    pretrained_on_: Sequence[str] = ()  # columns, or "survival", that were learned from earlier cohorts

    def metrics(self) -> dict[str, Any]:
        """Hook: the fit's own entries of metrics.json."""
        return {}

    def predict(self, data: Any, **options: Any) -> pd.Series:
        """Each patient's subtype. The options, here and below, are those of `prepare`."""
        return self._calls(self.prepare(data, **options))["subtype"]

    def predict_table(self, data: Any, **options: Any) -> pd.DataFrame:
        """Each patient's subtype, its probability, and whether the patient is unlike those of the fit."""
        prepared = self.prepare(data, **options)
        return self._calls(prepared).assign(unusual=self.unusual(prepared).cpu().numpy())

    def predict_proba(self, data: Any, **options: Any) -> pd.DataFrame:
        """The probability of each subtype, in a column each."""
        prepared = self.prepare(data, **options)
        return pd.DataFrame(self._apply(prepared)[1].exp().cpu().numpy(), prepared.patients, self.subtypes_)

    def transform(self, data: Any, **options: Any) -> pd.DataFrame:
        """Coordinates that separate the subtypes: each one's log-probability less their mean."""
        prepared = self.prepare(data, **options)
        scores = self._apply(prepared)[1]
        scores = scores.masked_fill(scores.isinf(), torch.nan)
        scores = (scores - scores.nanmean(1, keepdim=True)).nan_to_num(0)
        return pd.DataFrame(scores.cpu().numpy(), prepared.patients, self.subtypes_).add_prefix("score_")

    def predict_heads(self, data: Any, **options: Any) -> pd.DataFrame:
        """Hook: what else the model predicts, such as `predicted_COLUMN` for each column in `trained_on_`."""
        return pd.DataFrame(index=self.prepare(data, **options).patients)

    def was_fitted_on(self, patients: pd.Index) -> np.ndarray | None:
        """(m,) whether each id was in the fit. A model without its patients knows only their whole cohort."""
        if hasattr(self, "labels_"):
            return patients.isin(self.labels_.index)
        return among_cohort(patients, self.cohort_digest_)

    def has_learned(self, patients: pd.Index, *, survival: bool) -> np.ndarray | None:
        """(m,) whether it was trained on each patient's survival, or else clinical columns; None if unknown."""
        is_trained = self.saw_survival_ if survival else self.trained_on_
        return self.was_fitted_on(patients) if is_trained else np.zeros(len(patients), dtype=bool)

    def check_features(self, prepared: Prepared) -> None:
        """What counts is how well the features at hand tell the subtypes apart."""
        if not isinstance(predictor := self.predictor_, Discriminant):
            super().check_features(prepared)
            return
        measured = list(prepared.measured.values())
        given = torch.cat([marks.any().expand_as(marks) for marks in measured])
        if not (predictor.used & given & ~torch.cat(measured)).any():
            return
        found, whole = predictor.expected_accuracy(measured), float(predictor.accuracies[-1])
        chance = 1 / int(predictor.learned.sum())
        finding = (
            f"The features at hand would classify the training cohort with a balanced accuracy of about "
            f"{found:.0%}, against {whole:.0%} with all features and {chance:.0%} by chance"
        )
        if found - chance < MIN_ACCURACY_KEPT * (whole - chance):
            raise prepared.too_few_features(f"{finding}, which is too poor.")
        prepared.notes.append(f"{finding}.")

    def _calls(self, prepared: Prepared) -> pd.DataFrame:
        calls, scores = self._apply(prepared)
        confidence = scores.gather(1, calls[:, None])[:, 0].exp()
        columns = {"subtype": self.subtypes_[calls.cpu().numpy()], "confidence": confidence.cpu().numpy()}
        return pd.DataFrame(columns, prepared.patients)

    def _apply(self, prepared: Prepared) -> tuple[Tensor, Tensor]:
        """The (m,) positions in `subtypes_` of the calls, and (m, K) log-probabilities in that order."""
        return apply_predictor(self.predictor_, prepared, len(self.subtypes_))

    def _for_saving(self, patients: bool) -> Self:
        # Asking for a result makes it, where that has waited until it was needed.
        predictor, _ = self.predictor_, self.novelty_
        if patients:
            getattr(self, "confidence_", None)
            return self
        if isinstance(predictor, NeighbourVote):
            raise InputError(
                "This model predicts from its training patients' profiles, as those of format 1 do, and "
                "cannot be saved without them. Fit it again, or save it with patients=True."
            )
        ids, saved = getattr(self, "labels_", pd.Series()).index, copy(self)
        needed = {"subtypes_", *self.get_params(deep=False)}  # a class may be named like a patient
        # An array is known only by its length, which says nothing if the features or subtypes are as many.
        widths = [len(names) for names in self.preprocessor_.features.values()]
        lengths = {len(ids), getattr(self, "n_landmarks_", None)} - {
            0,
            len(self.subtypes_),
            sum(widths),
            *widths,
        }
        for name, value in vars(self).items():
            if name in self.patient_results or (name not in needed and _is_by_patient(value, ids, lengths)):
                delattr(saved, name)
        saved.cohort_digest_ = cohort_digest(ids) if len(ids) else self.cohort_digest_
        saved.notes_ = []  # they may name patients
        return saved

    if not TYPE_CHECKING:  # which would take every name for an attribute

        def __getattr__(self, name: str) -> Any:
            if name in self.patient_results and "preprocessor_" in vars(self) and "labels_" not in vars(self):
                raise AttributeError(
                    f"This model has no {name}: it was saved without its training patients. Use predict, or save "
                    "the model with patients=True."
                )
            return object.__getattribute__(self, name)


def _is_by_patient(value: object, ids: pd.Index, lengths: set[int | None]) -> bool:
    """Whether a result lists patients by their ids, or is an array with an entry for each."""
    if isinstance(value, pd.Series | pd.DataFrame):
        return any(_is_by_patient(axis, ids, lengths) for axis in value.axes)
    if isinstance(value, Tensor | np.ndarray) and (value.ndim != 1 or len(value) in lengths):
        return value.ndim > 0 and len(value) in lengths
    if isinstance(value, pd.Index) and pd.api.types.is_numeric_dtype(value):
        # A few numbers are more likely values of K than ids.
        return len(value) in lengths or (2 * len(value) > len(ids) and bool(value.isin(ids).all()))
    if isinstance(value, pd.Index | np.ndarray | list | tuple | set | dict):
        return len(value) > 0 and all(isinstance(item, str) and item in ids for item in value)
    return False


def among_cohort(patients: pd.Index, digest: str | None) -> np.ndarray | None:
    """All true if these are the very patients of `cohort_digest`. Of any others it tells nothing."""
    return np.ones(len(patients), dtype=bool) if cohort_digest(patients) == digest else None


def cohort_digest(patients: pd.Index) -> str:
    return hashlib.sha256("\n".join(sorted(patients.astype(str))).encode()).hexdigest()


@full_precision()
@torch.no_grad()
def apply_predictor(predictor: nn.Module, prepared: Prepared, k: int) -> tuple[Tensor, Tensor]:
    """The (m,) calls and (m, K) log-probabilities of a module that gives scores, or labels and confidence."""
    moved = [prepared.standardize and kind != "binary" for kind in prepared.kinds.values()]
    offered = {
        "measured": list(prepared.measured.values()),
        "attenuation": [PLATFORM_CORRELATION if flag else 1.0 for flag in moved],
    }
    extra = {name: value for name, value in offered.items() if accepts(predictor, name)}
    parts = (values.split(_BLOCK_PATIENTS) for values in (prepared.present, *prepared.omics.values()))
    results = [predictor(omics, present, **extra) for present, *omics in zip(*parts, strict=True)]
    if isinstance(results[0], Tensor):
        scores = torch.cat(results).double().log_softmax(-1)
        if scores.shape != (len(prepared.patients), k) or scores.isnan().any():
            raise InputError(
                f"{type(predictor).__name__} must give each patient {k} scores, none of them NaN."
            )
        return scores.argmax(1), scores
    calls, confidence = (torch.cat(part) for part in zip(*results, strict=True))
    confidence = confidence.double().clamp(0, 1)[:, None]
    return calls, ((1 - confidence) / (k - 1)).repeat(1, k).scatter_(1, calls[:, None], confidence).log()
