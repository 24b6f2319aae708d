"""Borrowing from other cohorts: what priors add, and whom they must not have seen."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_series_equal
from sklearn.base import clone

import stratify
from stratify.data import oncolnc
from stratify.data.genes import TABLE, entrez_ids
from stratify.data.io.cache import sha256
from stratify.errors import InputError

GENES = pd.read_csv(TABLE, sep="\t", skiprows=1, nrows=120).iloc[:, 1].tolist()
ENTREZ = entrez_ids(GENES).astype(str).tolist()
EFFECTS = np.repeat([1.0, -1.0, 0.0], [15, 15, 90]) / 30**0.5
FORMAT_1 = Path(__file__).parents[1] / "saved_models" / "version_1"


def make(n, seed, *, signal=1.0, ids="P{}", genes=GENES, omic="mrna"):
    """Thirty genes that each matter a little, which few patients cannot find."""
    rng, index = np.random.default_rng(seed), [ids.format(number) for number in range(1, n + 1)]
    values = rng.normal(size=(n, len(genes)))
    time = np.ceil(200 * rng.exponential(np.exp(-signal * values @ EFFECTS)))
    clinical = pd.DataFrame({"time": time, "event": rng.random(n) < 0.7, "age": rng.normal(60, 9, n)}, index)
    return stratify.Cohort({omic: pd.DataFrame(values + 8, index, genes)}, clinical, time_unit="days")


def renamed(cohort, rename):
    omics = {name: frame.rename(index=rename) for name, frame in cohort.omics.items()}
    return stratify.Cohort(omics, cohort.clinical.rename(index=rename), time_unit=cohort.time_unit)


def remeasured(cohort):
    return stratify.Cohort({"mrna": cohort.omics["mrna"] * 1.01}, cohort.clinical, time_unit=cohort.time_unit)


def other_endpoint(cohort):
    return cohort.with_clinical(cohort.clinical.assign(time=np.ceil(cohort.clinical["time"] * 0.7) + 3))


def joined(*cohorts):
    omics, clinical = (
        pd.concat(parts) for parts in zip(*((c.omics["mrna"], c.clinical) for c in cohorts), strict=True)
    )
    return stratify.Cohort({"mrna": omics}, clinical, time_unit="days")


# All of them number their patients P1, P2, ...
SOURCE, SMALL, TEST = make(400, 0), make(50, 1), make(500, 2)


@pytest.fixture(scope="module")
def prior():
    return stratify.CoxRisk().fit(SOURCE)


@pytest.fixture(scope="module")
def alone():
    return stratify.CoxRisk().fit(SMALL)


@pytest.fixture
def tcga(serve, tmp_path, monkeypatch):
    """Statistics of three cancers: two in which the thirty genes matter, and one in which others do."""
    rng, hashes = np.random.default_rng(0), {}
    for cancer, effects in {"BRCA": EFFECTS, "COAD": EFFECTS, "LAML": EFFECTS[::-1]}.items():
        z = torch.tensor(15 * effects + rng.normal(size=len(effects)))
        (path := tmp_path / "oncolnc" / cancer / "coeffs_pvalues.txt").parent.mkdir(parents=True)
        table = pd.DataFrame({"coefficient": z / 10, "p": 2 * torch.special.ndtr(-z.abs())}, ENTREZ)
        table.to_csv(path, sep="\t", header=False)
        hashes[cancer] = sha256(path)
    monkeypatch.setattr(oncolnc, "file_hashes", lambda: pd.Series(hashes))
    serve(tmp_path)
    return tmp_path / "oncolnc"


def test_a_prior_helps_a_small_cohort_and_the_risks_without_it_are_kept(prior, alone):
    model = clone(stratify.CoxRisk(priors=[prior])).fit(SMALL)
    assert model.score(TEST) > alone.score(TEST) + 0.05 and model.members_.loc["prior 1", "weight"] > 0.2
    assert np.allclose(model.log_risk_without_priors(model.prepare(TEST)), np.log(alone.predict(TEST)))
    explained = model.explain(TEST).groupby("patient")["contribution"].sum()
    assert np.allclose(explained[TEST.patients], np.log(model.predict(TEST)))
    with torch.device("meta"):
        panels = [stratify.CoxRisk(panel=20, priors=priors).fit(SMALL) for priors in ([prior], [])]
        assert (panels[0].coefficients_["log_hazard_ratio"] != 0).sum() == 20
        without = panels[0].log_risk_without_priors(panels[0].prepare(TEST))
    assert np.allclose(without, np.log(panels[1].predict(TEST)))


def test_a_prior_of_noise_costs_little_and_a_cohort_overrules_a_wrong_one(alone):
    noise = stratify.CoxRisk().fit(make(400, 3, signal=0))
    assert stratify.CoxRisk(priors=[noise]).fit(SMALL).score(TEST) > alone.score(TEST) - 0.005
    opposite = stratify.CoxRisk().fit(make(400, 3, signal=-1))
    assert stratify.CoxRisk(priors=[opposite]).fit(SOURCE).members_.loc["prior 1", "weight"] == 0


def test_a_prior_finds_its_genes_under_other_names_and_in_another_unit(prior):
    wanted = stratify.CoxRisk(priors=[prior]).fit(SMALL).members_["weight"].to_numpy()
    table = SMALL.omics["mrna"].set_axis(ENTREZ, axis=1).iloc[:, ::-1] * 3
    cohort = stratify.Cohort({"expression": table}, SMALL.clinical, kinds={"expression": "continuous"})
    assert np.allclose(stratify.CoxRisk(priors=[prior]).fit(cohort).members_["weight"], wanted, atol=0.02)
    half = stratify.Cohort({"mrna": SMALL.omics["mrna"].iloc[:, ::2]}, SMALL.clinical)
    model = stratify.CoxRisk(priors=[prior]).fit(half)
    assert any("prior 1: applied to mrna, which has 60 of" in note for note in model.notes_)
    assert model.score(TEST) > stratify.CoxRisk().fit(half).score(TEST) + 0.02


def test_a_panel_whose_genes_are_all_absent_changes_nothing():
    panel = stratify.CoxRisk(panel=3).fit(SOURCE)
    cohort = stratify.Cohort(
        {"mrna": SMALL.omics["mrna"].drop(columns=panel.panel_["feature"])}, SMALL.clinical
    )
    model = stratify.CoxRisk(priors=[panel]).fit(cohort)
    assert any("has 0 of its 3 features" in note for note in model.notes_)
    assert_series_equal(model.predict(TEST), stratify.CoxRisk().fit(cohort).predict(TEST))


def test_any_risk_model_can_be_a_prior(alone):
    class Oracle(stratify.RiskModel):
        def fit_risk(self, prepared, survival, generator):
            pass

        def log_risk(self, prepared):
            return (prepared.omics["mrna"].numpy() - 8) @ EFFECTS

    model = stratify.CoxRisk(priors=[Oracle().fit(SOURCE)]).fit(SMALL)
    assert np.allclose(model.priors_[0].effects["mrna"], EFFECTS * SOURCE.omics["mrna"].std(), atol=0.005)
    assert model.score(TEST) > alone.score(TEST) + 0.03


def test_what_cannot_be_a_prior_is_named(prior, tmp_path):
    cases = {
        "prior 1 is an unfitted CoxRisk": {"priors": [stratify.CoxRisk()]},
        "prior 2 is a Cohort": {"priors": [prior, SOURCE]},
        "not a saved model": {"priors": tmp_path},
        r"Add priors=\[tcga\]": {"cancer": "BRCA"},
    }
    for message, options in cases.items():
        with pytest.raises(InputError, match=message):
            stratify.CoxRisk(**options).fit(SMALL)
    for cohort in (make(50, 1, omic="protein"), make(50, 1, genes=[f"probe_{n}" for n in range(120)])):
        with pytest.raises(InputError, match="prior 1 shares no feature"):
            stratify.CoxRisk(priors=[prior]).fit(cohort)


def test_a_saved_model_needs_its_priors_no_more_and_holds_no_ids(tmp_path):
    source = make(200, 0, ids="hospital-{}")
    stratify.CoxRisk().fit(source).save(tmp_path / "prior")
    model = stratify.CoxRisk(priors=[tmp_path / "prior"]).fit(SMALL)
    model.save(tmp_path / "model")
    shutil.rmtree(tmp_path / "prior")
    loaded = stratify.load(tmp_path / "model")
    assert_series_equal(loaded.predict(TEST), model.predict(TEST))
    assert_series_equal(clone(loaded).fit(SMALL).predict(TEST), model.predict(TEST))
    with pytest.raises(InputError, match="has seen 200 patients"):
        loaded.predict(source)
    assert all(b"hospital" not in file.read_bytes() for file in (tmp_path / "model").iterdir())


FEW = SOURCE.select(SOURCE.patients[:40])
IN_MONTHS = FEW.clinical.assign(time=(FEW.clinical["time"] / 30.4375).round(4))
IN_MONTHS.attrs = {"time_unit": "months"}
SEEN = {
    "as they were": FEW,
    "one among others": joined(make(40, 5).select([f"P{n}" for n in range(2, 41)]), FEW.select(["P1"])),
    "under new ids": renamed(FEW, lambda name: f"anonymous {name[::-1]}"),
    "with another endpoint": other_endpoint(FEW),
    "measured again, and spelled otherwise": renamed(remeasured(FEW), lambda name: f"p_{int(name[1:]):03d}"),
    "measured again, as replicates": renamed(remeasured(FEW), lambda name: f"{name}_rep2"),
    "measured again, in months": remeasured(FEW).with_clinical(IN_MONTHS),
    "scaled and renamed by concat": stratify.concat({"a": other_endpoint(FEW), "b": SMALL}),
}


@pytest.mark.parametrize("cohort", SEEN.values(), ids=SEEN)
def test_a_prior_s_own_patients_are_refused_at_fit_and_at_predict(prior, cohort):
    with pytest.raises(InputError, match="prior 1 has seen"):
        stratify.CoxRisk(priors=[prior]).fit(cohort)
    with pytest.raises(InputError, match="prior 1 has seen"):
        stratify.CoxRisk(priors=[prior]).fit(SMALL).predict(cohort, standardize=True)


def test_a_barcode_is_recognised_by_itself_in_any_spelling():
    source = make(40, 0, ids="TCGA-AB-A{:03d}")
    prior, stranger = stratify.CoxRisk().fit(source), make(40, 1)
    cohort = renamed(
        stranger, {"P1": "tcga.ab.a007.01A.11R", "P2": "tumour_TCGA_AB_A008", "P3": "TCGA-AB-B007"}
    )
    assert np.flatnonzero(prior.was_fitted_on(cohort)).tolist() == [0, 1]


def test_unrelated_cohorts_with_the_same_ids_and_times_in_whole_years_are_not_confused():
    def in_years(cohort):
        years = np.ceil(cohort.clinical["time"] / 100)
        return cohort.with_clinical(
            cohort.clinical.assign(time=years.clip(upper=4), event=cohort.clinical["event"] * (years < 4))
        )

    one, other = (in_years(make(200, seed, ids="{}")) for seed in (0, 1))
    assert (one.clinical == other.clinical)[["time", "event"]].all(axis=1).sum() > 10
    assert not stratify.CoxRisk().fit(one).was_fitted_on(other).any()


def test_the_patients_of_a_prior_s_priors_and_of_its_joined_cohorts_count(prior):
    second = stratify.CoxRisk(priors=[prior]).fit(SMALL)
    pooled = stratify.CoxRisk(strata="cohort").fit(stratify.concat({"a": FEW, "b": SMALL}))
    for model in (second, pooled):
        with pytest.raises(InputError, match="prior 1 has seen 40 patients"):
            stratify.CoxRisk(priors=[model]).fit(FEW)


def test_a_model_of_format_1_is_a_prior_but_not_for_its_own_patients():
    from stratify.data.synthetic import make_cohort

    state = json.loads((FORMAT_1 / "models/cox/model.json").read_text())
    assert state["format_version"] == 1
    model = stratify.CoxRisk(priors=[FORMAT_1 / "models/cox"])
    with pytest.raises(InputError, match="has seen 50 patients"):
        model.fit(make_cohort(56, 2, n_features=(24, 20, 20), separation=2, missing=0.1))
    model.fit(make_cohort(56, 2, n_features=(24, 20, 20), seed=1))
    assert any("earlier stratify" in note for note in model.notes_)


def test_tcga_s_statistics_help_and_are_downloaded_once(tcga, alone, tmp_path):
    model = stratify.CoxRisk(priors=["tcga"], cancer="brca").fit(SMALL)
    assert model.score(TEST) > alone.score(TEST) + 0.05 and "OncoLnc" in model.citations[0]
    assert (model.members_.loc[["tcga, all cancers", "tcga, BRCA"], "weight"] > 0.1).all()
    shutil.rmtree(tcga)
    assert stratify.CoxRisk(priors="tcga", cancer="LAML").fit(SMALL).score(TEST) < model.score(TEST) - 0.02
    model.save(tmp_path / "model")
    assert_series_equal(
        clone(stratify.load(tmp_path / "model")).fit(SMALL).predict(TEST), model.predict(TEST)
    )
    shutil.rmtree(tmp_path / "cache")
    assert_series_equal(stratify.load(tmp_path / "model").predict(TEST), model.predict(TEST))


def test_tcga_is_refused_for_its_own_patients_and_for_a_changed_file(tcga):
    cohort, model = renamed(make(50, 4), {"P7": "TCGA.A1.A0SH.01A"}), stratify.CoxRisk(priors=["tcga"])
    with pytest.raises(InputError, match="tcga has seen 1 patient"):
        model.fit(cohort)
    with pytest.raises(InputError, match="Choose from BRCA, COAD, LAML"):
        stratify.CoxRisk(priors=["tcga"], cancer="breast").fit(SMALL)
    path = tcga / "COAD" / "coeffs_pvalues.txt"
    path.write_text((text := path.read_text()) + "\n")
    with pytest.raises(InputError, match="txt has the hash"):
        model.fit(SMALL)
    path.write_text(text)
    for refused in (model.fit(SMALL).predict, stratify.CoxRisk(priors=[model]).fit):
        with pytest.raises(InputError, match="has seen 1 patient"):
            refused(cohort)


def test_the_published_files_have_their_hashes_and_known_genes_their_sign(shared, serve):
    serve(shared / "upstream")
    statistics = oncolnc.gene_statistics()
    assert statistics.shape[1] == 21 and np.isfinite(statistics.stack()).all()
    assert statistics.loc["PLK1", "KIRC"] > 4 and statistics.loc["PGK1", "BRCA"] > 3
