import gzip

import numpy as np
import pandas as pd
import pytest

from stratify import InputError, read_omic
from stratify.data import limits
from stratify.data.io.formats import delimited

CLEAN = "gene\tS001\tS002\t007\nTP53\t1.5\t2\t1200.25\nEGFR\t-0.25\tNA\t4\nMYC\t7\t8.125\t0\n"
EXPECTED = pd.DataFrame(
    {"TP53": [1.5, 2, 1200.25], "EGFR": [-0.25, np.nan, 4], "MYC": [7, 8.125, 0]},
    index=["S001", "S002", "007"],
    dtype="float32",
)
LINES = CLEAN.splitlines()
VARIANTS = {
    "clean": CLEAN,
    "commas": CLEAN.replace("\t", ","),
    "spaces after commas": CLEAN.replace("\t", " , "),
    "decimal commas": CLEAN.replace("\t", ";").replace(".", ","),
    "thousands": CLEAN.replace("\t", ",").replace("1200.25", '"1,200.25"'),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "Expression, second batch\t\t\t\n\nExported on\t2024-01-02\n" + CLEAN,
    "comments": "# made by a pipeline\n# version 2\n" + CLEAN + "# end\n",
    "commented header": "#" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\t\t\t\n\n"),
    "trailing separator": CLEAN.replace("\n", "\t\n"),
    "quoted": "\n".join(",".join(f'"{cell}"' for cell in line.split("\t")) for line in LINES),
    "write.table": CLEAN.replace("gene\t", "").replace("\t", " "),
    "row numbers": "\n".join(f"{n or ''}\t{line}" for n, line in enumerate(LINES)),
    "annotations": "\n".join(
        line.replace("\t", extra, 1)
        for line, extra in zip(LINES, ["\tChr\tLength\t", *["\tchr1\t900\t"] * 3], strict=True)
    ),
    "ids last": "\n".join("\t".join([*line.split("\t")[1:], line.split("\t")[0]]) for line in LINES),
    "totals and a footnote": CLEAN + "Total\t8.25\t10.125\t1204.25\nSource: our lab\n",
    "patients in rows": EXPECTED.to_csv(),
}


def write(tmp_path, content, name="mrna.tsv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("variant", VARIANTS)
def test_everyday_variants_read_alike(tmp_path, variant):
    pd.testing.assert_frame_equal(read_omic(write(tmp_path, VARIANTS[variant])), EXPECTED)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_encodings_and_compression(tmp_path, encoding):
    content = gzip.compress(CLEAN.replace("S002", "Zoë").encode(encoding))
    assert list(read_omic(write(tmp_path, content, "mrna.TSV.GZ")).index) == ["S001", "Zoë", "007"]


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "column.parquet"])
def test_binary_formats(tmp_path, name, turned):
    frame = EXPECTED.T if turned else EXPECTED
    frame = frame.reset_index(names="id") if name.startswith("column") else frame
    (frame.to_excel if name.endswith("xlsx") else frame.to_parquet)(tmp_path / name)
    pd.testing.assert_frame_equal(read_omic(tmp_path / name), EXPECTED)


def test_ids_stay_as_typed(tmp_path):
    ids = ["007", "1E5", "NA12878", "NA", "#12"]
    path = write(tmp_path, "patient,a,b\n" + "".join(f"{name},1,2\n" for name in ids))
    assert list(read_omic(path).index) == ids
    path = write(tmp_path, f"gene,{','.join(ids)}\na,1,2,3,4,5\n")
    assert list(read_omic(path).index) == ids


def test_chunks_join_up_whether_regular_or_not(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 300)
    values = np.random.default_rng(0).normal(size=(500, 7)).astype("float32")
    frame = pd.DataFrame(values, [f"gene {n}" for n in range(500)], [f"S{n}" for n in range(7)])
    lines = frame.to_csv().splitlines()
    lines[300:300] = ["", ",,,,,,,", "# second half"]
    pd.testing.assert_frame_equal(read_omic(write(tmp_path, "\n".join(lines))), frame.T)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("8.125", "high"), "text in a numeric table: 'high' in row 'MYC', column 'S002'"),
        (CLEAN.replace("1.5", "1_5"), "text in a numeric table"),
        (CLEAN.replace("8.125", "-Inf"), "infinite value at 'S002', 'MYC'"),
        (CLEAN.replace("8.125", "1e99"), "infinite value"),
        (CLEAN.replace("\t0\n", "\n"), "row 'MYC' has 3 cells"),
        (CLEAN.replace("\t4\n", "\n").replace("\t0\n", "\t0\t5\n"), "row 'EGFR' has 3 cells"),
        ("gene\tS1\tS2\nTP53\t1,234\t15\nMYC\t20\t7\n", "'1,234' is ambiguous"),
        ("\tab\tcd\nef\t1\t2\ngh\t3\t4\n", "Set orientation"),
        ("\n".join(LINES[1:]), "no header"),
        ("\n".join(line.split("\t", 1)[1] for line in LINES), "no column of ids"),
        (LINES[0], "no values"),
        ("", "empty"),
        (b"\x89PNG\x00\x00\x01", "not a text table"),
    ],
)
def test_bad_files_get_a_message_with_the_file_and_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"mrna\.tsv.*{cause}"):
        read_omic(write(tmp_path, content))


@pytest.mark.parametrize("name", ["a.tsv.gz", "a.xlsx", "a.parquet", "a.h5ad"])
def test_damaged_files(tmp_path, name):
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read_omic(write(tmp_path, gzip.compress(CLEAN.encode())[:-20], name))


def test_orientation_option(tmp_path):
    path = write(tmp_path, "\tab\tcd\nef\t1\t2\ngh\t3\t4\n")
    assert read_omic(path, orientation="patients_in_rows").loc["ef", "cd"] == 2
    assert read_omic(path, orientation="features_in_rows").loc["cd", "ef"] == 2
    with pytest.raises(InputError, match="sideways"):
        read_omic(path, orientation="sideways")


def test_maf_keeps_samples_that_are_sequenced_or_only_have_silent_variants(tmp_path):
    content = (
        "#sequenced_samples: A B C\nHugo_Symbol\tVariant_Classification\tTumor_Sample_Barcode\n"
        "TP53\tMissense_Mutation\tA\nTP53\tSplice_Site\tA\nKRAS\tSilent\tB\n"
    )
    assert read_omic(write(tmp_path, content, "a.maf")).to_dict() == {"TP53": {"A": 1, "B": 0, "C": 0}}


def test_gct_1_2_and_a_cut_one(tmp_path):
    content = "#1.2\n2\t2\nName\tDescription\ta\tb\nx\tna\t1\t2\ny\tna\t3\t4\n"
    assert read_omic(write(tmp_path, content, "a.gct")).loc["b"].to_dict() == {"x": 2, "y": 4}
    with pytest.raises(InputError, match="states 3 features but has 2"):
        read_omic(write(tmp_path, content.replace("2\t2\n", "3\t2\n", 1), "a.gct"))


def test_size_limit_stops_reading(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUES", 1000)
    # The bad last line is never reached.
    path = write(tmp_path, "gene,S1,S2\n" + "a,1,2\n" * 50_000 + "b,text,1\n")
    with pytest.raises(InputError, match="limit is 1,000"):
        read_omic(path)
