"""The figures in docs/classifier.md and docs/saved-models.md.

python scripts/classifier_accuracy.py labels|held_out|unusual|size, with the cohorts in $STRATIFY_SHARED.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cohorts import CLASSIFIED, LABELLED, known_k, labels_of, read
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold

import stratify
from stratify.data.cohort import Cohort
from stratify.evaluation.statistics.classification import calibration_bins, calibration_error
from stratify.methods.cross_fitting import cross_fit, screened


def out_of_fold(cohort: Cohort, labels: pd.Series, panel: int | None) -> tuple[float, float]:
    """The balanced accuracy and the calibration error in three folds."""
    cohort = screened(Cohort(cohort.select(labels.index).omics, labels.to_frame(), kinds=cohort.kinds))
    folds = pd.Series(0, labels.index)
    for fold, (_, rows) in enumerate(
        StratifiedKFold(3, shuffle=True, random_state=0).split(labels, labels), 1
    ):
        folds.iloc[rows] = fold
    model = stratify.SubtypeClassifier(panel=panel)
    calls = pd.concat(cross_fit(model, cohort, folds, type(model).predict_table).values()).loc[labels.index]
    bins = calibration_bins(calls["confidence"], calls["subtype"] == labels)
    return balanced_accuracy_score(labels, calls["subtype"]), calibration_error(bins)


def known_labels() -> pd.DataFrame:
    rows = {}
    for name in CLASSIFIED:
        labels = labels_of(cohort := read(name))
        labels = labels[labels.map(labels.value_counts()) >= 10]
        shuffled = labels.sample(frac=1, random_state=0).set_axis(labels.index)
        scores = [out_of_fold(cohort, *case) for case in [(labels, None), (labels, 50), (shuffled, None)]]
        rows[name] = [*np.ravel(scores), 1 / labels.nunique()]
    names = [f"{case} {score}" for case in ("all", "panel", "shuffled") for score in ("accuracy", "error")]
    return with_mean(pd.DataFrame.from_dict(rows, "index", columns=[*names, "chance"]))


def agreement(cohort: Cohort, method: Any, draws: int) -> float:
    """The share of a held-out fifth of the patients who get the subtype that the full fit gives them."""
    k, rng, shares = known_k(cohort), np.random.default_rng(0), []
    full = method(k).fit_predict(cohort)
    for _ in range(draws):
        new = cohort.patients[rng.permutation(len(cohort))[: len(cohort) // 5]]
        model = method(k).fit(cohort.select(cohort.patients.difference(new)))
        rows, columns = linear_sum_assignment(pd.crosstab(model.labels_, full), maximize=True)
        calls = model.predict(cohort.select(new)).map(dict(zip(rows + 1, columns + 1, strict=True)))
        shares.append((calls == full[calls.index]).mean())
    return float(np.mean(shares))


def held_out() -> pd.DataFrame:
    def row(name: str, draws: int) -> dict[str, float]:
        cohort = read(name)
        return {
            "auto": agreement(cohort, stratify.Stratifier, draws),
            "icluf": agreement(cohort, stratify.ICluF, draws),
        }

    table = with_mean(pd.DataFrame({name: row(name, 20) for name in LABELLED}).T)
    table.loc["amlsg"] = row("amlsg", 8)
    return table


def unusual() -> pd.DataFrame:
    """Models of 70% of each of the five largest cancer types, applied to the rest and to all other types."""
    types, rows = labels_of(pancan := read("pancan")), {}
    for name in types.value_counts().index[:5]:
        training = types[types == name].sample(frac=0.7, random_state=0).index
        model = stratify.ICluF(2).fit(pancan.select(training))
        flags = model.predict_table(pancan.select(types.index.drop(training)))["unusual"]
        rows[name] = flags.groupby(types == name).mean().rename({True: "own", False: "others"})
    return with_mean(pd.DataFrame(rows).T)


def size() -> pd.DataFrame:
    """The megabytes of saved models of BRCA."""
    cohort, rows = read("brca"), {}
    for model in (stratify.Stratifier(), stratify.Stratifier(5), stratify.SubtypeClassifier()):
        for n in (200, len(cohort)):
            with tempfile.TemporaryDirectory() as folder:
                model.fit(cohort.select(cohort.patients[:n])).save(folder)
                megabytes = sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e6
            rows[repr(model), n] = {"K": len(model.subtypes_), "MB": megabytes}
    return pd.DataFrame(rows).T


def with_mean(table: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([table, table.mean().to_frame("mean").T])


if __name__ == "__main__":
    studies = {"labels": known_labels, "held_out": held_out, "unusual": unusual, "size": size}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    print(studies[parser.parse_args().study]().round(3).to_string())
