"""The ways in which laboratories and programs name samples, columns and files."""

import shutil
import subprocess
import zipfile

import numpy as np
import pandas as pd
import pytest
from cohort_files import PATIENTS, omic, read_as_advised, same, write

from stratify import Cohort, InputError, read_cohort, read_omic

GENES = [f"ENSG{n:011}" for n in range(20)]
SURVIVAL = pd.DataFrame({"time": np.arange(1, 13) * 50, "event": [0, 1] * 6}, PATIENTS)


def paired(kept, other):
    others = omic([other.format(p) for p in PATIENTS], seed=1)
    return pd.concat([others, omic([kept.format(p) for p in PATIENTS])])


def salmon(seed=0):
    return pd.DataFrame({"Name": GENES, "Length": 900, "TPM": 0.5, "NumReads": np.arange(20) + seed})


@pytest.mark.parametrize("clinical", [None, SURVIVAL])
@pytest.mark.parametrize(
    "forms",
    [
        ("{}_C", "{}_N"),
        ("{}_T", "{}_A"),
        ("{}-TP", "{}-NT"),
        ("{}_Tumor_RNA", "{}_Normal_RNA"),
        ("{}_tumour", "{}_non-tumour"),
        ("{}_primary_tumor", "{}_liver_met"),
        ("{} (tumor)", "{} (normal)"),
        ("T_{}", "N_{}"),
    ],
)
def test_the_tumour_is_kept(forms, clinical):
    cohort = Cohort({"mrna": paired(*forms)}, clinical)
    assert np.array_equal(cohort.omics["mrna"], omic())
    assert clinical is None or cohort.clinical["time"].tolist() == clinical["time"].tolist()


def test_target_codes_give_the_tissue():
    cohort = Cohort({"mrna": paired("TARGET-20-PA{}-09A", "TARGET-20-PA{}-04A")})
    assert np.array_equal(cohort.omics["mrna"], omic())


def test_p_does_not_outrank_t():
    with pytest.raises(InputError, match="nothing says which"):
        Cohort({"mrna": paired("{}_T", "{}_P")})


@pytest.mark.parametrize(
    "ids",
    [
        [f"Plate1_{row}{n:02}" for row in "AMNP" for n in range(8)],
        [f"HCC_{site}{n:02}" for site in "PR" for n in range(8)],
        [f"family{n}_{sex}" for sex in "MF" for n in range(8)],
        [f"{n}_{disease}" for disease in ("glioma", "melanoma", "BRCA") for n in range(8)],
    ],
)
def test_other_letters_are_not_tissues(ids):
    assert list(Cohort({"mrna": omic(ids)}).patients) == ids


def test_positive_and_negative_are_not_tissues():
    clinical = pd.DataFrame({"ER": ["P", "N"] * 6}, [f"{p}_T" for p in PATIENTS])
    assert same(Cohort({"mrna": paired("{}_T", "{}_N")}, clinical).omics["mrna"], omic())


def test_geo_source_names_give_the_tissue(tmp_path):
    ids = [f"GSM1000{n:02}" for n in range(12)]
    fields = {"geo_accession": ids, "source_name_ch1": ["tumor-free liver", "liver tumor"] * 6, "title": ids}
    text = "!Series_title\tx\n" + "".join("\t".join([f"!Sample_{k}", *v]) + "\n" for k, v in fields.items())
    text += "!series_matrix_table_begin\n" + omic(ids).T.rename_axis("ID_REF").to_csv(sep="\t")
    assert list(read_cohort(write(tmp_path, {"GSE1_series_matrix.txt": text})).patients) == ids[1::2]


@pytest.mark.parametrize("spelled", [lambda p: f"P{int(p[1:])}", lambda p: p + "\u200b"])
def test_padding_and_invisible_characters_are_joined(spelled):
    assert Cohort({"mrna": omic()}, SURVIVAL.rename(index=spelled)).clinical["time"].to_dict() == dict(
        SURVIVAL["time"]
    )


