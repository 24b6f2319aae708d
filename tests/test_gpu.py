"""Opt-in: `make gpu`, on a machine with a CUDA device."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import adjusted_rand_score

import stratify
from stratify.cli.main import main
from stratify.data.synthetic import make_cohort
from stratify.nn.encoders import ResidualEncoder

pytestmark = pytest.mark.skipif(
    not os.environ.get("STRATIFY_GPU_TESTS"), reason="needs a GPU: run `make gpu`"
)
GPU = "cuda"
METHODS = {
    "auto": ("Stratifier", {"n_clusters": 3}),
    "icluf": ("ICluF", {}),
    "icluf_original": ("ICluF", {"n_clusters": 3, "setting": "original"}),
    "scfa": ("SCFA", {"n_clusters": 3}),
    "snf": ("SNF", {}),
    "nemo": ("NEMO", {}),
    "kmeans": ("ConcatenatedKMeans", {"n_clusters": 3}),
    "consensus": ("ConsensusClustering", {"n_clusters": 3}),
    "learned": ("LearnedFusion", {}),
    "learned_mixed": ("LearnedFusion", {"objective": "mixed", "encoder": ResidualEncoder()}),
    "scfa_risk": ("SCFARisk", {}),
    "cox": ("CoxRisk", {"covariates": ["age"]}),
}
PREDICT_WITHOUT_A_GPU = """
import sys, pandas, stratify, torch
assert not torch.cuda.is_available()
stratify.load(sys.argv[1]).predict(pandas.read_pickle(sys.argv[2])).to_pickle(sys.argv[3])
"""
TRAIN_ON_TWO_GPUS = """
import stratify, torch
from stratify.data.synthetic import make_cohort

model = stratify.LearnedFusion(3, device="cuda", trainer={"strategy": "ddp", "devices": 2}).fit(make_cohort(200, 3))
used = [gpu for gpu in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(gpu)]
assert used == [model.rank_], used
model.history_.to_pickle(f"rank{model.rank_}.pickle")
"""


@pytest.fixture(scope="module")
def halves():
    cohort = make_cohort(300, 3, separation=1.5, missing=0.1)
    return cohort.select(cohort.patients[:200]), cohort.select(cohort.patients[200:])


@pytest.fixture(scope="module", params=METHODS)
def models(request, halves):
    name, options = METHODS[request.param]
    return [getattr(stratify, name)(device=device, **options).fit(halves[0]) for device in ("cpu", GPU)]


def assert_agree(found, expected):
    if expected.dtype.kind == "f":
        assert np.corrcoef(np.log(found), np.log(expected))[0, 1] > 0.99
    else:
        assert adjusted_rand_score(found, expected) > 0.97


def test_the_gpu_agrees_with_the_cpu(models, halves):
    on_cpu, on_gpu = models
    assert on_gpu.prepare(halves[1]).present.device.type == GPU
    for patients in halves:
        assert_agree(on_gpu.predict(patients), on_cpu.predict(patients))


def test_a_model_fitted_on_the_gpu_loads_without_one(models, halves, tmp_path):
    paths = [tmp_path / name for name in ("model", "cohort.pickle", "predicted.pickle")]
    models[1].save(paths[0])
    pd.to_pickle(halves[1], paths[1])
    command = [sys.executable, "-c", PREDICT_WITHOUT_A_GPU, *paths]
    subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)
    assert_agree(pd.read_pickle(paths[2]), models[1].predict(halves[1]))


@pytest.mark.parametrize("precision", ["32", "16-mixed", "bf16-mixed"])
def test_the_first_loss_is_that_of_the_cpu(halves, precision):
    options = {"objective": "mixed", "encoder": ResidualEncoder(), "max_epochs": 1}
    expected = stratify.LearnedFusion(3, device="cpu", **options).fit(halves[0])
    found = stratify.LearnedFusion(3, device=GPU, trainer={"precision": precision}, **options).fit(halves[0])
    assert found.history_["loss"][1] == pytest.approx(expected.history_["loss"][1], rel=1e-2)


def test_tf32_changes_no_result(halves):
    def probabilities():
        return stratify.ICluF(3, device=GPU).fit(halves[0]).predict_proba(halves[1])

    expected = probabilities()
    torch.set_float32_matmul_precision("high")
    try:
        pd.testing.assert_frame_equal(probabilities(), expected, rtol=0, atol=1e-5)
        assert torch.backends.cuda.matmul.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("method", ["auto", "learned", "classifier", "cox"])
def test_a_whole_command_runs(method, tmp_path, capsys):
    assert main([f"method={method}", "trainer=gpu", f"out={tmp_path}"]) == 0
    assert f"on {GPU}" in capsys.readouterr().err and (tmp_path / "report.html").exists()


def test_two_gpus_train_as_one_and_each_rank_keeps_to_its_own(tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    (tmp_path / "train.py").write_text(TRAIN_ON_TWO_GPUS)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    subprocess.run([*torchrun, "train.py"], cwd=tmp_path, check=True, timeout=600)
    expected = stratify.LearnedFusion(3, device=GPU).fit(make_cohort(200, 3)).history_
    for rank in range(2):
        pd.testing.assert_frame_equal(pd.read_pickle(tmp_path / f"rank{rank}.pickle"), expected, atol=1e-3)
