"""Chance and artefacts are reported as such."""

import numpy as np
import pandas as pd
import pytest

from stratify import Cohort, ICluF, read_cohort
from stratify.data.clinical.groups import as_groups
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.synthetic import make_cohort
from stratify.evaluation.analyses.subtyping.confounders import Confounders
from stratify.evaluation.blocks import Caution
from stratify.evaluation.statistics.survival import logrank
from stratify.evaluation.subtypes import EvidenceOptions, evaluate_subtypes, make_study
from stratify.evaluation.summary import align_labels
from stratify.report.subtypes import subtype_report

QUICK = EvidenceOptions(permutations=199, resamples=0, trees=0, markers=0)


def confounders(cohort, labels, batch=()):
    prepared, options = Preprocessor().fit_transform(cohort), EvidenceOptions(batch=batch)
    return Confounders.run(make_study(cohort, align_labels(cohort, labels), None, prepared, options))


def test_a_planted_batch_shift_is_flagged_in_the_first_paragraph_and_adjusting_clears_it():
    base, rng = make_cohort(120, 3), np.random.default_rng(0)
    batch = rng.integers(3, size=120)
    omics = {"protein": base.omics["mirna"] + 3 * rng.normal(size=(3, 120))[batch]}
    cohort = Cohort(omics, base.clinical.assign(Batch_ID=batch + 1))
    shifted, adjusted = (ICluF(n_clusters=3, adjust=names).fit(cohort) for names in ([], ["Batch_ID"]))
    evidence = evaluate_subtypes(cohort, shifted.labels_, model=shifted, options=QUICK)
    first = subtype_report(evidence).answer[0]
    assert isinstance(first, Caution) and "explained by Batch_ID" in first.text
    assert (
        evaluate_subtypes(cohort, adjusted.labels_, model=adjusted, options=QUICK).metrics()["confounded_by"]
        == []
    )


def test_each_kind_of_confounder_is_flagged_when_the_labels_follow_it():
    base = make_cohort(120, 3)
    marked = pd.Series(np.arange(120) % 2 == 0, base.patients)
    gaps = marked.to_numpy()[:, None] & (np.random.default_rng(0).random((120, 120)) < 0.2)
    changes = {
        "library size of mrna": {"mrna": base.omics["mrna"].mul(1 + 9 * marked, axis=0)},
        "missing values in mirna": {"mirna": base.omics["mirna"].mask(gaps)},
        "which omics are present": {"mirna": base.omics["mirna"][marked]},
    }
    for name, omics in changes.items():
        assert evaluate_subtypes(Cohort(base.omics | omics), marked, options=QUICK).metrics()[
            "confounded_by"
        ] == [name]
    assert evaluate_subtypes(base, base.clinical["sex"], options=QUICK).metrics()["confounded_by"] == ["sex"]
    assert evaluate_subtypes(base, marked, options=QUICK).metrics()["confounded_by"] == []


@pytest.mark.parametrize("alone", [["type 6"], ["type 1", "type 3", "type 5"]])
def test_subtypes_that_are_batches_among_many_are_flagged_whatever_the_column_is_called(alone):
    base, rng = make_cohort(240, 6, n_features=(60,)), np.random.default_rng(0)
    labels = base.clinical["label"]
    box = rng.integers(1, 9, 240) + 10 * labels.isin(alone)
    cohort = base.with_clinical(base.clinical.assign(box=box, histology=labels, other=rng.permutation(box)))
    assert confounders(cohort, labels).explained_by == ["box"]
    assert set(confounders(cohort, labels, "histology").explained_by) == {"box", "histology"}


