"""The ids expected here are those of NCBI Gene and Ensembl."""

import numpy as np
import pandas as pd
import pytest

from stratify import Cohort, read_cohort
from stratify.data.genes import entrez_ids, symbols
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.errors import InputError


@pytest.mark.parametrize(
    "name",
    [
        *("ERBB2", "erbb2", "HER2", "Her-2", 2064, "2064", "X2064", "LOC2064"),
        *("ENSG00000141736", "ENSG00000141736.14", "ENSG00000141736.14|ERBB2"),
        *("ERBB2_2064", "ERBB2|2064", "ERBB2 (2064)", "HER2.2064"),
    ],
)
def test_every_spelling_of_a_gene(name):
    assert entrez_ids([name, "TP53", "nonsense"]).fillna(0).tolist() == [2064, 7157, 0]
    assert symbols([name, "nonsense"]).tolist() == ["ERBB2", None]


def test_a_current_symbol_beats_an_alias_and_an_ambiguous_alias_matches_nothing():
    # MET is also an alias of SLTM, and MLL2 has named both KMT2B and KMT2D.
    assert symbols(["MET", "MLL", "MLL2", "HLA.A"]).tolist() == ["MET", "KMT2A", None, "HLA-A"]


def test_the_number_of_a_pair_decides_where_most_pairs_agree():
    names = ["ESR1|2099", "NKX2_5_1482", "TP53|7157", "?|2064", "MYC|999999999"]
    assert symbols(names).tolist() == ["ESR1", "NKX2-5", "TP53", "ERBB2", "MYC"]


@pytest.mark.parametrize(
    "names",
    [
        range(1, 4),
        range(5000),
        range(7, 12000, 13),
        [f"F{i}" for i in range(1, 13)],
        [f"X{i}" for i in range(1, 300)],
        [f"mrna_{i}" for i in range(1, 300)],
        ["TP53_2", "TP53.1", "1053_at", "cg00002099", "ILMN_2099", "FLT3_ITD"],
        ["hsa-mir-21", "hsa-let-7b", "miR-21", "hsa.miR.205", "MIMAT0000076"],
        [],
    ],
)
def test_row_numbers_probes_and_mirnas_are_not_genes(names):
    assert entrez_ids(names).isna().all()


GENES = {"ESR1": 2099, "ERBB2": 2064, "KMT2A": 4297, "TP53": 7157, "MYC": 4609, "EGFR": 1956}


@pytest.fixture
def table():
    values = np.random.default_rng(0).normal(size=(20, 6)).astype(np.float32)
    names = [f"{symbol}_{number}" for symbol, number in GENES.items()]
    return pd.DataFrame(values, [f"id{i}" for i in range(20)], names)


def test_genes_match_without_a_map(table):
    fitted = Preprocessor().fit_transform(Cohort({"mrna": table}))
    new = table.set_axis(["ENSG00000091831.24", "erbb2", "MLL", "7157", "MYC", "KRAS"], axis=1)
    new = new.assign(HER2=0.5).iloc[:, ::-1]  # an old name beside the current one
    found = fitted.preprocessor.transform(Cohort({"mrna": new}))
    assert found.measured["mrna"].tolist() == [True] * 5 + [False]
    assert found.omics["mrna"][:, :5].equal(fitted.omics["mrna"][:, :5])
    chosen = Cohort({"mrna": table}).choose_features(["HER2", 7157])
    assert list(Preprocessor().fit_transform(chosen).features["mrna"]) == ["ERBB2_2064", "TP53_7157"]


@pytest.mark.parametrize("transposed", [False, True])
def test_a_models_genes_show_where_the_patients_are(table, tmp_path, transposed):
    new = table.set_axis(list(GENES.values()), axis=1)
    (new.T if transposed else new).to_csv(tmp_path / "mrna.csv")
    assert list(read_cohort(tmp_path, known_features=table.columns).patients) == list(table.index)


def test_an_omic_under_another_name_matches_if_nothing_else_can_be_meant(table):
    other = table.add_prefix("hsa-mir-")
    preprocessor = (
        Preprocessor().fit_transform(Cohort({"mrna": table, "cnv": table, "mirna": other})).preprocessor
    )
    found = preprocessor.transform(Cohort({"expression": table, "tumours": other, "protein": table}))
    assert found.tables == {"mrna": "expression", "mirna": "tumours"}
    for omics in ({"tumours": table}, {"protein": table}, {"rna_a": table, "rna_b": table}):
        with pytest.raises(InputError, match="Name each table"):
            preprocessor.transform(Cohort(omics))
