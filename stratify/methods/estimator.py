"""What every estimator shares: preparing a cohort, the device, the seed and saving."""

from collections.abc import Sequence
from numbers import Integral, Real
from os import PathLike
from typing import Any, Self

import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from stratify.data.cohort import Cohort, as_cohort
from stratify.data.prepare.prepared import Prepared
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.wording import count, examples
from stratify.devices import resolve_device
from stratify.errors import InputError
from stratify.nn.novelty import Novelty
from stratify.persistence import folder as persistence


class Estimator(BaseEstimator):
    """A subclass takes `random_state`, `device` and `adjust`, and implements `_fit`."""

    random_state: int | None
    device: str
    adjust: Sequence[str]

    preprocessor_: Preprocessor
    notes_: list[str]
    time_unit_: str | None
    novelty_: Novelty

    def fit(self, data: Any, y: None = None) -> Self:
        """Fit on a `Cohort`, a dict of tables with patients in rows, an AnnData or a MuData."""
        generator = seeded_generator(self.random_state)
        device = resolve_device(self.device)
        cohort = as_cohort(data)
        # Fitting a copy means that a failure leaves this estimator as it was.
        fitted = type(self)(**self.get_params(deep=False))
        fitted.preprocessor_ = self._preprocessor()
        prepared = fitted.preprocessor_.fit_transform(cohort).to(device)
        _require_an_omic(prepared)
        fitted.notes_ = list(prepared.notes)
        fitted.time_unit_ = cohort.time_unit
        fitted.novelty_ = Novelty(list(prepared.omics.values()), prepared.present)
        fitted._fit(prepared, cohort, generator)
        # A pipeline keeps attributes of its own on the estimator while it fits.
        kept = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = kept | vars(fitted)
        return self

    def prepare(self, data: Any, **options: Any) -> Prepared:
        """Patients as the model sees them. The options are `feature_map` and `standardize`."""
        check_is_fitted(self, "preprocessor_")
        prepared = self.preprocessor_.transform(as_cohort(data), **options)
        _require_an_omic(prepared)
        return prepared.to(self.novelty_.limits.device)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the fitted model to a folder that `stratify.load` opens."""
        check_is_fitted(self, "preprocessor_")
        persistence.save(self, path, overwrite=overwrite)

    def _fit(self, prepared: Prepared, cohort: Cohort, generator: torch.Generator) -> None:
        """Set the fitted attributes, and add to `notes_` what the user should know."""
        raise NotImplementedError

    def _preprocessor(self) -> Preprocessor:
        return Preprocessor(adjust=self.adjust)

    def _unusual(self, prepared: Prepared) -> Tensor:
        """(m,) flags of the patients who are unlike those of the fit."""
        return self.novelty_(list(prepared.omics.values()), prepared.present)


def seeded_generator(seed: int | None) -> torch.Generator:
    """A generator of its own; without a seed it differs from call to call."""
    generator = torch.Generator()
    if seed is None:
        generator.seed()
        return generator
    return generator.manual_seed(whole_number("random_state (seed)", seed, 0) % 2**63)


def whole_number(name: str, value: Any, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def positive_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < float("inf"):
        raise InputError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)


def _require_an_omic(prepared: Prepared) -> None:
    lacking = prepared.patients[~prepared.present.any(1).cpu().numpy()]
    if len(lacking):
        raise InputError(
            f"{', '.join(prepared.omics)}: every omic is absent or over half missing for "
            f"{count(len(lacking), 'patient')} ({examples(lacking)}). Remove them from the tables."
        )