def test_statistics_are_known_by_their_words(tmp_path):
    table = omic([*PATIENTS, "Std. Dev.", "-log10(p)", "mean_T", "N.Sequences"]).T.rename_axis("gene")
    assert list(read_cohort(write(tmp_path, {"mrna.tsv": table})).patients) == PATIENTS


def test_feature_counts(tmp_path):
    table = omic().T.rename(columns="/data/{}.sorted.bam".format).rename_axis("Geneid")
    files = {"counts.txt": table, "counts.txt.summary": table[:2], "clinical.csv": SURVIVAL}
    cohort = read_cohort(write(tmp_path, files))
    assert list(cohort.omics) == ["counts"] and list(cohort.patients) == PATIENTS


@pytest.mark.parametrize("patients", [PATIENTS, PATIENTS[:1]])
def test_the_nearest_folder_names_a_sample(tmp_path, patients):
    write(tmp_path, {f"batch{n % 2}/{p}/quant.sf": salmon(n) for n, p in enumerate(patients)})
    assert read_cohort(tmp_path).omics["mrna"][GENES[0]].to_dict() == {p: n for n, p in enumerate(patients)}


def test_samples_in_subfolders_are_named_if_not_read(tmp_path):
    write(tmp_path, {"protein.tsv": omic(), "rna/P000/quant.sf": salmon()})
    assert "rna/P000/quant.sf" in str(read_cohort(tmp_path).notes)


def test_counts_and_fpkm_of_a_sample_are_not_two_patients(tmp_path):
    text = "".join(f"{gene}\t{n}\n" for n, gene in enumerate(GENES))
    write(tmp_path, {f"{p}.{ending}": text for p in PATIENTS for ending in ("htseq.counts", "FPKM.txt")})
    assert list(read_cohort(tmp_path).patients) == PATIENTS


def test_the_unpacked_clinical_archive_is_found(tmp_path):
    write(tmp_path, {"mrna.tsv": omic(), "clinical.cart/clinical.tsv": SURVIVAL})
    assert read_cohort(tmp_path).clinical["time"].notna().all()


def test_logs_are_skipped_and_logarithms_are_read(tmp_path):
    files = {"mrna_log.tsv": omic(), "log.txt": "12:00\tINFO\tstarted\n12:01\tINFO\tdone\n", "nohup": ""}
    assert list(read_cohort(write(tmp_path, files)).omics) == ["mrna_log"]


def test_a_zip_may_hold_a_readme(tmp_path):
    with zipfile.ZipFile(tmp_path / "mrna.zip", "w") as archive:
        archive.writestr("README.txt", "Counts.")
        archive.writestr("mrna.csv", omic().to_csv())
    assert same(read_cohort(tmp_path).omics["mrna"], omic())


def test_a_long_table_under_other_names(tmp_path):
    table = omic().rename_axis(index="Subject", columns="Symbol").stack().rename("TPM").reset_index()
    assert same(read_as_advised(write(tmp_path, {"mrna.csv": table}), "long table").omics["mrna"], omic())


def test_a_quantity_does_not_take_the_columns_of_a_longer_one(tmp_path):
    parts = [omic().T.add_prefix(f"Reporter intensity {word}") for word in ("corrected ", "", "count ")]
    write(tmp_path, {"protein.txt": pd.concat(parts, axis=1).rename_axis("Protein IDs")})
    assert same(read_as_advised(tmp_path, "several quantities").omics["protein"], omic())


@pytest.mark.parametrize(
    "files", [{"cohort.yml": "ignore: x"}, {"cohort.yaml": "omics: {a: mrna.tsv}\nomics: {b: mrna.tsv}"}]
)
def test_no_part_of_a_manifest_is_passed_over(tmp_path, files):
    with pytest.raises(InputError, match=r"cohort\.yaml"):
        read_cohort(write(tmp_path, {"mrna.tsv": omic()} | files))


