import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import pytest
import torch

from stratify.cli.jobs.launch import launch
from stratify.cli.jobs.resources import DevicePool, make_pool
from stratify.cli.terminal import Terminal
from stratify.errors import InputError


def run_jobs(tmp_path, launcher_options, actions):
    # Nested, so that worker processes get it by value.
    def work(settings, device):
        if settings["action"] == "raise":
            raise ZeroDivisionError("no good")
        if settings["action"] == "die":
            os._exit(1)
        Path(settings["action"]).write_text(device)

    jobs = {name: {"action": action, "trainer": {"accelerator": "cpu"}} for name, action in actions.items()}
    folder, terminal = tmp_path / "it's (a), folder", Terminal(quiet=True)
    return launch(work, jobs, launcher_options=launcher_options, gpus=None, folder=folder, terminal=terminal)


def test_a_failed_job_does_not_stop_the_rest(tmp_path):
    results = run_jobs(tmp_path, [], {"a": "raise", "b": "work"})
    assert results == {"a": "ZeroDivisionError: no good", "b": None}
    assert Path("work").read_text() == "cpu"


def test_a_job_whose_process_dies_does_not_stop_the_rest(tmp_path):
    options = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=1"]
    results = run_jobs(tmp_path, options, {"a": "die", "b": "work"})
    assert "killed" in results["a"]
    assert results["b"] is None and Path("work").read_text() == "cpu"


@pytest.mark.parametrize(
    ("options", "message"),
    [(["hydra/launcher=jobib"], "Choose from: basic, joblib"), (["hydra.launcher.n_jobs=2"], "n_jobs")],
)
def test_a_wrong_launcher_option_is_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run_jobs(tmp_path, options, {"a": "work"})


def test_slurm_jobs_are_submitted_with_their_resources(tmp_path, monkeypatch):
    for command in ("sbatch", "srun"):
        (tmp_path / command).write_text(
            f'#!/bin/sh\ncp "$1" "{tmp_path}/script"\necho "queue closed" >&2\nexit 1\n'
        )
        (tmp_path / command).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    with pytest.raises(InputError, match=r"started no job.*queue closed"):
        run_jobs(tmp_path, ["hydra/launcher=submitit_slurm", "hydra.launcher.gpus_per_node=1"], {"a": "work"})
    assert "--gpus-per-node=1" in (tmp_path / "script").read_text()


def test_each_running_job_holds_a_free_gpu(tmp_path):
    """One long job keeps its GPU until all the short ones are through, so they must all get the other.
    By job number modulo the GPU count, every second one would join the long job."""
    pool = DevicePool(tmp_path, ("cuda:3", "cuda:7"), threads=1)

    def job(seconds):
        with pool.lease() as device:
            start = time.monotonic()
            time.sleep(seconds)
            return start, time.monotonic(), device

    with pool.lease() as taken, ThreadPoolExecutor(3) as workers:
        spans = sorted(workers.map(job, [0.05, 0.01, 0.1, 0.02, 0.01]))
    assert {device for _, _, device in spans} == set(pool.devices) - {taken}
    assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans))


def test_a_failed_job_gives_its_gpu_back(tmp_path):
    pool = DevicePool(tmp_path, ("cuda:0", "cuda:1"), threads=1)
    with pytest.raises(RuntimeError), pool.lease():
        raise RuntimeError
    with pool.lease() as device:
        assert device == "cuda:0"


@pytest.fixture
def server(monkeypatch):
    """Four GPUs and sixteen cores."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 16)


@pytest.mark.parametrize(
    ("accelerator", "gpus", "at_once", "n_jobs", "devices", "threads"),
    [
        ("auto", None, None, 24, ["cuda:0", "cuda:1", "cuda:2", "cuda:3"], 4),
        ("gpu", [1, 3], None, 24, ["cuda:1", "cuda:3"], 8),
        ("gpu", [1, 3], 8, 24, ["cuda:1", "cuda:3"], 8),
        ("cpu", None, None, 24, ["cpu"] * 16, 1),
        ("cpu", None, 4, 24, ["cpu"] * 4, 4),
        ("cpu", None, None, 2, ["cpu"] * 2, 8),
    ],
)
def test_gpus_and_threads_are_shared_out(
    server, tmp_path, accelerator, gpus, at_once, n_jobs, devices, threads
):
    pool = make_pool(tmp_path, accelerator, gpus, at_once, n_jobs)
    assert (list(pool.devices), pool.threads) == (devices, threads)


def test_a_gpu_that_is_not_there_is_refused(server, tmp_path):
    with pytest.raises(InputError, match="finds 4 GPUs"):
        make_pool(tmp_path, "auto", [4], None, 2)
