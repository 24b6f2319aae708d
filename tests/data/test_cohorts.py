import numpy as np
import pandas as pd
import pytest

from stratify import Cohort, InputError, read_cohort
from stratify.data.clinical.survival import has_survival, survival_of
from stratify.data.cohort import as_cohort
from stratify.data.inspection import describe
from stratify.data.synthetic import make_cohort


def table(ids, columns=("x", "y")):
    return pd.DataFrame(np.arange(len(ids) * len(columns)).reshape(len(ids), -1), list(ids), list(columns))


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)
    return folder


def test_patients_are_the_union_and_rows_follow_their_ids():
    cohort = Cohort({"a": table("pqr"), "b": table("srp")}, pd.DataFrame({"age": [1, 2]}, ["s", "p"]))
    assert list(cohort.patients) == [*"pqrs"]
    assert cohort.omics["b"]["x"].to_dict() == {"p": 4, "r": 2, "s": 0}
    assert cohort.presence.sum(axis=1).tolist() == [2, 1, 2, 1]
    assert cohort.clinical["age"].dropna().to_dict() == {"p": 2, "s": 1}
    assert cohort.select(["s", "p"]).omics["b"]["x"].tolist() == [0, 4]
    assert list(cohort.select(["q"]).omics) == ["a"]
    assert list(cohort.select_omics(["B"]).patients) == [*"prs"]
    assert list(cohort.where({"Age": [1, 2]}).patients) == [*"ps"]
    assert len(cohort) == 4


@pytest.mark.parametrize("step", [1, -1])
def test_barcodes_resolve_whatever_the_order(step):
    mrna = table(
        ["TCGA.AA.0001.11A", "TCGA.AA.0001.06A", "TCGA.AA.0001.01B", "TCGA.AA.0001.01A", "TCGA.AA.0002.11A"]
    )
    cohort = Cohort(
        {"mrna": mrna[::step], "mirna": table(["tcga-aa-0001-01a-11r-a000-13"])},
        pd.DataFrame({"age": [50]}, ["tcga-aa-0001"]),
    )
    assert cohort.omics["mrna"]["x"].to_dict() == {"TCGA-AA-0001": 6}
    assert cohort.clinical["age"].tolist() == [50]
    assert "2 samples of normal" in cohort.notes[0]
    assert "2 further samples" in cohort.notes[1]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (
            lambda: Cohort({"a": table(["S-1"]), "b": table(["S_1"])}),
            "b shares no patient with a.*'S_1'.*'S-1'",
        ),
        (lambda: Cohort({"a": table("pq")}, table("rs")), "clinical table shares no patient"),
        (lambda: Cohort({"a": table("ppq")}), "a has duplicate patient ids: 'p'"),
        (lambda: Cohort({"a": table("pq").assign(z=["1", "low"])}), "text in a numeric table: 'low'"),
        (lambda: Cohort({"a": table("pq").assign(z=np.inf)}), "infinite"),
        (lambda: Cohort({"a": np.ones((3, 2)), "b": np.ones((2, 3))}), "b is an array with 2 rows"),
        (lambda: Cohort({"a": table("pq")}, kinds={"a": "raw"}), "kind 'raw'"),
        (lambda: Cohort({"a": table("pq")}).select(["z"]), "no patient 'z'"),
        (lambda: Cohort({"a": table("pq")}, table("pq")).where({"x": 9}), "No patient has x = '9'"),
        (lambda: as_cohort("folder"), "read_cohort"),
        (lambda: survival_of(Cohort({"a": table("pq")})), "add a clinical table"),
    ],
)
def test_bad_input(build, cause):
    with pytest.raises(InputError, match=cause):
        build()


def test_arrays_take_the_ids_of_the_clinical_table():
    assert list(as_cohort({"a": np.ones((3, 2))}).patients) == [0, 1, 2]
    assert list(Cohort({"a": np.ones((3, 2))}, table("pqr")).patients) == [*"pqr"]


def test_survival_needs_a_positive_time_and_a_known_event():
    clinical = pd.DataFrame({"OS_MONTHS": [5, 0, -1, None, 3], "OS": [1, 1, 0, 1, None]}, [*"pqrst"])
    cohort = Cohort({"a": table("pqrst")}, clinical)
    survival = survival_of(cohort)
    assert survival.usable.tolist() == survival.event.tolist() == [True, False, False, False, False]
    assert survival.unit == cohort.select("p").time_unit == "months"
    assert not has_survival(cohort.select(["q", "r"]))
    with pytest.raises(InputError, match="1 event among 1 patient"):
        survival_of(cohort, min_events=2)


