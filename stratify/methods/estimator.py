"""What every estimator shares: preparing a cohort, the device, the seed, its own description and saving."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, ClassVar, Self

import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from stratify.data.cohort import as_cohort
from stratify.data.leaks import refuse_outcome_columns, refuse_outcome_values
from stratify.data.prepare.features import MIN_OVERLAP
from stratify.data.prepare.prepared import Prepared
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.wording import count, examples
from stratify.devices import full_precision, resolve_device
from stratify.errors import InputError
from stratify.functional.sampling import seeded_generator
from stratify.methods.centroids import Centroids
from stratify.nn.novelty import Novelty
from stratify.persistence import folder
from stratify.storable import argument_attributes, constructor_parameters


class Estimator(BaseEstimator):
    """The base of `Subtyper` and `RiskModel`, which are the classes to build on.

    As in scikit-learn, `__init__` keeps each argument unchanged under its own name, and a fit's results are
    attributes that end in an underscore. Those two are what a saved model holds.
    """

    # How the report's methods paragraph names the method, and the full references that it cites.
    description: ClassVar[str] = ""
    citations: ClassVar[Sequence[str]] = ()

    # These apply to a subclass whose constructor does not take them.
    adjust: Sequence[str] = ()
    random_state: int | None = 0
    device: str = "auto"
    trainer: Mapping[str, Any] | None = (
        None  # arguments of Lightning's Trainer, whose `devices` give a rank its GPU
    )

    preprocessor_: Preprocessor
    notes_: list[str]  # what the user should know about the fit
    time_unit_: str | None
    novelty_: Novelty
    centroids_: Centroids | None = None  # of a model of subtypes

    def __init__(
        self, *, adjust: Sequence[str] = (), random_state: int | None = 0, device: str = "auto"
    ) -> None:
        self.adjust = adjust
        self.random_state = random_state
        self.device = device

    def fit(self, data: Any, y: None = None) -> Self:
        """Fit on a `Cohort`, a dict of tables with patients in rows, an AnnData or a MuData."""
        refuse_y(y)
        return self._fit_with(data, type(self).fit_prepared)

    @full_precision()
    def _fit_with(self, data: Any, fit_prepared: Callable[[Self, Prepared, torch.Generator], None]) -> Self:
        generator = seeded_generator(self.random_state)
        prepared = self.prepare_training(data)
        # Fitting a copy means that a failure leaves this estimator as it was.
        fitted = self._unfitted_copy()
        fitted.preprocessor_, fitted.notes_ = prepared.preprocessor, list(prepared.notes)
        fitted.time_unit_ = prepared.cohort.time_unit
        fitted._learn_novelty(prepared)
        fit_prepared(fitted, prepared, generator)
        fitted._end_training()
        # A pipeline keeps attributes of its own on the estimator while it fits.
        kept = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = kept | vars(fitted)
        return self

    @full_precision()
    def prepare_training(self, data: Any) -> Prepared:
        """Learn the preparation from these patients. `fit` takes the result, and does not prepare it again."""
        device, preprocessor = resolve_device(self.device, self.trainer), self.make_preprocessor()
        cohort = data.cohort if isinstance(data, Prepared) else as_cohort(data)
        refuse_outcome_values(cohort)
        if not isinstance(data, Prepared):
            data = preprocessor.fit_transform(cohort)
        refuse_outcome_columns(cohort.clinical, preprocessor.adjust, "adjust")
        return _checked(
            data, argument_attributes(data.preprocessor) == argument_attributes(preprocessor), device
        )

    @full_precision()
    def prepare(self, data: Any, *, drop_unusable: bool = False, **options: Any) -> Prepared:
        """New patients as the model sees them. Every prediction takes the result in place of a cohort.

        The options are `feature_map` and `standardize`. A patient without a usable omic is an error, or with
        `drop_unusable` is left out.
        """
        check_is_fitted(self, "preprocessor_")
        if is_new := not isinstance(data, Prepared):
            data = self.preprocessor_.transform(as_cohort(data), **options)
        elif options:
            raise InputError(f"These patients are already prepared. Give {', '.join(options)} to prepare().")
        data = data.keep_usable() if drop_unusable else data
        prepared = _checked(data, data.preprocessor is self.preprocessor_, self.novelty_.limits.device)
        # Empty columns are still filled as gaps, so that a patient's result is the same in any batch.
        at_hand = prepared.with_values()
        if is_new and not all(at_hand.measured[name].all() for name in prepared.tables):
            self.check_features(at_hand)
        if is_new and self.centroids_ is not None:
            self.centroids_.check_mix(prepared)
        return prepared

    def check_features(self, prepared: Prepared) -> None:
        """Hook, if a new table lacks features: refuse it where the rest will not do, or add to its notes."""
        if any(prepared.measured[name].float().mean() < MIN_OVERLAP for name in prepared.tables):
            raise prepared.too_few_features("This model needs half of each omic's features.")

    @full_precision()
    def unusual(self, prepared: Prepared) -> Tensor:
        """(m,) flags of the patients who are unlike those of the fit."""
        return self.novelty_(
            list(prepared.omics.values()), prepared.present, list(prepared.measured.values())
        )

    def save(self, path: str | PathLike[str], *, overwrite: bool = False, patients: bool = False) -> None:
        """Write the fitted model to a folder that `stratify.load` opens.

        A model of subtypes is saved without its training patients, unless `patients` asks for their results.
        """
        check_is_fitted(self, "preprocessor_")
        folder.save(self._for_saving(patients), path, overwrite=overwrite)

    def make_preprocessor(self) -> Preprocessor:
        """Hook: the preparation that the method needs, not yet fitted."""
        return Preprocessor(adjust=self.adjust)

    def fit_prepared(self, prepared: Prepared, generator: torch.Generator) -> None:
        """Hook: the whole fit. Extend it for work that is done once, and not in each refit of the evidence."""
        raise NotImplementedError

    def describe(self) -> str:
        """Hook: the method's name in a sentence, where that depends on its settings."""
        return self.description or type(self).__name__

    def tables(self) -> dict[str, pd.DataFrame]:
        """Hook: the fit's own tables by file name. The report shows each under its `attrs["caption"]`."""
        return {}

    def constructor_arguments(self) -> dict[str, Any]:
        """Hook: the arguments that a saved model is rebuilt from."""
        return argument_attributes(self)

    def _learn_novelty(self, prepared: Prepared) -> None:
        self.novelty_ = Novelty().fit(list(prepared.omics.values()), prepared.present)

    def _for_saving(self, patients: bool) -> Self:
        return self

    def _unfitted_copy(self) -> Self:
        try:
            return type(self)(**self.get_params(deep=False))
        except (AttributeError, TypeError) as error:
            raise InputError(
                f"{type(self).__name__} cannot be built again from its arguments ({error}). Keep each argument "
                "under its own name, and name every one that __init__ itself passes to its base."
            ) from error

    def _end_training(self) -> None:
        """Put the fit's modules in evaluation mode, so that dropout leaves predictions alone."""
        for name, value in vars(self).items():
            if isinstance(value, nn.Module) and name not in constructor_parameters(type(self)):
                value.eval()

    @classmethod
    def _get_param_names(cls) -> list[str]:
        # scikit-learn would overlook the parameters that a subclass passes to its base as **kwargs.
        return sorted(constructor_parameters(cls))


def refuse_y(y: object) -> None:
    if y is not None:
        raise InputError(
            "y would be ignored. Put the outcome in the cohort's clinical table, as the columns time and "
            "event or as label, and leave y out."
        )


def _checked(prepared: Prepared, is_ours: bool, device: torch.device) -> Prepared:
    if not is_ours or list(prepared.omics) != list(prepared.preprocessor.recipes_):
        raise InputError("These patients were prepared for another model. Give the cohort itself.")
    lacking = prepared.patients[~prepared.present.any(1).cpu().numpy()]
    if len(lacking):
        raise InputError(
            f"{', '.join(prepared.omics)}: every omic is absent or over half missing for "
            f"{count(len(lacking), 'patient')} ({examples(lacking)}). Remove them from the tables."
        )
    return prepared.to(device)
