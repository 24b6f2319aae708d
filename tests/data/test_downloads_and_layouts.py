"""Files of one sample each, R data, archives, awkward tables, and cohort.yaml."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cohort_files import PATIENTS, omic, read_as_advised, same, write

from stratify import InputError, read_clinical, read_cohort, read_omic
from stratify.data.inspection import describe, manifest_text

COUNTS = (omic() * 100).round().set_axis([f"ENSG{n:011}.1" for n in range(15)], axis=1)
R_FILES = Path(__file__).parent / "r_files"


def star(values):
    summary = pd.DataFrame({"unstranded": [9], "stranded_first": 9}, ["N_unmapped"])
    genes = pd.DataFrame({"gene_name": "A", "unstranded": values, "stranded_first": 1, "tpm_unstranded": 0.5})
    table = pd.concat([summary, genes])[list(genes)].rename_axis("gene_id")
    return "# gene-model: GENCODE v36\n" + table.to_csv(sep="\t")


def quantities(ids, *names):
    """The counts under the last name, after other columns."""
    return lambda values: pd.DataFrame(dict.fromkeys(names, 7.5) | {names[-1]: values}).rename_axis(ids)


def reads_again_from_its_manifest(folder, cohort):
    again = read_cohort(write(folder, {"cohort.yaml": manifest_text(cohort, describe(cohort)["omics"])}))
    return list(again.omics) == list(cohort.omics) and all(
        again.omics[n].equals(f) for n, f in cohort.omics.items()
    )


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("{}.rna_seq.augmented_star_gene_counts.tsv", star),
        ("{}.genes.results", quantities("gene_id", "length", "TPM", "expected_count")),
        ("salmon/{}_quant/quant.sf", quantities("Name", "Length", "EffectiveLength", "TPM", "NumReads")),
        ("{}/abundance.tsv", quantities("target_id", "length", "eff_length", "tpm", "est_counts")),
        ("{}_counts.txt", lambda values: values.to_csv(sep="\t", header=False) + "__no_feature\t5\n"),
        ("{}.csv", lambda values: values.rename_axis("gene").to_frame()),
    ],
)
def test_one_file_for_each_sample(tmp_path, path, content):
    write(tmp_path, {path.format(name): content(values) for name, values in COUNTS.iterrows()})
    cohort = read_cohort(tmp_path)
    assert list(cohort.omics) == ["mrna"] and same(cohort.omics["mrna"], COUNTS)
    assert reads_again_from_its_manifest(tmp_path, cohort)


def test_a_gdc_download_with_several_omics_and_normal_tissue(tmp_path):
    betas, sheet = (omic() / 20).set_axis([f"cg{n:08}" for n in range(15)], axis=1), []
    header = "Hugo_Symbol\tVariant_Classification\tTumor_Sample_Barcode\n"
    for n, name in enumerate(PATIENTS):
        files = [
            ("counts.tsv", star(COUNTS.loc[name]), f"{name}-02", "Tumor"),
            ("n.counts.tsv", star(COUNTS.loc[name] * 2), f"{name}-01", "Normal"),
            ("betas.txt", betas.loc[name].to_csv(sep="\t", header=False), f"{name}-02", "Tumor"),
            (
                "maf",
                header + f"TP53\tMissense_Mutation\tA{n}\n" * (n % 2),
                f"{name}-01, {name}-02",
                "Normal, Tumor",
            ),
        ]
        for ending, content, sample, tissue in files:
            write(
                tmp_path,
                {f"id{len(sheet)}/u{len(sheet)}.{ending}": content, f"id{len(sheet)}/annotations.txt": "a"},
            )
            sheet.append([f"u{len(sheet)}.{ending}", ", ".join([name] * len(tissue.split())), sample, tissue])
    sheet = pd.DataFrame(sheet, columns=["File Name", "Case ID", "Sample ID", "Tissue Type"])
    clinical = pd.DataFrame({"case_submitter_id": PATIENTS, "age": range(12)})
    cohort = read_cohort(
        write(tmp_path, {"gdc_sample_sheet.2026-01-01.tsv": sheet, "clinical.tsv": clinical})
    )
    assert same(cohort.omics["mrna"], COUNTS) and same(cohort.omics["methylation"], betas)
    assert cohort.omics["mutations"].loc[PATIENTS, "TP53"].tolist() == [0, 1] * 6
    assert cohort.clinical.loc[PATIENTS, "age"].tolist() == list(range(12))
    assert list(read_cohort(tmp_path, omics=["methylation"]).omics) == ["methylation"]
    assert reads_again_from_its_manifest(tmp_path, cohort)


def test_one_new_patients_omics_and_omics_of_one_feature_stay_apart(tmp_path):
    one = omic()[:1].T.rename_axis("gene")
    write(tmp_path, {"a/mrna.csv": one, "a/mirna.csv": one.rename("mir-{}".format), "a/cnv.csv": one})
    assert read_cohort(tmp_path / "a").presence.to_dict("index") == {
        "P000": dict.fromkeys(["cnv", "mirna", "mrna"], True)
    }
    counts = pd.DataFrame({"patient": PATIENTS, "count": range(12)})
    assert list(read_cohort(write(tmp_path / "b", {"tmb.csv": counts, "til.csv": counts})).omics) == [
        "til",
        "tmb",
    ]
    with pytest.raises(InputError, match="holds no omic"):
        read_cohort(tmp_path)


@pytest.mark.parametrize("name", ["matrix.rds", "frame.rds", "tibble.rds", "workspace.rda"])
def test_r_data(tmp_path, name):
    expected = pd.DataFrame(
        [[1, 2, 3], [4, np.nan, 6]], ["S1", "S2"], ["TP53", "EGFR", "KRAS"], dtype="float32"
    )
    shutil.copy(R_FILES / name, tmp_path)
    if name != "workspace.rda":
        shutil.copy(R_FILES / "clinical.rds", tmp_path)
    cohort = read_cohort(tmp_path)
    assert all(frame.equals(expected) for frame in cohort.omics.values())
    assert list(cohort.omics) == (["mrna", "protein"] if name == "workspace.rda" else [Path(name).stem])
    assert cohort.clinical[["time", "event", "sex"]].to_numpy().tolist() == [
        [5, 1, "female"],
        [7.5, 0, "male"],
    ]


def test_r_data_without_a_table(tmp_path):
    with pytest.raises(InputError, match="saveRDS"):
        read_omic(R_FILES / "vector.rds")
    with pytest.raises(InputError, match=r"cut\.rds cannot be read"):
        (tmp_path / "cut.rds").write_bytes((R_FILES / "matrix.rds").read_bytes()[:40])
        read_omic(tmp_path / "cut.rds")


def test_a_zipped_table(tmp_path):
    members = {"mrna.zip": ["x/mrna.csv", "__MACOSX/._mrna.csv"], "backup.zip": ["a.csv", "b.csv"]}
    for name, inside in members.items():
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            for member in inside:
                archive.writestr(member, omic().to_csv())
    cohort = read_cohort(tmp_path)
    assert list(cohort.omics) == ["mrna"] and same(cohort.omics["mrna"], omic())
    with pytest.raises(InputError, match="holds 2 files"):
        read_omic(tmp_path / "backup.zip")


@pytest.mark.parametrize(("after_header", "after_rows"), [("\t", "\t"), ("\t", ""), ("", "\t")])
def test_names_without_a_corner_are_not_shifted_by_a_trailing_separator(tmp_path, after_header, after_rows):
    header, *rows = omic().T.to_csv(sep="\t", index_label=False).splitlines()
    write(tmp_path, {"a.txt": "\n".join([header + after_header, *(row + after_rows for row in rows)])})
    assert same(read_omic(tmp_path / "a.txt"), omic())


def test_a_long_table_is_split_by_view_and_never_averaged_over_tissues(tmp_path):
    parts = {"rna": omic(), "protein": omic(seed=1)}
    long = pd.concat(
        {name: part.stack() for name, part in parts.items()}, names=["view", "sample", "feature"]
    )
    cohort = read_cohort(write(tmp_path, {"all.tsv": long.rename("value").reset_index()}))
    assert all(same(cohort.omics[name], part) for name, part in parts.items())
    assert reads_again_from_its_manifest(tmp_path, cohort)
    (tmp_path / "cohort.yaml").unlink()
    write(tmp_path, {"all.tsv": long.rename("value").reset_index().rename(columns={"view": "tissue"})})
    with pytest.raises(InputError, match="for each 'tissue'"):
        read_cohort(tmp_path)
    write(tmp_path, {"cohort.yaml": "omics:\n  a: {files: all.tsv, keep: {tissue: rna}}"})
    assert same(read_cohort(tmp_path).omics["a"], omic())


def test_statistics_are_no_patients(tmp_path):
    table = omic().T.assign(
        **dict.fromkeys(["Mean", "logFC", "t", "P.Value", "adj.P.Val", "mean_tumor"], 0.5)
    )
    cohort = read_cohort(write(tmp_path, {"mrna.csv": table}))
    assert same(cohort.omics["mrna"], omic()) and any("'logFC'" in note for note in cohort.notes)
    names = ["SD01", "FC2", "CV_3", "Max1", "t", "P000"]
    assert list(read_cohort(write(tmp_path, {"mrna.csv": omic(names)})).patients) == names


@pytest.mark.parametrize("row", [3, 400])
def test_a_possible_thousand_among_whole_numbers(tmp_path, row):
    table = pd.DataFrame(250, [f"gene_{n}" for n in range(500)], PATIENTS, dtype=object)
    table.iloc[row, 2] = "1.564"
    with pytest.raises(InputError, match=r"'1\.564' is ambiguous"):
        read_cohort(write(tmp_path, {"a.tsv": table}))
    for mark, value in ((".", 1.564), (",", 1564)):
        write(tmp_path, {"cohort.yaml": f"omics:\n  a: {{files: a.tsv, decimal: '{mark}'}}"})
        assert read_omic(tmp_path / "a.tsv").iloc[2, row] == pytest.approx(value)


def test_three_decimals_beside_whole_ages_are_fractions(tmp_path):
    write(tmp_path, {"clinical.tsv": "patient\tage\tbmi\nA\t50\t21.125\nB\t61\t30.250\n"})
    assert read_clinical(tmp_path / "clinical.tsv")["bmi"].tolist() == [21.125, 30.25]


@pytest.mark.parametrize("forms", [("Intensity {}", "LFQ intensity {}"), ("{}_FPKM", "{}_count")])
def test_several_quantities_for_each_sample(tmp_path, forms):
    worse, best = (
        omic(seed=seed).T.rename(columns=form.format) for seed, form in zip((1, 0), forms, strict=True)
    )
    table = pd.concat([worse, best], axis=1).assign(Reverse=[""] * 14 + ["+"], id=range(15))
    cohort = read_as_advised(
        write(tmp_path, {"groups.txt": table.rename_axis("Protein IDs")}), "several quantities"
    )
    assert same(cohort.omics["groups"], omic().iloc[:, :14])


def test_numeric_annotations_before_a_text_column(tmp_path):
    limits = ["0: t<0.1"] * 10 + ["Actual Copy Change Given"] * 5
    table = omic().T.rename_axis("Unique Name")
    table = pd.DataFrame({"q values": 0.01, "Amplitude Threshold": limits}, table.index).join(table)
    cohort = read_as_advised(write(tmp_path, {"lesions.txt": table}), "stands among the values")
    assert same(cohort.omics["lesions"], omic().iloc[:, :10])


def test_rows_that_a_column_marks_as_the_default(tmp_path):
    ids = {"RunID": [f"R{n}" for n in range(13)], "ModelID": [*PATIENTS, "P000"]}
    table = pd.DataFrame(ids | {"IsDefaultEntryForModel": ["Yes"] * 12 + ["No"]})
    table = table.join(pd.concat([omic(), omic("x", seed=1)], ignore_index=True))
    assert same(read_as_advised(write(tmp_path, {"a.csv": table}), "IsDefault").omics["a"], omic())


@pytest.mark.parametrize("name", ["all.csv", "all.parquet"])
def test_one_wide_table_with_several_omics_and_clinical_columns(tmp_path, name):
    table = (
        omic().add_prefix("rna_").join(omic(seed=1).add_prefix("prot_")).assign(time=range(1, 13), event=1)
    )
    getattr(table.rename_axis("who"), f"to_{name[4:]}")(tmp_path / name)
    manifest = f"""
        omics:
          mrna: {{files: {name}, id: who, columns: rna_(.+), kind: continuous}}
          protein: {{files: {name}, columns: prot_(.+), orientation: patients_in_rows}}
        clinical: {name}
        ignore: [old*]
    """
    cohort = read_cohort(write(tmp_path, {"cohort.yaml": manifest, "old.csv": "a,b\n1,x"}))
    assert same(cohort.omics["mrna"], omic()) and same(cohort.omics["protein"], omic(seed=1))
    assert list(cohort.clinical) == ["time", "event"] and cohort.kinds == {"mrna": "continuous"}


@pytest.mark.parametrize("turned", [False, True])
def test_an_omic_in_batches(tmp_path, turned):
    parts = {"b1.csv": omic()[:5], "b2.csv": omic()[5:].iloc[:, ::-1]}
    write(tmp_path, {name: part.T if turned else part for name, part in parts.items()})
    assert same(read_cohort(write(tmp_path, {"cohort.yaml": "omics:\n  mrna: b*.csv"})).omics["mrna"], omic())


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ("omics: [a", "not valid YAML"),
        ("omic: {a: a.csv}", "unknown key 'omic'"),
        ("omics: {a: {file: a.csv}}", "unknown key 'file'"),
        ("omics: {a: {id: x}}", "a needs files"),
        ("omics: {a: b.csv}", "no such file"),
        ("omics: {a: {files: a.csv, id: x}}", "no column 'x'"),
        ("omics: {a: {files: a.csv, columns: '('}}", "not a regular expression"),
        ("omics: {a: {files: a.csv, columns: x.*}}", "no column that its entry"),
        ("omics: {a: {files: a.csv, samples: x}}", "needs samples, features"),
        ("omics: {a: {files: a.csv, keep: {gene_0: x}}}", "no values"),
        ("omics: !!python/object/apply:print [a]", "name: value"),
    ],
)
def test_a_bad_manifest_gets_its_cause(tmp_path, manifest, cause):
    with pytest.raises(InputError, match=cause):
        read_cohort(write(tmp_path, {"a.csv": omic(), "cohort.yaml": manifest}))


def test_a_geo_series_brings_its_characteristics(tmp_path):
    table = omic([f"GSM{n:07}" for n in range(3)]).T.rename_axis("ID_REF")
    lines = {
        "!Sample_geo_accession": table.columns,
        "!Sample_characteristics_ch1": ["tissue: tumor", "tissue: tumor", "tissue: normal"],
        "!Sample_characteristics_ch2": ["age: 50", "age: 60", "age: 70"],
    }
    head = "!Series_title\tA\n" + "".join("\t".join([name, *cells]) + "\n" for name, cells in lines.items())
    write(
        tmp_path, {"GSE1_series_matrix.txt": head + "!series_matrix_table_begin\n" + table.to_csv(sep="\t")}
    )
    assert read_cohort(tmp_path).clinical["age"].tolist() == [50, 60]


def test_a_whole_cohort_in_one_table_is_refused_with_its_lines(tmp_path):
    table = (
        omic().add_prefix("rna_").join(omic(seed=1).add_prefix("prot.")).assign(time=range(1, 13), event=1)
    )
    cohort = read_as_advised(write(tmp_path, {"all.csv": table.rename_axis("patient")}), "clinical columns")
    assert same(cohort.omics["rna"], omic()) and same(cohort.omics["prot"], omic(seed=1))
    assert list(cohort.clinical) == ["time", "event"]


def test_a_long_tables_stray_spelling_makes_no_new_omic_or_patient(tmp_path):
    long = pd.concat({"rna": omic().stack(), "protein": omic().stack()}, names=["view", "sample", "feature"])
    long = long.rename("value").reset_index()
    long.loc[0, "view"], long.loc[1, "sample"] = "RNA.", "p000"
    cohort = read_cohort(write(tmp_path, {"all.tsv": long}))
    assert list(cohort.omics) == ["rna", "protein"] and same(cohort.omics["rna"], omic())


def test_exponents_are_no_thousands_and_commas_between_tabs_may_be(tmp_path):
    path = write(tmp_path, {"a.tsv": "gene\tS1\tS2\nTP53\t2.439E+03\t1.200E+03\nMYC\t5\t7\n"}) / "a.tsv"
    assert read_omic(path)["TP53"].tolist() == [2439, 1200]
    with pytest.raises(InputError, match="'2,439' is ambiguous"):
        read_omic(write(tmp_path, {"a.tsv": "gene\tS1\tS2\nTP53\t2,439\t1,200\n"}) / "a.tsv")
