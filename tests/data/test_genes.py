"""The ids expected here are those of NCBI Gene and Ensembl."""

import pytest

from stratify.data.genes import entrez_ids, symbols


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
