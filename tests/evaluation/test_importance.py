"""Features are ranked by the variance that the subtypes explain, and omics by what is lost without them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score

from stratify import Cohort
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.evaluation.analyses.subtyping.importance import Importance
from stratify.evaluation.subtypes import EvidenceOptions, make_study
from stratify.evaluation.summary import align_labels

LABELS = np.arange(240) % 3


def omic(seed, width, shift=0.0):
    return pd.DataFrame(
        np.random.default_rng(seed).normal(size=(240, width)) + shift * np.eye(3, width)[LABELS]
    )


def importance(labels=LABELS, **omics):
    cohort = Cohort(omics)
    labels = align_labels(cohort, dict(enumerate(labels)))
    return Importance.run(
        make_study(cohort, labels, None, Preprocessor().fit_transform(cohort), EvidenceOptions())
    )


def test_a_narrow_omic_that_carries_the_subtypes_beats_a_wide_one_that_does_not():
    narrow = omic(1, 8, 2)
    result = importance(wide=omic(0, 2000), narrow=narrow)
    expected = cross_val_score(LinearDiscriminantAnalysis(), narrow, LABELS).mean()
    assert result.omics.loc["narrow", "alone"] == pytest.approx(expected, abs=0.03)
    assert result.omics.loc["narrow", "lost"] > 0.4 and result.omics.loc["wide", "lost"] < 0.02
    assert result.answer()[0].endswith(
        f"but {result.omics.loc['narrow', 'without']:.0%} if narrow is left out."
    )
    assert set(result.features.head(3)["omic"]) == {"narrow"}


def test_omics_that_repeat_each_other_are_not_needed_and_random_labels_credit_none():
    omics = {"a": omic(0, 8, 6), "b": omic(1, 8, 6)}
    assert importance(**omics).answer()[0].startswith("No one omic is clearly needed")
    assert importance(np.arange(240) // 80, **omics).answer() == []


def test_importance_is_the_adjusted_r_squared_among_the_patients_who_have_the_omic():
    values = omic(0, 5, 1).iloc[60:]
    table = importance(a=values, b=omic(1, 5)).features.query("omic == 'a'").set_index("feature")
    f = stats.f_oneway(*(values[0][LABELS[60:] == label] for label in range(3))).statistic
    assert table.loc["0", "importance"] == pytest.approx(1 - 179 / (177 + 2 * f), rel=1e-4)
