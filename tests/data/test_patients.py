"""One row for each patient: the right sample, under one id, with all of its clinical values."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from cohort_files import PATIENTS, omic, same, write

from stratify import Cohort, InputError, read_clinical, read_cohort
from stratify.data.inspection import describe
from stratify.report.tables import write_table


def paired(tumour, other):
    """The tumours' values by patient, and a table of both samples with the other one first."""
    tumours = omic()
    names = [[form.format(patient) for patient in PATIENTS] for form in (other, tumour)]
    return tumours, pd.concat([omic(names[0], seed=1), tumours.set_axis(names[1])])


@pytest.mark.parametrize(
    ("tumour", "other"),
    [
        ("{}_T", "{}_N"),
        ("{}T", "{}N"),
        ("{}", "{}.N"),
        ("{}-Tumor", "{}-Adjacent"),
        ("{}_primary", "{}_met1"),
    ],
)
def test_an_ids_ending_tells_the_tumour(tumour, other):
    tumours, both = paired(tumour, other)
    cohort = Cohort({"mrna": both, "mirna": omic(seed=2)}, pd.DataFrame({"age": range(12)}, PATIENTS))
    assert same(cohort.omics["mrna"], tumours) and cohort.presence.all(axis=None)
    assert cohort.clinical.loc["P003", "age"] == 3
    assert "set aside 12" in cohort.notes[0]


@pytest.mark.parametrize(
    ("column", "tumour", "other"),
    [
        ("tissue", "Tumor", "Normal"),
        ("SAMPLE_TYPE", "Tumour", "Adjacent non-tumor tissue"),
        ("origin", "primary tumour", "Liver metastasis"),
        ("Tissue type", "HCC", "normal liver"),
        ("status", "T", "N"),
    ],
)
def test_a_column_tells_the_tumour(tmp_path, column, tumour, other):
    tumours, both = paired("{}b", "{}a")
    clinical = pd.DataFrame(
        {"sample": both.index, "case": PATIENTS * 2, column: [other] * 12 + [tumour] * 12}
    )
    clinical["OS_MONTHS"], clinical["OS_STATUS"] = [*range(1, 13), *[None] * 12], ["Dead"] * 12 + [None] * 12
    from_files = read_cohort(write(tmp_path, {"mrna.csv": both, "clinical.csv": clinical}))
    for cohort in (from_files, Cohort({"mrna": both}, clinical)):
        assert same(cohort.omics["mrna"], tumours)
        assert (cohort.clinical[column] == tumour).all()
        assert cohort.clinical.loc[PATIENTS, "time"].tolist() == list(range(1, 13))


def test_samples_of_unknown_kind_are_never_chosen_by_order():
    _, both = paired("{}b", "{}a")
    clinical = pd.DataFrame({"sample_id": both.index, "patient_id": PATIENTS * 2})
    with pytest.raises(InputError, match=r"several samples of the patient 'P000'.*sample_type"):
        Cohort({"mrna": both}, clinical)
    assert len(Cohort({"mrna": both[:12]}, clinical)) == 12


def test_what_only_looks_like_a_tissue_removes_no_patient():
    codes = [f"A{n}{letter}" for n in range(3) for letter in "ABCDEFGHJKLNQSTUVWXYZ"]
    assert len(Cohort({"mrna": omic(codes)})) == len(codes)
    assert len(Cohort({"mrna": omic([f"S{n}_{'MF'[n % 2]}" for n in range(9)])})) == 9
    clinical = pd.DataFrame({"type": ["LumA", "Basal", "Normal"] * 4, "case": [0, 1] * 6}, PATIENTS)
    assert list(Cohort({"mrna": omic()}, clinical).patients) == PATIENTS


@pytest.mark.parametrize(
    ("form", "change"),
    [
        ("P{:03}", str.lower),
        ("{:03}", lambda name: str(int(name))),
        ("{:03}-a", lambda name: "X" + name.replace("-", ".")),
        ("M\u00fc{}", lambda name: unicodedata.normalize("NFD", name)),
    ],
)
@pytest.mark.parametrize("every", [1, 2])
def test_spellings_of_one_id_are_joined(tmp_path, form, change, every):
    ids = [form.format(n) for n in range(1, 13)]
    changed = [change(name) if n % every == 0 else name for n, name in enumerate(ids)]
    mirna = omic(changed, seed=1).set_axis(list("abcdefghijklmno"), axis=1)
    clinical = pd.DataFrame({"patient": ids, "age": range(12)})
    cohort = read_cohort(write(tmp_path, {"a.csv": mirna.T, "b.csv": omic(ids), "clinical.csv": clinical}))
    assert list(cohort.patients) == ids and cohort.presence.all(axis=None)
    assert same(cohort.omics["a"], mirna.set_axis(ids)) and cohort.clinical["age"].tolist() == list(range(12))
    assert any("spell differently" in note for note in cohort.notes)
    again = cohort.with_clinical(pd.DataFrame({"age": range(12)}, changed))
    assert again.clinical["age"].tolist() == list(range(12))