def test_late_irregular_lines_of_a_narrow_table(tmp_path):
    lines = ["gene\tS1\tS2", *(f"g{n}\t{n}\t7" for n in range(300)), " last \t0.25\tNA", "Total\t1\t1"]
    frame = read_omic(write(tmp_path, {"mrna.tsv": "\n".join(lines)}) / "mrna.tsv")
    assert frame.shape == (2, 301) and frame.loc["S1", "last"] == 0.25


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_r_tables_with_annotations_and_numbers_as_ids(tmp_path):
    code = """m = matrix(1:24 + .5, 4, dimnames = list(NULL, paste0("gene", 1:6))); d = as.data.frame(m)
    rownames(d) = 101:104; e = data.frame(patient = paste(101:104), m, site = "a")
    cl = data.frame(patient = 101:104, time = 1:4, event = 1)
    saveRDS(list(cl = cl, mrna = d, protein = e, genes = data.frame(id = colnames(m), size = 1:6)), "study.rds")"""
    subprocess.run(["Rscript", "-e", code], cwd=tmp_path, check=True)
    cohort = read_cohort(tmp_path)
    assert {name: frame.shape for name, frame in cohort.omics.items()} == {"mrna": (4, 6), "protein": (4, 6)}
    assert list(cohort.patients) == ["101", "102", "103", "104"] and "time" in cohort.clinical


@pytest.mark.parametrize("ends", [("", ","), (",", "")])
def test_a_short_header_without_a_corner_beside_trailing_separators(tmp_path, ends):
    header, *rows = SURVIVAL.to_csv(index_label=False).splitlines()
    text = "\n".join([header + ends[0], *(row + ends[1] for row in rows)])
    cohort = read_cohort(write(tmp_path, {"mrna.tsv": omic(), "clinical.csv": text}))
    assert cohort.clinical["time"].tolist() == SURVIVAL["time"].tolist()


def test_files_elsewhere_that_divide_the_features(tmp_path):
    write(tmp_path, {"a.tsv": omic().T[:7], "b.tsv": omic().T[7:]})
    entry = f"{{files: ['{tmp_path / 'a.tsv'}', '{tmp_path / 'b.tsv'}'], orientation: features_in_rows}}"
    cohort = read_cohort(write(tmp_path / "cohort", {"cohort.yaml": f"omics:\n  mrna: {entry}"}))
    assert same(cohort.omics["mrna"], omic())


def test_a_panel_column_under_another_name(tmp_path):
    maf = {
        "Hugo_Symbol": "TP53",
        "Variant_Classification": "Missense_Mutation",
        "Tumor_Sample_Barcode": PATIENTS,
    }
    files = {"calls.maf": pd.DataFrame(maf), "clinical.csv": SURVIVAL.assign(sequencing_panel=["A", "B"] * 6)}
    with pytest.raises(InputError, match="several gene panels"):
        read_cohort(write(tmp_path, files))


@pytest.mark.parametrize("start", [15_000, 1_400_000_000])
def test_days_and_seconds_since_1970_are_refused(start):
    with pytest.raises(InputError, match=r"dates|over 100 years"):
        Cohort({"mrna": omic()}, SURVIVAL.assign(time=SURVIVAL["time"] + start))


def test_a_sentinel_with_a_decimal_is_missing():
    cohort = Cohort({"mrna": omic()}, SURVIVAL.assign(time=[999.9, *np.arange(1.5, 12)]))
    assert cohort.clinical["time"].isna().sum() == 1


def test_lopsided_gaps_get_a_note():
    clinical = SURVIVAL.assign(time=SURVIVAL["time"].mask(SURVIVAL.index.isin(PATIENTS[:8:2])))
    assert "can bias" in str(Cohort({"mrna": omic()}, clinical).notes)
