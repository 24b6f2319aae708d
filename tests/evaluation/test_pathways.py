"""Gene set enrichment, and the files that hold the sets."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from stratify import Cohort, InputError, read_cohort
from stratify.data.genes import entrez_ids
from stratify.data.io.gene_sets import read_gene_sets, set_title
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.synthetic import make_cohort
from stratify.evaluation.analyses.subtyping.pathways import Pathways
from stratify.evaluation.subtypes import EvidenceOptions, evaluate_subtypes, make_study
from stratify.evaluation.summary import align_labels

HALLMARK = read_gene_sets(["hallmark"])
E2F = "HALLMARK_E2F_TARGETS"
LABELS = np.arange(60) % 3


def pathways(cohort, labels, prepared=None, **options):
    prepared = prepared or Preprocessor().fit_transform(cohort)
    return Pathways.run(
        make_study(cohort, align_labels(cohort, labels), None, prepared, EvidenceOptions(**options))
    )


@pytest.fixture(scope="module")
def mrna():
    """The genes of each set are strongly correlated, and the E2F targets are up in subtype 0."""
    rng, columns = np.random.default_rng(0), {}
    for name in [*list(HALLMARK)[:8], E2F]:
        activity = rng.normal(size=60) + 3 * (name == E2F) * (LABELS == 0)
        columns |= {gene: activity + rng.normal(size=60) for gene in HALLMARK[name][:40]}
    return pd.DataFrame(columns).rename(index=str)


def test_scores_and_p_values_match_scipy_on_the_patients_who_have_the_omic(mrna):
    cohort = Cohort({"other": mrna.iloc[:, :5], "mrna": mrna.iloc[7:]})
    labels = pd.Series(LABELS, mrna.index)
    result = pathways(cohort, labels)
    z, inside = (
        pd.DataFrame(stats.zscore(mrna.iloc[7:], ddof=1)).clip(-3, 3),
        mrna.columns.isin(HALLMARK[E2F]),
    )
    expected = (z.loc[:, inside].mean(axis=1) - z.loc[:, ~inside].mean(axis=1)).to_numpy()
    np.testing.assert_allclose(
        result.scores["mrna"].loc[mrna.index[7:], E2F], expected - expected.mean(), atol=1e-5
    )
    top, first, rest = result.top(0).iloc[0], expected[LABELS[7:] == 0], expected[LABELS[7:] > 0]
    assert top["gene_set"] == E2F and top["genes"] == inside.sum() and result.skipped == ["other"]
    assert top["score"] == pytest.approx(first.mean() - rest.mean(), rel=1e-4)
    assert top["p"] == pytest.approx(stats.mannwhitneyu(first, rest, use_continuity=False).pvalue)


def test_shuffled_labels_rarely_give_a_set_although_its_genes_are_correlated(mrna):
    cohort, rng = Cohort({"mrna": mrna}), np.random.default_rng(0)
    prepared = Preprocessor().fit_transform(cohort)
    tables = [pathways(cohort, rng.permutation(LABELS), prepared).table for _ in range(30)]
    assert sum(table["p_adjusted"].min() < 0.05 for table in tables) <= 3


def test_genes_may_be_named_by_id_and_the_probes_of_one_count_once(mrna):
    expected = pathways(Cohort({"mrna": mrna}), LABELS).table
    by_id = mrna.set_axis(entrez_ids(mrna.columns).astype(str), axis=1)
    for table in (by_id, mrna.join(by_id.iloc[:, -15:])):
        pd.testing.assert_frame_equal(pathways(Cohort({"mrna": table}), LABELS).table, expected, atol=1e-4)


def test_a_cohort_without_genes_is_skipped_with_a_note_unless_the_sets_name_its_features(tmp_path):
    cohort = make_cohort(40, 2, n_features=(40, 30))
    evidence = evaluate_subtypes(cohort, cohort.clinical["label"])
    assert "pathways" not in evidence.tables() and "too few names in mrna or mirna" in evidence.notes[-1]
    (path := tmp_path / "own.gmt").write_text(
        "mine\t\t" + "\t".join(f"MIRNA-{i},1.0" for i in range(1, 13)) + "\t\t\n"
    )
    table = pathways(cohort, cohort.clinical["label"], gene_sets=path).table
    assert table[["omic", "gene_set", "genes"]].to_numpy().tolist() == [["mirna", "mine", 12]] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("TP53\nESR1\n", "holds no gene set"),
        ("a\tna\tTP53\na\tna\tESR1\n", "two different sets"),
        ("", "empty"),
    ],
)
def test_a_bad_file_of_sets_is_refused(tmp_path, content, message):
    (path := tmp_path / "own.gmt").write_text(content)
    with pytest.raises(InputError, match=message):
        evaluate_subtypes(make_cohort(20, 2), np.arange(20) % 2, options=EvidenceOptions(gene_sets=[path]))


def test_titles():
    assert len(HALLMARK) == 50 and set_title(E2F) == "E2F targets" and set_title("My_set") == "My_set"


@pytest.mark.parametrize(
    ("name", "subtype", "expected"),
    [
        ("stomach_acrg", "MSS/EMT", "EPITHELIAL_MESENCHYMAL_TRANSITION"),
        ("tcga_stad", "EBV", "INTERFERON_GAMMA_RESPONSE"),
    ],
)
def test_published_subtypes_have_their_known_pathway(shared, name, subtype, expected):
    cohort = read_cohort(shared / "benchmark" / name, omics=["mrna"])
    assert f"HALLMARK_{expected}" in set(
        pathways(cohort, cohort.clinical["label"]).top(subtype, 3)["gene_set"]
    )
