"""Real downloads, each against a reading written for that one file."""

import numpy as np
import pandas as pd
import pytest

from stratify import read_clinical, read_cohort, read_omic
from stratify.data.clinical.survival import survival_of
from stratify.data.prepare.preprocessor import Preprocessor


def tsv(path, **options):
    return pd.read_csv(path, sep="\t", **{"index_col": 0, "low_memory": False} | options)


def cbioportal(path):
    return tsv(path).drop(columns="Entrez_Gene_Id").T


def maf(path):
    table = tsv(path, skiprows=1, index_col=None).query("Variant_Classification != 'Silent'")
    return pd.crosstab(table.Tumor_Sample_Barcode, table.Hugo_Symbol).clip(upper=1)


OMICS = {
    "GSE42872_series_matrix.txt.gz": lambda p: tsv(p, comment="!").rename(index=str).T,
    "cbioportal_es0_data_cna_discrete.txt": lambda p: tsv(p, index_col=None).pivot(
        index="Sample_Id", columns="Hugo_Symbol", values="Value"
    ),
    "cbioportal_es0_data_expression_median.txt": cbioportal,
    "cbioportal_es0_data_methylation_hm27.txt": cbioportal,
    "cbioportal_es0_data_mutations_extended.maf": maf,
    "cptac_brca_cnv.gct.gz": lambda p: tsv(p, skiprows=[0, 1, *range(3, 57)]).iloc[:, 3:].T,
    "firehose_KIRC.mirnaseq.data.txt": lambda p: tsv(p, header=[0, 1]).iloc[:, 1::3].droplevel(1, axis=1).T,
    "linkedomics_colon_mutation.cbt": lambda p: tsv(p).T,
    "linkedomics_colon_proteomics.cct": lambda p: tsv(p).T,
    "r_write_table_CESC_miRNA": lambda p: pd.read_csv(p, sep=" "),
    "xena_KIRC_miRNA_HiSeq_gene": lambda p: tsv(p).T,
}


@pytest.mark.parametrize("name", OMICS)
def test_omics(shared, name):
    found, expected = read_omic(shared / "formats" / name), OMICS[name](shared / "formats" / name)
    assert found.shape == expected.shape
    if not found.columns.equals(expected.columns):
        found = found[expected.columns]
    np.testing.assert_allclose(found.loc[expected.index], expected.astype(float), rtol=1e-6)


def firehose_survival(path):
    table = tsv(path, skiprows=[1]).T
    return table.days_to_death.fillna(table.days_to_last_followup), table.vital_status


SURVIVAL = {
    "cbioportal_skcm_data_clinical_patient.txt": (
        "months",
        lambda p: ((table := tsv(p, skiprows=4)).OS_MONTHS, table.OS_STATUS.str[0]),
    ),
    "firehose_KIRC.clin.merged.picked.txt": ("days", firehose_survival),
    "xena_KIRC_clinicalMatrix.gz": ("days", lambda p: (tsv(p)["OS.time"], tsv(p)["OS"])),
    "xena_TCGA-BRCA.survival.tsv.gz": ("days", lambda p: (tsv(p)["_OS"], tsv(p)["_OS_IND"])),
}


@pytest.mark.parametrize("name", SURVIVAL)
def test_survival(shared, name):
    unit, read = SURVIVAL[name]
    found, (time, event) = read_clinical(shared / "formats" / name), read(shared / "formats" / name)
    assert list(found.index) == list(time.index)
    np.testing.assert_allclose(found["time"], time.astype(float))
    np.testing.assert_array_equal(found["event"], event.astype(float))
    assert found.attrs["time_unit"] == unit


def test_clinical_tables_without_survival(shared):
    path = shared / "formats/linkedomics_colon_clinical.tsi"
    found, expected = read_clinical(path), tsv(path).T
    assert found.shape == expected.shape
    np.testing.assert_allclose(found["CEA"], expected["CEA"].astype(float))
    path = shared / "formats/cbioportal_skcm_data_clinical_sample.txt"
    assert read_clinical(path)["PATIENT_ID"].equals(tsv(path, skiprows=4, index_col=1)["PATIENT_ID"])
    geo = read_clinical(shared / "formats/GSE42872_series_matrix.txt.gz")
    assert geo.loc["GSM1052615", "cell line"] == "A375"


def test_xena_folder_runs_unedited(shared, tmp_path):
    for path in (shared / "formats").glob("xena_KIRC*"):
        (tmp_path / path.name).symlink_to(path)
    cohort = read_cohort(tmp_path)
    samples = tsv(shared / "formats/xena_KIRC_miRNA_HiSeq_gene").columns
    assert set(cohort.patients) == {sample[:12] for sample in samples if sample[13] == "0"}
    assert any(f"{samples.str.endswith('-11').sum()} samples of normal" in note for note in cohort.notes)
    assert survival_of(cohort).unit == "days"
    assert Preprocessor().fit_transform(cohort).present.all()


def test_every_cohort_opens_and_replays(shared):
    for folder in sorted((shared / "cohorts").iterdir()):
        cohort = read_cohort(folder)
        assert set(cohort.patients) == set(tsv(folder / "clinical.tsv").index)
        preprocessor = Preprocessor()
        fitted, replayed = preprocessor.fit_transform(cohort), preprocessor.transform(cohort)
        assert fitted.present.any(dim=1).all()
        assert fitted.present.equal(replayed.present)
        assert all(values.equal(replayed.omics[name]) for name, values in fitted.omics.items())
        assert fitted.notes == replayed.notes
        if folder.name == "amlsg":
            assert (~fitted.present).sum() == 121
