"""Cards, Table 1 and the figures for a paper, on a cohort whose subtypes are known in every respect."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy import stats

from stratify import Cohort, ICluF
from stratify.data.clinical.variables import as_variable
from stratify.data.io.gene_sets import HALLMARK, read_gene_sets
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.evaluation.analyses.subtyping.overview import Overview
from stratify.evaluation.statistics.contrasts import contrast_ranks, contrast_shares
from stratify.evaluation.subtypes import EvidenceOptions, evaluate_subtypes
from stratify.report import figures
from stratify.report.figures.annotation import track_colors
from stratify.report.style import color
from stratify.report.subtypes import subtype_report

pytestmark = pytest.mark.filterwarnings("error")
QUICK = EvidenceOptions(permutations=199, resamples=0)
GROUPS = np.repeat([1, 2, 3], 40)


@pytest.fixture(scope="module")
def cohort():
    """Subtype 1 proliferates, has TP53 mutated and an arm lost, is old, and dies early."""
    rng, sets, first = np.random.default_rng(0), read_gene_sets([HALLMARK]), GROUPS == 1
    up, down = (sets[f"HALLMARK_{name}"][:30] for name in ("E2F_TARGETS", "ESTROGEN_RESPONSE_EARLY"))
    genes = list(dict.fromkeys([*up, *down, *sets["HALLMARK_MYOGENESIS"]]))
    mrna = pd.DataFrame(rng.normal(size=(120, len(genes))), columns=genes)
    mrna.loc[first, up] += 1.5
    mrna.loc[first, down] -= 1.5
    mrna.loc[first, up[3]] += 3
    mutations = pd.DataFrame(
        {"TP53": first & (np.arange(120) % 4 > 0), "TTN": np.arange(120) % 5 == 0}
    ).astype(float)
    arms = pd.DataFrame({"1p": -1.0 * first, "7q": rng.integers(-1, 2, 120)})
    clinical = pd.DataFrame(
        {
            "time": 1 + rng.exponential(np.where(first, 100, 1000)),
            "event": 1,
            "age": np.where(np.arange(120) == 0, np.nan, 50.5 + 20 * first + np.arange(120) % 5),
            "smoker": np.where((GROUPS == 3) | (np.arange(120) % 10 == 0), "yes", "no"),
        }
    )
    return Cohort({"mrna": mrna, "mutations": mutations, "cnv": arms}, clinical, time_unit="days")


@pytest.fixture(scope="module")
def evidence(cohort):
    return evaluate_subtypes(cohort, GROUPS, options=QUICK)


def test_a_card_says_what_was_planted(cohort, evidence):
    cards = evidence.tables()["cards"]
    first = cards.loc[1]
    assert first["generated_description"] == "proliferation up, oestrogen response down, TP53 altered in 75%"
    assert first["up"].startswith(f"mrna: {cohort.omics['mrna'].columns[3]}, ") and "cnv: 1p" in first["down"]
    assert first["enriched"] == "TP53 (75% vs 0%)" and first["clinical"].startswith(
        "age higher (median 72.5 vs 52.5)"
    )
    assert first["survival"].startswith("worse: 40 events")
    assert "1p" not in cards.loc[2, "up"] and "TP53" not in cards.loc[2, "down"]  # neither is a marker there
    assert "smoker: yes (100% vs 10%)" in cards.loc[3, "clinical"]


def test_the_cards_come_first_and_their_descriptions_are_marked(evidence):
    html = subtype_report(evidence).html
    assert html.index("<article") < html.index("<figure") and html.count(">generated<") == 3


def test_cards_of_labels_that_cut_across_the_subtypes_claim_nothing(cohort):
    cards = evaluate_subtypes(cohort, np.arange(120) % 3, options=QUICK).tables()["cards"]
    assert set(cards["generated_description"]) == {"no clear molecular difference"}
    assert cards["survival"].str.startswith("no clear difference").all() and not cards["clinical"].any()


def test_table_1_counts_and_summarises_each_column(evidence):
    table = evidence.tables()["table_1"]
    assert list(table) == ["all (n = 120)", "1 (n = 40)", "2 (n = 40)", "3 (n = 40)", "p_adjusted"]
    assert table.loc["smoker", "yes"].tolist()[:4] == ["48 (40%)", "4 (10%)", "4 (10%)", "40 (100%)"]
    assert table.loc["age", "2 (n = 40)"].tolist() == ["52.5 (51.5 to 53.5)", "0"]
    assert table.loc[("age", "missing"), "1 (n = 40)"] == "1"


def test_a_stage_that_pools_substages_is_named_after_none_of_them():
    stages = pd.Series(["Stage IA", "Stage IIA", "Stage IIB", "Stage III", "Stage IIIC"], name="stage")
    assert list(as_variable(stages).values.cat.categories) == ["Stage IA", "Stage II", "Stage III"]


@pytest.mark.parametrize("seed", range(3))
def test_contrasts_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    codes, values = rng.integers(0, 3, 60), rng.integers(0, 9, 60).astype(float)
    ranks = contrast_ranks(values, codes, 4)
    shares = contrast_shares(np.bincount(codes, values > 5, 4).astype(int), np.bincount(codes, minlength=4))
    assert np.isnan([ranks["p"][3], shares["p"][3]]).all()
    for code in range(3):
        inside, outside = values[codes == code], values[codes != code]
        u, p = stats.mannwhitneyu(inside, outside, use_continuity=False, method="asymptotic")
        assert [ranks["effect"][code], ranks["p"][code]] == pytest.approx(
            [2 * u / len(inside) / len(outside) - 1, p]
        )
        table = [[(part > 5).sum(), (part <= 5).sum()] for part in (inside, outside)]
        tail = min(stats.fisher_exact(table, side).pvalue for side in ("less", "greater"))
        assert shares["p"][code] == pytest.approx(min(1, 2 * tail))


def test_mutations_are_calls_in_the_oncoprint_and_never_z_scores(cohort, evidence):
    assert list(evidence.profiles.index.unique(0)) == ["mrna", "cnv"]
    assert evidence.calls.loc["mutations", "TP53"].tolist() == cohort.omics["mutations"]["TP53"].tolist()
    shuffled = evidence.calls.sample(frac=1, axis=1, random_state=0)
    ax = figures.plot_oncoprint(Figure().subplots(), shuffled, evidence.labels)
    assert ax.images[0].get_array()[0].tolist() == [1] * 30 + [0] * 90


def test_the_variance_on_the_axes_is_that_of_a_pca(cohort):
    from sklearn.decomposition import PCA

    one = cohort.select_omics(["mrna"])
    overview = evaluate_subtypes(one, GROUPS, options=QUICK).result(Overview)
    expected = PCA(2).fit(Preprocessor().fit_transform(one).omics["mrna"]).explained_variance_ratio_
    assert overview.variance_shares == pytest.approx(expected, rel=1e-3)
    ax = figures.plot_embedding(
        Figure().subplots(), overview.components, overview.patients["subtype"], variance=[0.25, 0.1]
    )
    assert ax.get_xlabel() == "PC1 (25.0% of variance)"


def test_an_embedding_on_a_circle_is_drawn_as_a_histogram():
    angles = np.r_[np.linspace(2.8, 3, 20), np.linspace(3.9, 4, 10)]  # across the angle where -pi meets pi
    embedding = pd.DataFrame({0: np.cos(angles), 1: np.sin(angles)})
    ax = figures.plot_embedding(Figure().subplots(), embedding, pd.Series([1] * 20 + [2] * 10))
    assert not ax.lines and [patch.get_data().values.sum() for patch in ax.patches] == [20, 30]
    assert np.ptp(ax.patches[0].get_data().edges) == pytest.approx(1.2)


@pytest.mark.parametrize("k", [2, 30])
def test_no_two_tracks_share_a_colour(k):
    sizes = {"a": 10, "b": 2, "c": 10, "d": 4, "e": 2}
    tracks = {
        name: pd.Series(pd.Categorical(range(size), ordered=name == "d")) for name, size in sizes.items()
    }
    colors = [to_hex(shade) for shades in track_colors(tracks, k).values() for shade in shades]
    assert len({*colors, *map(color, range(k))}) == sum(sizes.values()) + k


def test_names_stay_text_in_the_figures_of_a_new_cohort(cohort):
    model = ICluF(3).fit(cohort).rename({1: "$x^$"})
    new = Cohort(cohort.omics)
    evidence = evaluate_subtypes(new, model.predict(new), model=model, options=QUICK)
    assert ">$x^$<" in subtype_report(evidence).figures["replication_correlation.svg"].decode()
