import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import adjusted_rand_score

import stratify
from stratify import InputError, Stratifier, nn
from stratify.data.private_factors import make_private_factor_cohort
from stratify.data.synthetic import make_cohort
from stratify.evaluation.subtypes import EvidenceOptions, evaluate_subtypes
from stratify.methods.subtyping import stratifier
from stratify.report.subtypes import subtype_report


def omic(groups, width, separation, rng):
    means = separation * rng.normal(size=(groups.max() + 1, width))
    return (
        pd.DataFrame(means[groups] + rng.normal(size=(len(groups), width))).add_prefix("f").rename(index=str)
    )


@pytest.mark.parametrize("width", [1, 5, 30])
def test_a_narrow_omic_does_not_outvote_a_wide_one(width):
    rng = np.random.default_rng(width)
    subtypes, other = rng.integers(3, size=(2, 150))
    omics = {"wide": omic(subtypes, 1500, 0.2, rng), "narrow": omic(other, width, 20, rng)}
    assert adjusted_rand_score(subtypes, Stratifier(3).fit_predict(omics)[omics["wide"].index]) > 0.9


def test_weights_by_hand_decide_between_omics_that_disagree():
    rng = np.random.default_rng(0)
    groups = dict(zip("ab", rng.integers(3, size=(2, 90)), strict=True))
    omics = {name: omic(labels, 60, 1, rng) for name, labels in groups.items()}
    for weights, winner in (({"a": 3}, "a"), ({"a": 0, "b": 1}, "b")):
        model = Stratifier(3, omic_weights=weights).fit(omics)
        assert adjusted_rand_score(groups[winner], model.labels_[omics["a"].index]) > 0.95
    assert Stratifier(3, omic_weights={"a": 3}).fit(omics).omic_weights_.tolist() == pytest.approx(
        [0.75, 0.25]
    )
    for wrong in ({"c": 1}, {"a": -1}, {"a": "1"}, {"a": np.nan}, {"a": 0, "b": 0}, [1, 2]):
        with pytest.raises(InputError, match="omic_weights"):
            Stratifier(3, omic_weights=wrong).fit(omics)


def test_feature_weights_find_subtypes_behind_private_factors():
    cohort = make_private_factor_cohort()
    scores = [
        adjusted_rand_score(cohort.clinical["label"], method(4).fit_predict(cohort))
        for method in (Stratifier, stratify.ICluF)
    ]
    assert scores[0] > 0.9 > 0.3 > scores[1]


def test_weights_are_estimated_again_in_each_resample(monkeypatch):
    cohort, sizes, estimate = make_cohort(50, 2, n_features=(30, 20)), [], stratifier.agreement_relevance

    def recorded(values, present, rows):
        sizes.append(len(present))
        return estimate(values, present, rows)

    monkeypatch.setattr(stratifier, "agreement_relevance", recorded)
    model = Stratifier(2).fit(cohort)
    evaluate_subtypes(cohort, model.labels_, model=model, options=EvidenceOptions(resamples=3))
    assert sizes[0] == 50 and sizes.count(40) == 3


def test_it_takes_stages_as_icluf_does():
    cohort = make_cohort(60, 3, n_features=(30, 20))
    default = Stratifier(3).fit(cohort).similarity_
    assert Stratifier(3, kernel=nn.GaussianKernel(1.5)).fit(cohort).similarity_.equals(default)
    assert not np.allclose(Stratifier(3, kernel=nn.GaussianKernel(9)).fit(cohort).similarity_, default)


def test_two_clean_groups_stay_two_in_a_small_cohort():
    ks = [Stratifier().fit(make_cohort(n, 2, seed=n)).n_clusters_ for n in range(10, 41, 2)]
    assert ks.count(2) >= 0.9 * len(ks)


def test_the_search_goes_on_while_k_improves():
    rng = np.random.default_rng(0)
    model = Stratifier().fit({"a": omic(np.arange(450) % 18, 100, 1, rng)})
    assert model.n_clusters_ == model.k_scores_.idxmax() == 18 and model.k_scores_.index.max() == 30


def test_separation_is_modularity_plus_part_of_the_eigengap():
    groups = np.arange(60) % 3
    weights = np.random.default_rng(0).random((60, 60)) * np.where(groups[:, None] == groups, 1, 0.1)
    graph = stratify.functional.graphs.balance(torch.tensor(weights + weights.T), 50).numpy()
    degrees, total = graph.sum(1), graph.sum()
    newman = ((graph - np.outer(degrees, degrees) / total) * (groups[:, None] == groups)).sum() / total
    values = np.linalg.eigvalsh(graph)[::-1]
    scores = nn.Separation()(torch.tensor(graph), torch.tensor([2, 3, 4]))
    assert scores[1].item() == pytest.approx(newman + 0.75 * (values[2] - values[3])) and scores.argmax() == 1


def test_the_report_names_a_finer_k_that_is_nearly_as_good():
    cohort = make_cohort(90, 3, n_features=(60, 40))
    model = Stratifier(compare=[2]).fit(cohort)

    def report():
        options = EvidenceOptions(resamples=0, permutations=99)
        return subtype_report(evaluate_subtypes(cohort, model.labels_, model=model, options=options))

    clear = report()
    assert "nearly as good" not in clear.html and {"splits.svg", "k_selection.svg"} <= set(clear.figures)
    model.k_scores_[6] = 0.98 * model.k_scores_[3]
    assert "A finer division, into 6, is nearly as good" in report().html


def test_an_omic_that_few_patients_share_with_the_others_keeps_its_weight():
    cohort = make_cohort(200, 3, n_features=(100, 80, 60))
    omics = {name: table.iloc[45:] for name, table in cohort.omics.items()}
    omics["methylation"] = cohort.omics["methylation"].iloc[:51]
    weights = Stratifier(3).fit(omics).omic_weights_
    assert weights["methylation"] == pytest.approx(weights.max())