def test_technical_columns_are_not_taken_for_traits_of_the_disease():
    technical = {
        *(
            "dye_label",
            "TMT label",
            "histology_lab",
            "cancer_institute",
            "mutationCaller",
            "year_of_diagnosis",
        ),
        *("cluster_generation_kit", "RNA quality grade", "processing_stage", "block_age", "sample_age"),
        *("who_extracted", "RIN class", "cancer_center", "flow_cell_type", "qc_status", "processing_time"),
    }
    traits = {
        "histological_type",
        "IDH_status",
        "RNAseq cluster",
        "methylation array class",
        "cluster_membership",
    }
    base = make_cohort(60, 2, n_features=(30,))
    labels = base.clinical["label"]
    cohort = base.with_clinical(base.clinical.assign(**dict.fromkeys(technical | traits, labels)))
    assert set(confounders(cohort, labels).explained_by) == technical


def test_subtypes_that_go_with_a_site_but_persist_within_it_are_not_flagged():
    base, rng = make_cohort(300, 2, n_features=(60,)), np.random.default_rng(0)
    labels = base.clinical["label"]
    site = (labels == "type 1") ^ (rng.random(300) < 0.18)
    result = confounders(base.with_clinical(base.clinical.assign(site=site)), labels)
    assert result.answer() == ["They are related to site, but also differ among patients with the same site."]
    # The site leaves the omics alone, so all that is lost is the mixing of the subtypes.
    mixing = 1 - np.corrcoef(site, labels == "type 1")[0, 1] ** 2
    assert result.table.loc["site", "persistence"] == pytest.approx(mixing, abs=0.05)


def test_labels_that_differ_only_by_their_site_do_not_persist():
    rng = np.random.default_rng(0)
    site = np.arange(300) % 2
    labels = site ^ (rng.random(300) < 0.18)
    omics = {"a": rng.normal(size=(300, 40)) + site[:, None]}
    assert confounders(Cohort(omics, pd.DataFrame({"x": site})), labels).explained_by == ["x"]


def test_the_idh_split_of_glioma_is_not_put_down_to_the_source_site(shared):
    cohort = read_cohort(shared / "benchmark" / "tcga_gbmlgg", omics=["mrna"])
    cohort = cohort.with_clinical(cohort.clinical.assign(source_site=cohort.patients.str[5:7]))
    result = confounders(cohort, cohort.clinical["label"].dropna() == "IDHwt")
    assert result.table.loc["source_site", "strength"] > 0.5 and not result.explained_by


def test_cross_fitted_groups_do_not_give_small_p_values_under_shuffled_survival():
    plain, corrected = [], []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        features, fold = rng.normal(size=(80, 20)), np.arange(80) % 5
        outcome = pd.DataFrame({"time": rng.exponential(size=80), "event": rng.random(80) < 0.6})
        residual = (outcome["event"] - 0.6 * outcome["time"]).to_numpy()
        risk = (features @ features.T * (fold[:, None] != fold)) @ residual  # learned from the other folds
        outcome["group"] = as_groups(pd.qcut(risk, 3, labels=False))
        plain.append(logrank(outcome, QUICK).p_permutation)
        corrected.append(logrank(outcome.assign(fold=fold), QUICK).p_permutation)
    assert np.mean(np.less(corrected, 0.05)) <= 0.05 < np.mean(np.less(plain, 0.05)) - 0.03


def test_a_tiny_cohort_is_not_cleared_of_a_confounder_that_it_follows():
    cohort, labels = make_cohort(8, 2, n_features=(30, 20, 20)), np.arange(8) % 2
    cohort = cohort.with_clinical(cohort.clinical.assign(sex=np.array(["F", "M"])[labels]))
    verdict = subtype_report(evaluate_subtypes(cohort, labels)).answer[0].text
    assert "closely follow sex" in verdict and "not explained" not in verdict
    assert "cannot be tested" in verdict


def test_the_total_of_a_few_markers_is_no_library_size():
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    cohort = Cohort({"mrna": rng.normal(5, 0.5, (60, 3)) + 5 * labels[:, None]})
    assert not evaluate_subtypes(cohort, labels).metrics()["confounded_by"]
