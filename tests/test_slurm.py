"""Opt-in: `scripts/slurm.sh pytest tests/test_slurm.py` starts a one-node Slurm, and submits real jobs to it."""

import os
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import stratify
from stratify.data.synthetic import make_cohort

pytestmark = pytest.mark.skipif(not os.environ.get("STRATIFY_SLURM_TESTS"), reason="needs scripts/slurm.sh")
SCRIPT = str(Path(stratify.__file__).parents[1] / "scripts" / "run.py")
QUICK = ["data.path=cohort", "evidence.resamples=0", "method.compare=[]", "report=false"]
DDP = [SCRIPT, *QUICK, "k=3", "method=learned", "trainer=ddp", "trainer.accelerator=cpu"]


@pytest.fixture(autouse=True)
def cohort(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    cohort = make_cohort(90, 3, n_features=(80, 40), separation=2)
    Path("cohort").mkdir()
    for name, table in {**cohort.omics, "clinical": cohort.clinical}.items():
        table.to_csv(f"cohort/{name}.csv")
    return stratify.read_cohort("cohort")


def run(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600)
    return done.returncode, done.stdout


def sbatch(tasks, *command):
    status, output = run(
        "sbatch", "--wait", f"--ntasks={tasks}", "--output=log", "--wrap", shlex.join(command)
    )
    return status, output + Path("log").read_text()


def test_a_sweep_runs_as_a_job_array_and_gives_the_results_of_python(cohort):
    words = "-m", "hydra/launcher=submitit_slurm", "method=icluf,learned", "k=3", "out=sweep"
    status, output = run(sys.executable, SCRIPT, *words, *QUICK)
    assert status == 0, output
    for name, kind in {"icluf": stratify.ICluF, "learned": stratify.LearnedFusion}.items():
        found = pd.read_csv(f"sweep/method-{name}/subtypes.tsv", sep="\t")["subtype"]
        assert found.tolist() == kind(3, device="cpu").fit(cohort).labels_.tolist()
    assert "ArrayTaskId=1" in run("scontrol", "show", "job")[1]


@pytest.mark.parametrize(
    ("tasks", "launcher", "devices"),
    [
        (2, ["srun"], []),
        (1, [], ["trainer.devices=2"]),
        (2, [], ["trainer.devices=2"]),
        (1, [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"], []),
    ],
    ids=["srun", "one task", "two tasks without srun", "torchrun"],
)
def test_two_ranks_train_as_one_process_does(cohort, tasks, launcher, devices):
    status, output = sbatch(tasks, *launcher, sys.executable, *DDP, "method.max_epochs=3", *devices)
    assert status == 0 and output.count("Training in 2 processes") == 1, output
    (out,) = Path("results").iterdir()
    expected = stratify.LearnedFusion(3, max_epochs=3, device="cpu").fit(cohort)
    pd.testing.assert_frame_equal(stratify.load(out / "model").history_, expected.history_, atol=1e-4)


def test_more_devices_than_tasks_are_refused():
    status, output = run("srun", "--ntasks=2", sys.executable, *DDP, "trainer.devices=3")
    assert status == 1 and "Error: srun started 2 process" in output and "Traceback" not in output


def test_a_cancelled_training_stops_at_once_and_resumes():
    endless = "method.max_epochs=100000", "method.patience=100000", "out=out"
    for log, resumes in ((Path("first"), False), (Path("second"), True)):
        before = {path.stat().st_mtime_ns for path in Path().rglob("last.ckpt")}
        command = (
            "srun",
            "--ntasks=2",
            "--job-name=endless",
            f"--output={log}",
            sys.executable,
            *DDP,
            *endless,
        )
        with subprocess.Popen(command) as job:
            while job.poll() is None and {p.stat().st_mtime_ns for p in Path().rglob("last.ckpt")} <= before:
                time.sleep(0.5)
            run("scancel", "--name=endless")
            assert job.wait(120) != 0
        assert "Interrupted." in log.read_text() and ("Resuming" in log.read_text()) == resumes