def test_folder_with_stray_files_and_mixed_orientation(tmp_path):
    write(
        tmp_path,
        {
            "mrna.csv": table(["ab", "cd", "ef"]).to_csv(),
            "protein.csv": table(["ef", "ab"], "uvw").T.to_csv(),
            "README.txt": "About this",
            ".hidden.csv": "",
            "subtypes.tsv": "patient\tsubtype\nab\t1",
            "plot.png": "",
            "results/mrna.csv": "",
        },
    )
    cohort = read_cohort(tmp_path)
    assert {name: frame.shape for name, frame in cohort.omics.items()} == {"mrna": (3, 2), "protein": (2, 3)}
    with pytest.raises(InputError, match=r"mrna\.csv.*orientation"):
        read_cohort(tmp_path, omics=["mrna"])
    assert len(read_cohort(tmp_path, omics=["mrna"], known_features=["x", "y"])) == 3
    write(tmp_path, {"Clinical.csv": "age,who\n50,ab\n60,cd"})
    assert read_cohort(tmp_path, omics=["mrna"]).clinical.loc["cd", "age"] == 60
    with pytest.raises(InputError, match="no omic named 'rna'"):
        read_cohort(tmp_path, omics=["rna"])


def test_row_numbers_are_not_taken_for_integer_ids():
    clinical = pd.DataFrame({"patient": [1, 2, 3, 4], "age": [10, 20, 30, 40]})
    by_id = Cohort({"mrna": table([1, 2, 3])}, clinical)
    assert by_id.clinical["age"].to_dict() == {1: 10, 2: 20, 3: 30}
    by_position = Cohort({"mrna": np.eye(4)}, clinical)
    assert by_position.clinical["age"].tolist() == [10, 20, 30, 40]


def test_the_id_column_is_never_a_survival_column(tmp_path):
    write(tmp_path, {"mrna.csv": table(["S1", "S2"]).to_csv(), "clinical.csv": "time,event\n5,1\n7,0"})
    with pytest.raises(InputError, match=r"clinical\.csv has no column of ids"):
        read_cohort(tmp_path)


def test_one_misleading_name_does_not_turn_a_table(tmp_path):
    write(tmp_path, {"mrna.csv": table(["TP53", "EGFR", "MYC"], ["S1", "S2"]).to_csv(index_label="SampleID")})
    cohort = read_cohort(tmp_path)
    assert list(cohort.patients) == ["S1", "S2"]
    assert "taken to be its columns" in cohort.notes[0]
    write(tmp_path, {"mrna.csv": table(["ab", "cd", "ef"], ["p0", "p1"]).to_csv()})
    with pytest.raises(InputError, match="orientation"):
        read_cohort(tmp_path)


def test_a_table_with_other_ids_is_not_blamed_on_orientation(tmp_path):
    write(tmp_path, {"a.csv": table(["S1", "S2"]).to_csv(), "b.csv": table(["q", "r"], "uv").to_csv()})
    with pytest.raises(InputError, match=r"b\.csv shares no patient with a\.csv"):
        read_cohort(tmp_path)


def test_a_tab_separated_table_may_have_mostly_empty_rows(tmp_path):
    write(tmp_path, {"a.tsv": "patient\tx\ty\n" + "".join(f"S{n}\t\t\n" for n in range(5)) + "S5\t1\t2\n"})
    assert read_cohort(tmp_path).omics["a"].count(axis=1).tolist() == [0, 0, 0, 0, 0, 2]


@pytest.mark.parametrize("columns", [["time", "event"], ["x", "label"]])
def test_outcomes_are_never_read_as_features(tmp_path, columns):
    patients = ["S1", "S2", "S3"]
    write(tmp_path, {"mrna.csv": table(patients).to_csv(), "extra.csv": table(patients, columns).to_csv()})
    with pytest.raises(InputError, match=r"extra\.csv is read as an omic, but has the clinical columns"):
        read_cohort(tmp_path)


