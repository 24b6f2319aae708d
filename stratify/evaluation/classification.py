"""Judge a classifier on patients that it has not seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch
from sklearn.base import clone

from stratify.data.cohort import Cohort, as_cohort
from stratify.data.datasets import BRCA_CAVEAT
from stratify.data.prepare.prepared import Prepared
from stratify.data.replicates import replicate_groups
from stratify.devices import full_precision
from stratify.errors import InputError, whole_number
from stratify.evaluation.analyses.classification.accuracy import Accuracy
from stratify.evaluation.analyses.classification.calibration import Calibration
from stratify.evaluation.analyses.classification.overview import Overview
from stratify.evaluation.analyses.classification.panel_sizes import ALL, PanelSizes
from stratify.evaluation.analyses.classification.study import Calls, ClassifierStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.evidence import Evidence
from stratify.evaluation.options import EvidenceOptions
from stratify.functional.sampling import dealt_places, seeded_generator
from stratify.methods.classifier import SubtypeClassifier
from stratify.methods.cross_fitting import cross_fit, screened

PANEL_SIZES = (5, 10, 20, 50, 100, 200)

# They run in this order, and the report follows it.
ANALYSES: Sequence[type[Analysis[ClassifierStudy]]] = (Overview, Accuracy, Calibration, PanelSizes)


@dataclass(kw_only=True)
class ClassifierEvidence(Evidence):
    """What `evaluate_classifier` returns. A labelled patient's call is out of fold, any other's the model's."""

    model: SubtypeClassifier
    patients: pd.DataFrame  # subtype, confidence, label and fold
    probabilities: pd.DataFrame

    def tables(self) -> dict[str, pd.DataFrame]:
        return super().tables() | {"probabilities": self.probabilities.rename_axis("patient")}


@full_precision()
def evaluate_classifier(
    model: SubtypeClassifier,
    cohort: Any,
    *,
    n_folds: int = 5,
    options: EvidenceOptions | None = None,
    analyses: Sequence[type[Analysis[ClassifierStudy]]] = (),
    progress: Callable[[str], None] | None = None,
) -> ClassifierEvidence:
    """Cross-validate: each patient is called by a copy of `model` fitted, preparation included, on other folds.

    `model` is either fitted on this cohort, or not fitted. The cohort may be one that it has prepared. Of
    `options`, the seed counts. `analyses` run after those of `ANALYSES`.
    """
    options, is_fitted = options or EvidenceOptions(), hasattr(model, "predictor_")
    prepared = cohort if isinstance(cohort, Prepared) else model.prepare_training(screened(as_cohort(cohort)))
    # These are the training patients, even if they were prepared as new ones.
    prepared = replace(prepared, cohort=screened(prepared.cohort), applied={})
    cohort, model = prepared.cohort, model if is_fitted else clone(model).fit(prepared)
    known = model.labels_in(prepared)
    folds = class_folds(cohort, known, n_folds, options.seed)
    n_features = sum(map(len, prepared.features.values()))
    sizes = sorted({model.panel, *(n for n in PANEL_SIZES if n < n_features)}) if model.panel else []

    def predict(fitted: SubtypeClassifier, held_out: Cohort) -> tuple[pd.DataFrame, pd.DataFrame]:
        new = fitted.prepare(held_out)
        probabilities, calls = fitted.predict_proba(new), pd.DataFrame(index=new.patients)
        if sizes:
            training = fitted.prepare(cohort.select(known.index.drop(new.patients)))
            for size in (*sizes, ALL):
                other = (
                    fitted
                    if size == model.panel
                    else fitted.resized(training, None if size == ALL else int(size))
                )
                calls[size] = other.predict(new)
        return probabilities, calls

    parts = cross_fit(model, cohort, folds, predict, progress).values()
    probabilities, by_size = (pd.concat(tables).loc[known.index] for tables in zip(*parts, strict=True))
    probabilities = probabilities.reindex(columns=model.subtypes_).fillna(0)
    notes = list(dict.fromkeys([*cohort.notes, *model.notes_]))
    study = ClassifierStudy(
        model=model,
        prepared=prepared,
        calls=Calls(known, probabilities, folds.nunique()),
        calls_by_size=by_size,
        options=options,
        notes=[note for note in notes if note != BRCA_CAVEAT],
    )
    if len(others := prepared.patients.drop(known.index)):
        probabilities = pd.concat([probabilities, model.predict_proba(cohort.select(others))])
    probabilities = probabilities.loc[prepared.patients]
    columns = {"subtype": probabilities.idxmax(axis=1), "confidence": probabilities.max(axis=1)}
    return ClassifierEvidence(
        results=study.run([*ANALYSES, *analyses], progress),
        preprocessing=model.preprocessor_.summary(),
        method_tables=model.tables(),
        notes=study.notes,
        caveats=[BRCA_CAVEAT] if BRCA_CAVEAT in notes else [],
        cohort=cohort,
        model=model,
        patients=pd.DataFrame(columns).assign(label=model.known_labels(cohort), fold=folds.astype("Int64")),
        probabilities=probabilities,
    )


def class_folds(cohort: Cohort, labels: pd.Series, n_folds: int, seed: int) -> pd.Series:
    """A fold from 1 for each labelled patient. Classes are spread evenly, and replicates stay together."""
    n_folds = whole_number("The number of folds", n_folds, 2)
    # Dealing the patients in the order of their ids makes the folds independent of the order of the rows.
    ordered = labels.iloc[labels.index.astype(str).argsort()]
    groups = replicate_groups(cohort).loc[ordered.index]
    if groups.nunique() < n_folds:
        raise InputError(
            f"{groups.nunique()} labelled patients are too few for {n_folds} folds. Use fewer folds."
        )
    strata = torch.from_numpy(pd.factorize(ordered)[0])
    places = dealt_places(strata, torch.from_numpy(groups.to_numpy()), seeded_generator(seed))
    return pd.Series(places.numpy() % n_folds + 1, ordered.index).loc[labels.index]
