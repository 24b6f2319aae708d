import numpy as np
import pandas as pd
import pytest

import stratify
from stratify.data.cohort import Cohort
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.synthetic import make_cohort


def table(values):
    return pd.DataFrame(values, [f"P{i}" for i in range(len(values))]).add_prefix("f")


def prepare(frame, **options):
    return Preprocessor(**options).fit_transform(Cohort({"omic": frame}))


ORDINARY = {
    "z-scores": lambda rng, shape: rng.normal(size=shape),
    "logs": lambda rng, shape: rng.normal(8, 1, shape),
    "betas": lambda rng, shape: rng.beta(0.5, 3, shape),
    "calls": lambda rng, shape: (rng.random(shape) < 0.2).astype(float),
}


@pytest.mark.parametrize("wild", [999, -999, 1e6])
@pytest.mark.parametrize("kind", ORDINARY)
@pytest.mark.parametrize("n", [20, 300])
def test_one_wild_value_changes_only_its_own_cell(n, kind, wild):
    clean = table(ORDINARY[kind](np.random.default_rng(0), (n, 40)))
    spoilt = clean.copy()
    spoilt.iloc[3, 5] = wild
    expected, found = prepare(clean), prepare(spoilt)
    assert not expected.notes and "capped: 1 in" in found.notes[0]
    assert found.kinds == expected.kinds
    changed = (found.omics["omic"] - expected.omics["omic"]).abs()
    assert changed.nonzero().tolist() == [[3, 5]] and changed.max() < 20
    assert spoilt.iloc[3, 5] == wild


def test_caps_agree_with_numpy_and_hold_for_new_patients():
    values = np.random.default_rng(1).standard_t(2, (201, 30))
    low, high = np.quantile(values, [0.02, 0.98], axis=0)
    margin = 2 * np.maximum(high - low, np.quantile(high - low, 0.75))
    prepared = prepare(table(values))
    assert np.allclose(prepared.omics["omic"], values.clip(low - margin, high + margin), atol=1e-4)
    values[0, 7] = 200
    new = prepared.preprocessor.transform(Cohort({"omic": table(values[:1])}))
    assert new.omics["omic"][0, 7].item() == pytest.approx(high[7] + margin[7], rel=1e-4)
    assert any("capped" in note for note in new.notes)


def test_rare_copy_number_calls_are_kept():
    rng = np.random.default_rng(2)
    calls = rng.choice([-2, -1, 0, 1, 2], (300, 50), p=[0.002, 0.01, 0.976, 0.01, 0.002]).astype(float)
    assert np.array_equal(prepare(table(calls)).omics["omic"], calls)


def test_a_wild_value_decides_neither_subtypes_nor_risk():
    clean = make_cohort(120, 3)
    name = next(iter(clean.omics))
    risks = stratify.CoxRisk().fit(clean).predict(clean)
    spoilt = {omic: frame.copy() for omic, frame in clean.omics.items()}
    safest = risks.idxmin()
    for wild in (3000.5, -3000.5):
        spoilt[name].loc[safest, spoilt[name].columns[0]] = wild
        cohort = Cohort(spoilt, clean.clinical)
        assert stratify.Stratifier(3).fit_predict(cohort).equals(stratify.Stratifier(3).fit_predict(clean))
        assert stratify.CoxRisk().fit(cohort).predict(cohort).rank(pct=True)[safest] < 0.5


@pytest.mark.parametrize(
    "model",
    [
        stratify.SNF(),
        stratify.NEMO(),
        stratify.ConcatenatedKMeans(),
        stratify.ConsensusClustering(),
        stratify.ICluF(setting="original"),
        stratify.SCFA(setting="original"),
        stratify.SCFARisk(setting="original"),
    ],
)
def test_published_programs_see_the_values_as_given(model):
    frame = table(np.random.default_rng(3).normal(size=(30, 20)))
    frame.iloc[0, 0] = 80
    assert model.prepare_training(Cohort({"omic": frame})).omics["omic"].max() == 80
