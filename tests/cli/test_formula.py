"""A reader's arithmetic, from the files of a run and the raw values alone, against `predict`."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stratify
from stratify.data.synthetic import make_cohort

pytestmark = pytest.mark.usefixtures("no_figures")

STAGES = {"Stage I": 1, "Stage II": 2, "Stage III": 3, "Stage IV": 4}
TIMES = [0.5, 365, 1500, 9000]


def raw_cohorts():
    """Counts, unlogged and logged values and mutations, with gaps, wild values and lacking omics."""
    made, rng = make_cohort(160, n_features=(60, 30, 20), missing=0.3), np.random.default_rng(0)
    omics = {name: table.astype(float) for name, table in made.omics.items()}
    omics["mirna"] = 2 ** omics["mirna"] / 7
    omics["protein level"] = np.log(omics.pop("methylation")).add_prefix('"p" ')
    calls = rng.random((160, 6)) < 0.1 + 0.3 * made.clinical[["event"]].to_numpy()
    omics["mutations"] = pd.DataFrame(calls, made.patients, list("ABCDEF"), float)
    omics["protein level"].iloc[-3:, :5] = [[400], [-300], [90]]
    omics = {name: table.mask(rng.random(table.shape) < 0.02) for name, table in omics.items()}
    clinical = made.clinical.assign(site=["north", "south"] * 80, purity=rng.random(160))
    for column in ("age", "sex", "stage"):
        clinical[column] = clinical[column].mask(rng.random(160) < 0.1)
    clinical.loc[made.patients[-1], "sex"] = "other"
    cohort = stratify.Cohort(omics, clinical)
    return cohort.select(cohort.patients[:120]), cohort.select(cohort.patients[120:])


def read(name):
    path = Path(f"out/tables/{name}.tsv")
    return pd.read_csv(path, sep="\t") if path.exists() else pd.DataFrame(columns=["omic"])


def total(omic, values):
    shares = read("formula_library").query("omic == @omic").set_index("feature")["share"]
    return values[shares.index].sum(axis=1) / (1 - values[shares.index].isna().astype(float) @ shares)


def from_tables(omics, clinical):
    """Every patient's log risk."""
    has = pd.DataFrame(
        {name: clinical.index.isin(table.index) for name, table in omics.items()}, clinical.index
    )
    lacking = has.apply(lambda row: ", ".join(has.columns[~row]), axis=1)
    weights = read("formula_stand_ins")
    weights = (
        weights.set_index("lacking").reindex(lacking).set_axis(has.index).fillna(0)
        if len(weights)
        else 0 * has
    )
    terms = []
    for omic, transform, multiplier in read("formula_omics").itertuples(index=False):
        rows = read("formula_features").query("omic == @omic").set_index("feature")
        x = omics[omic][rows.index]
        if "total" in transform:
            x = x.div(total(omic, omics[omic]), axis=0)
        if "log2" in transform:
            x = np.log2(x.clip(lower=0) * multiplier + 1)
        x = x.clip(rows["lower"], rows["upper"], axis=1).fillna(rows["missing"]) - rows["centre"]
        terms.append(x @ rows["coefficient"] + weights[omic] * (x @ rows["stand_in"]))
    for row in read("formula_covariates").itertuples():
        x = clinical[row.column]
        if row.coding == "level":
            x = (x == row.level).astype(float).where(x.isin(json.loads(row.levels)))
        x = (x.map(STAGES) if row.coding == "rank" else x).fillna(row.missing) - row.centre
        if pd.notna(row.omic):
            terms.append(has[row.omic] * x * (row.coefficient + weights[row.omic] * row.stand_in))
        else:
            terms += [row.coefficient * x, row.bend * (abs(x) - row.bend_centre)]
    return pd.concat(terms, axis=1).sum(axis=1)


def from_text(omics, clinical):
    """The log risks of patients who have every value, by evaluating the printed sum."""
    printed = re.search(r"log_risk = (\(.*?\n\))", Path("out/formula.txt").read_text(), re.DOTALL)[1]
    functions = {"log2": np.log2, "max": np.maximum, "clip": np.clip, "rank": lambda x: x.map(STAGES)}
    reads = total("mrna", omics["mrna"]) if "total(" in printed else None
    totals = {"total": lambda table: reads}
    return eval(printed, functions | totals | omics | {"omics": omics, "clinical": clinical})


@pytest.mark.parametrize(
    "options",
    [
        ["method.covariates=[age,sex,stage]", "data.adjust=[purity,site]", "data.top.mrna=40"],
        ["method.covariates=[age]", "method.strata=site", "method.panel=12", "method.priors=[prior]"],
    ],
)
def test_the_written_formula_gives_each_patient_s_risk_and_survival(cli, options):
    train, new = raw_cohorts()
    if "method.priors=[prior]" in options:
        other = make_cohort(60, n_features=(60,), seed=1)
        stratify.CoxRisk().fit(other).save("prior")
    cli(
        "method=cox", f"data.path={cli.write_cohort(train, 'train')}", "evidence.folds=2", "out=out", *options
    )
    model = stratify.load("out/model")
    omics = {name: new.omics[name].astype(float) for name in model.preprocessor_.features}
    assert {"counts", "linear", "binary"} < set(model.preprocessor_.summary()["kind"])

    risk = np.exp(from_tables(omics, new.clinical))[new.patients]
    np.testing.assert_allclose(risk, model.predict(new), rtol=1e-6)
    survival = model.predict_survival(new, TIMES)
    for patient, site in new.clinical["site"].items():
        steps = read("baseline_survival")
        steps = (steps[steps["stratum"] == site] if "stratum" in steps else steps).set_index("time")[
            "survival"
        ]
        baseline = [steps.loc[:time].iloc[-1] if time <= steps.index[-1] else np.nan for time in TIMES]
        np.testing.assert_allclose(np.power(baseline, risk[patient]), survival.loc[patient], atol=1e-6)

    whole = new.patients[new.presence.all(axis=1) & new.clinical["sex"].isin(["male", "female"])]
    omics = {name: table.loc[whole].fillna(table.median().round()) for name, table in omics.items()}
    clinical = new.clinical.loc[whole].fillna({"age": 70, "stage": "Stage III"})
    expected = model.predict(stratify.Cohort(omics, clinical))
    np.testing.assert_allclose(np.exp(from_text(omics, clinical))[whole], expected[whole], rtol=1e-6)


def test_the_formula_of_joined_cohorts_asks_for_z_scores():
    one, other = (make_cohort(40, n_features=(20,), seed=seed) for seed in (0, 1))
    texts = [
        stratify.CoxRisk().fit(each).formula().text()
        for each in (stratify.concat({"a": one, "b": other}), one)
    ]
    assert ["mrna were z-scores" in text for text in texts] == [True, False]