def test_cbioportal_study(tmp_path):
    expression = "Hugo_Symbol\tEntrez_Gene_Id\ta-M\ta-T\tb-T\tc-T\nTP53\t7157\t1\t2\t3\t4\n\t99\t5\t6\t7\t8\n"
    comments = "#Name\tName\tName\n#STRING\tSTRING\tSTRING\n"
    write(
        tmp_path,
        {
            "meta_study.txt": "name: A study",
            "data_genetic_ancestry.txt": "ENTITY_STABLE_ID\ta-T\tb-T\nEUR\t0.9\t0.1\n",
            "data_clinical_patient.txt": comments
            + "PATIENT_ID\tOS_MONTHS\tOS_STATUS\na\t5\t1:DECEASED\nb\t7\t0:LIVING\nc\t9\t0:LIVING",
            "data_clinical_sample.txt": comments + "PATIENT_ID\tSAMPLE_ID\tSAMPLE_TYPE\n"
            "a\ta-M\tMetastasis\na\ta-T\tPrimary\nb\tb-T\tPrimary\nc\tc-T\tPrimary",
            "data_mrna.txt": expression,
            "data_mrna_zscores_ref_all_samples.txt": expression,
            "data_mutations.txt": "Hugo_Symbol\tTumor_Sample_Barcode\tVariant_Classification\nKRAS\ta-T\tSplice_Site",
            "data_cna_hg19.seg": "ID\tchrom",
            "data_timeline_status.txt": "PATIENT_ID\tSTART_DATE",
            "case_lists/cases_sequenced.txt": "stable_id: x\ncase_list_ids: a-T\tb-T\n",
        },
    )
    cohort = read_cohort(tmp_path)
    assert list(cohort.omics) == ["mrna", "mutations"]
    assert cohort.omics["mrna"].loc["a"].to_dict() == {"TP53": 2, "99": 6}
    assert cohort.omics["mutations"]["KRAS"].to_dict() == {"a": 1, "b": 0}
    assert cohort.clinical.loc["a", ["time", "event", "SAMPLE_TYPE"]].tolist() == [5, 1, "Primary"]
    assert cohort.time_unit == "months"


@pytest.mark.filterwarnings("ignore")
def test_scverse_objects_and_files(tmp_path):
    anndata, mudata = pytest.importorskip("anndata"), pytest.importorskip("mudata")
    from scipy.sparse import csr_matrix

    source = make_cohort(30, n_features=(20, 10), missing=0.3)
    parts = {n: anndata.AnnData(f, obs=source.clinical.loc[f.index]) for n, f in source.omics.items()}
    parts["mrna"].X = csr_matrix(parts["mrna"].X)
    both = mudata.MuData(parts)
    both.write(tmp_path / "all.h5mu")
    (tmp_path / "folder").mkdir()
    for name, part in parts.items():
        part.write_h5ad(tmp_path / "folder" / f"{name}.h5ad")
    for cohort in (as_cohort(both), read_cohort(tmp_path / "all.h5mu"), read_cohort(tmp_path / "folder")):
        cohort = cohort.select(source.patients)
        assert all(frame.equals(cohort.omics[name]) for name, frame in source.omics.items())
        assert cohort.clinical["time"].equals(source.clinical["time"])
    assert list(read_cohort(tmp_path / "all.h5mu", omics=["mirna"]).omics) == ["mirna"]
    assert len(as_cohort(parts["mrna"])) == len(source.omics["mrna"])


def test_generated_cohort_is_seeded_and_has_the_asked_shape():
    cohort = make_cohort(100, 2, proportions=[3, 1], missing=0.3, seed=1)
    assert cohort.clinical["label"].value_counts().tolist() == [75, 25]
    assert 15 < (~cohort.presence).sum(axis=1).sum() < 45
    assert cohort.omics["mrna"].equals(
        make_cohort(100, 2, proportions=[3, 1], missing=0.3, seed=1).omics["mrna"]
    )


def test_describe_reports_an_unusable_omic_and_goes_on():
    source = make_cohort(40, missing=0.2)
    cohort = Cohort(source.omics | {"flat": source.omics["mrna"] * 0}, source.clinical)
    tables = describe(cohort)
    assert tables["omics"].loc["mrna", "kind"] == "counts"
    assert tables["overlap"].loc["mrna", "mirna"] == source.presence[["mrna", "mirna"]].all(axis=1).sum()
    assert tables["clinical"].loc["stage", "type"] == "ordered"
    assert tables["survival"]["events"].item() == source.clinical["event"].sum()
    assert "flat has no usable feature" in tables["notes"]["note"].iloc[-1]
