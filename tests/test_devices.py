"""Choosing a GPU, against a stand-in for torch.cuda."""

import contextlib
import warnings

import pytest
import torch

import stratify
from stratify.cli.jobs.launch import launch
from stratify.cli.main import main
from stratify.cli.terminal import Terminal
from stratify.data.synthetic import make_cohort
from stratify.devices import resolve_device

COHORT = make_cohort(60, 2, n_features=(30, 20), separation=2)
# What PyTorch warns of and raises: see `_warn_unsupported_code` in torch.cuda, and c10/cuda/CUDAFunctions.cpp.
OLD_CARD = (
    "Found GPU0 Tesla P100 which is of compute capability (CC) 6.0.\nReinstall the same version against",
    "CUDA error: no kernel image is available for execution on the device\nCompile with TORCH_USE_CUDA_DSA",
)
OLD_DRIVER = (None, "The NVIDIA driver on your system is too old (found version 11040). Please update")


class Cuda:
    """Four GPUs. Records the ones that are touched, and computes on the CPU."""

    def __init__(self):
        self.count, self.fault, self.touched = 4, None, set()

    def device(self, device):
        self.touched.add(device.index or 0)
        return contextlib.nullcontext()

    def ones(self, *size, device=None, ones=torch.ones, **options):
        if device is None or torch.device(device).type != "cuda":
            return ones(*size, device=device, **options)
        self.device(device)
        if self.fault is not None:
            if self.fault[0]:
                warnings.warn(self.fault[0], stacklevel=1)
            raise RuntimeError(self.fault[1])
        return ones(*size)


@pytest.fixture
def cuda(monkeypatch, tmp_path):
    cuda = Cuda()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda.count)
    monkeypatch.setattr(torch.cuda, "device", cuda.device)
    monkeypatch.setattr(torch, "ones", cuda.ones)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3")
    return cuda


@pytest.mark.parametrize(
    ("fault", "remedy"), [(OLD_CARD, "Reinstall the same"), (OLD_DRIVER, "Please update")]
)
def test_a_gpu_that_fails_is_passed_over_with_its_remedy_unless_it_was_asked_for(cuda, fault, remedy):
    cuda.fault = fault
    with pytest.warns(RuntimeWarning, match=f"(?s)runs on the CPU.*{remedy}"):
        model = stratify.ConcatenatedKMeans(2).fit(COHORT)
    assert model.prepare(COHORT).present.device.type == "cpu"
    for name, trainer in (("cuda", None), ("auto", {"strategy": "ddp", "devices": 2})):
        with pytest.raises(stratify.InputError, match=remedy):
            resolve_device(name, trainer)
    cuda.fault = None  # as when another program frees the memory
    assert resolve_device("auto").type == "cuda"


def test_a_command_prints_the_remedy(cuda, capsys):
    cuda.fault = OLD_CARD
    quick = ["method=kmeans", "k=2", "evidence.resamples=0", "report=false"]
    assert main(quick) == 0
    assert capsys.readouterr().out.count("Reinstall the same") == 1
    assert main([*quick, "trainer=gpu"]) == 1
    assert "Reinstall the same" in capsys.readouterr().err


def test_only_a_machine_without_a_gpu_falls_back_in_silence(cuda, monkeypatch):
    cuda.count = 0
    with warnings.catch_warnings(action="error"):
        assert resolve_device("auto").type == "cpu"
    monkeypatch.setattr(torch.cuda, "device_count", lambda: warnings.warn("Error 804", stacklevel=1) or 0)
    with pytest.warns(RuntimeWarning, match="Error 804"):
        assert resolve_device("auto").type == "cpu"


@pytest.mark.parametrize(
    ("variables", "name", "devices", "own"),
    [
        ({}, "cpu", None, set()),
        ({}, "cuda:2", None, {2}),
        ({}, "auto", [2, 3], {2}),
        ({"LOCAL_RANK": "1"}, "auto", "2,3", {3}),
        ({"LOCAL_RANK": "1", "SLURM_LOCALID": "0"}, "cuda:0", 2, {1}),
        ({"SLURM_LOCALID": "3"}, "gpu", "auto", {3}),
        ({"SLURM_LOCALID": "2"}, "auto", None, {2}),
        ({"SLURM_LOCALID": "5"}, "auto", None, {0}),
    ],
)
def test_a_rank_prepares_its_patients_on_its_own_gpu_alone(cuda, monkeypatch, variables, name, devices, own):
    for item in variables.items():
        monkeypatch.setenv(*item)
    monkeypatch.setattr(stratify.Prepared, "to", lambda _, device: device)
    trainer = devices and {"strategy": "ddp", "devices": devices}
    device = stratify.LearnedFusion(device=name, trainer=trainer).prepare_training(COHORT)
    assert cuda.touched == own == ({device.index or 0} if device.type == "cuda" else set())


@pytest.mark.parametrize(("fault", "device"), [(None, "cuda:2"), (OLD_DRIVER, "cpu")])
def test_a_sweep_touches_only_the_gpus_that_it_was_given(cuda, tmp_path, capsys, fault, device):
    cuda.fault, jobs = fault, dict.fromkeys("ab", {"trainer": {"accelerator": "auto"}})  # noqa: RUF024
    options = {"launcher_options": [], "gpus": [2], "folder": tmp_path / "jobs", "terminal": Terminal()}
    assert launch(lambda _, device: device, jobs, **options) == {"a": device, "b": device}
    assert cuda.touched == {2}
    assert capsys.readouterr().out.count("Please update") == (fault is not None)
