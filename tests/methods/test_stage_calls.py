"""Methods call their stages through `forward`, and ask nothing else of them."""

from collections import Counter

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from torch.nn.modules.module import register_module_forward_hook

import stratify
from stratify import nn
from stratify.data.synthetic import make_cohort
from stratify.functional.distances import squared_distances

FUSION = {
    "FusionNetwork",
    "View",
    "NeighbourGraph",
    "MessagePassingFusion",
    "CrossOmicMessages",
    "SpectralEmbedding",
    "KMeans",
}


class OnlyForward(torch.nn.Module):
    def __init__(self, stage):
        super().__init__()
        self.stage = stage

    def forward(self, first, second, **options):
        assert not options.keys() & {"is_root", "warm_start", "before_iteration"}
        return self.stage(first, second, **options)


@pytest.fixture(scope="module")
def cohort():
    return make_cohort(60, 3, n_features=(60, 40), separation=2, missing=0.1)


@pytest.fixture
def calls():
    counts = Counter()
    with register_module_forward_hook(lambda module, *_: counts.update([type(module).__name__])):
        yield counts


@pytest.mark.parametrize(
    ("model", "stages"),
    [
        (stratify.ICluF(3, track_silhouette=True), FUSION),
        (stratify.Stratifier(3), FUSION),
        (stratify.LearnedFusion(3, max_epochs=1), {*FUSION, "FeatureWeights", "AgreementLoss"}),
        (stratify.SCFA(), {"FactorAnalysis", "FactorProjection", "ClusterCount", "KMeans", "MetaClustering"}),
    ],
    ids=["icluf", "auto", "learned", "scfa"],
)
def test_hooks_fire_in_a_fit(model, stages, cohort, calls):
    model.fit(cohort)
    assert calls.keys() >= stages


@pytest.mark.parametrize(("model", "head"), [(stratify.CoxRisk(), "network_"), (stratify.SCFARisk(), "cox_")])
def test_a_risk_is_the_output_of_a_cox_head(model, head, cohort):
    before = model.fit(cohort).predict(cohort)
    getattr(model, head).head.register_forward_hook(lambda module, inputs, scores: scores + 1)
    np.testing.assert_allclose(model.predict(cohort), before * np.e)


@pytest.mark.parametrize("model", [stratify.CoxRisk(covariates=["sex"]), stratify.SCFARisk(n_repeats=1)])
def test_identical_patients_tie_exactly(model, cohort):
    copies = cohort.presence.all(axis=1).idxmax()
    omics = {name: np.tile(table.loc[copies], (37, 1)) for name, table in cohort.omics.items()}
    twins = stratify.Cohort(omics, cohort.clinical.loc[[copies] * 37].reset_index(drop=True))
    for name, table in twins.omics.items():
        table.columns = cohort.omics[name].columns
    assert model.fit(cohort).predict(twins).nunique() == 1


def test_scfa_takes_stages_that_have_only_a_forward(cohort, tmp_path):
    stages = {
        "factor_analysis": nn.FactorAnalysis(),
        "kmeans": nn.KMeans(),
        "meta_clustering": nn.MetaClustering(),
    }
    model = stratify.SCFA(3, **{name: OnlyForward(stage) for name, stage in stages.items()}).fit(cohort)
    assert adjusted_rand_score(cohort.clinical["label"], model.labels_) > 0.9
    model.save(tmp_path / "model")
    assert stratify.load(tmp_path / "model", classes=[OnlyForward]).predict(cohort).equals(model.labels_)


def test_the_network_takes_stages_that_have_only_a_forward(cohort, generator):
    prepared = stratify.ICluF().prepare_training(cohort)
    fusion = nn.MessagePassingFusion(embedding=OnlyForward(nn.SpectralEmbedding()))
    stages = map(OnlyForward, (nn.NeighbourGraph(), fusion, nn.SpectralEmbedding(), nn.KMeans()))
    omics = list(prepared.omics.values())
    fused = nn.FusionNetwork([torch.nn.Identity()] * 2, *stages)(
        omics, prepared.present, 3, generator=generator
    )
    assert adjusted_rand_score(cohort.clinical["label"], fused.labels) > 0.9
    distances = torch.stack(list(map(squared_distances, omics)))
    torch.testing.assert_close(fused.graphs, nn.NeighbourGraph()(distances, prepared.present.T))