def test_doubtful_spellings_are_not_joined():
    assert len(Cohort({"a": omic(["7", "007", "8"]), "b": omic(["7", "8", "9"])})) == 4
    with pytest.raises(InputError, match=r"'S-02'.*'S_2', which nearly match"):
        Cohort({"a": omic(["S1", "S-02"]), "b": omic(["S1", "S_2"])})
    with pytest.raises(InputError, match="nearly match"):
        Cohort({"a": omic(["q", "ab", "AB"]), "b": omic(["q", "Ab"])})


def test_ids_that_were_escaped_for_spreadsheets_are_read_back(tmp_path):
    ids = ["=A1", "-x", "@me", "'plain", "P1"]
    write_table(omic(ids).rename_axis("patient"), tmp_path / "mrna.tsv")
    write_table(pd.DataFrame({"age": range(5)}, ids).rename_axis("patient"), tmp_path / "clinical.tsv")
    assert read_cohort(tmp_path).clinical["age"].to_dict() == dict(zip(ids, range(5), strict=True))


@pytest.mark.parametrize("step", [1, -1])
def test_a_cases_rows_are_merged_whichever_holds_the_follow_up(tmp_path, step):
    rows = [
        ["A", "Alive", "'--", "'--", "Stage IV", "false", "radiation"],
        ["A", "Alive", "'--", "300", "Stage I", "true", "drug"],
        ["A", "Alive", "'--", "700", "Stage I", "true", "surgery"],
        ["B", "Dead", "50", "'--", "Stage II", "true", "drug"],
    ]
    names = [
        "vital_status",
        "days_to_death",
        "days_to_last_follow_up",
        "stage",
        "diagnosis_is_primary_disease",
    ]
    table = pd.DataFrame(rows[::step], columns=["case_submitter_id", *names, "treatment"])
    write(tmp_path, {"clinical.tsv": table, "mrna.csv": omic("AB"), "exposure.tsv": "case_id\tpacks"})
    for clinical in (read_cohort(tmp_path).clinical, read_clinical(tmp_path / "clinical.tsv")):
        assert clinical.loc["A", ["time", "event", "stage"]].tolist() == [700, 0, "Stage I"]
        assert clinical.loc["B", "time"] == 50 and pd.isna(clinical.loc["A", "treatment"])


def test_rows_that_disagree_on_survival_are_refused():
    clinical = pd.DataFrame({"time": [5, 9, 3], "event": 1}, [*"AAB"])
    with pytest.raises(InputError, match="'time' of 'A' is '5', '9'"):
        Cohort({"mrna": omic("AB")}, clinical)


def test_a_second_table_fills_gaps_only_in_the_same_unit(tmp_path):
    full = pd.DataFrame({"time": np.arange(1, 13) * 90.0, "event": [0, 1] * 6}, PATIENTS)
    gaps = full.assign(time=full["time"].where(np.arange(12) > 3), event=[1, *full["event"][1:]])
    cohort = read_cohort(write(tmp_path, {"mrna.csv": omic(), "clinical.csv": gaps, "survival.csv": full}))
    assert same(cohort.clinical, full)  # the first patient's event comes with the time that it belongs to
    cohort = read_cohort(write(tmp_path, {"survival.csv": full.assign(time=full["time"] / 30)}))
    assert cohort.clinical["time"].isna().sum() == 4
    assert any("'time' differ" in note for note in cohort.notes)


def test_a_row_of_zeros_is_a_missing_omic_but_a_result_among_calls():
    values, calls = omic(), (omic() > 7).astype(int)
    values.loc["P002"] = calls.loc["P002"] = 0
    cohort = Cohort({"mrna": values, "calls": calls})
    assert cohort.omics["mrna"].isna().all(axis=1).tolist() == [name == "P002" for name in PATIENTS]
    assert same(cohort.omics["calls"], calls) and (values.loc["P002"] == 0).all()
    assert "'P002'" in cohort.notes[0]


def test_inspection_names_a_leak_and_replicates():
    ids = [f"P{n}" for n in range(39)] + ["P0_rep2"]
    clinical = pd.DataFrame({"time": np.arange(1.0, 41), "event": [0, 1] * 20}, ids)
    notes = " ".join(
        describe(Cohort({"mrna": omic(ids).assign(x=clinical["time"] / 30)}, clinical))["notes"]["note"]
    )
    assert "'x' repeat the follow-up time" in notes and "'P0' = 'P0_rep2'" in notes
