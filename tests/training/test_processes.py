"""Training under Slurm and torchrun, and when it is told to stop."""

import signal
import subprocess
import sys

import pytest
import torch
from fit_process import Terminate, fit, gradients, in_processes, loopback, sbatch, srun, torchrun
from pytorch_lightning import Callback
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy

from stratify import InputError
from stratify.training.runner import quiet_trainer

CPU = torch.device("cpu")
LAUNCHES = {
    "srun": (srun, {}),
    "srun on two nodes": (lambda rank: srun(rank, nodes=2), {"devices": "auto"}),
    "torchrun inside sbatch": (lambda rank: sbatch(1) | torchrun(rank), {"devices": 2}),
}


@pytest.fixture
def environment(monkeypatch):
    return lambda variables: [monkeypatch.setenv(*item) for item in variables.items()]


@pytest.mark.parametrize("launch", LAUNCHES)
def test_two_launched_processes_give_the_gradients_of_one(launch, tmp_path):
    variables, options = LAUNCHES[launch]
    address = loopback()
    environments = [variables(rank) | address for rank in range(2)]
    codes, found = in_processes(gradients, environments, tmp_path, strategy="ddp", **options)
    assert codes == [0, 0]
    expected = gradients()[2]
    assert min(values.abs().max() for values in expected[-1]) > 0
    for rank in range(2):
        torch.testing.assert_close(found[rank], (rank, 2, expected), rtol=0, atol=1e-5)


@pytest.mark.parametrize("variables", [sbatch(1), sbatch(2), srun(0, tasks=1)], ids=["1", "2", "srun"])
def test_one_process_of_a_slurm_job_starts_the_other_rank_itself(variables, environment):
    environment(variables)
    with quiet_trainer(CPU, strategy="ddp", devices=2) as trainer:
        assert trainer.world_size == 2
        assert not trainer.strategy.cluster_environment.creates_processes_externally


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        (srun(0), {"devices": 3}, "srun started 2 process"),
        (srun(0), {"devices": 1}, "srun started 2 process"),
        (srun(0), {"num_nodes": 2}, "each of 1 node"),
        (torchrun(1), {"devices": 4}, "torchrun started 2 process"),
        (srun(0, 4, 2) | {"SLURM_STEP_TASKS_PER_NODE": "3,1"}, {}, "--ntasks-per-node"),
        (sbatch(2), {"num_nodes": 2}, "nothing starts the other nodes"),
        ({}, {"strategy": "ddp_spawn", "devices": 2}, "trains copies"),
    ],
)
def test_ranks_that_would_never_meet_are_refused(variables, options, message, environment):
    environment(variables)
    with pytest.raises(InputError, match=message), quiet_trainer(CPU, **{"strategy": "ddp"} | options):
        pass


@pytest.mark.parametrize(
    ("hosts", "first"), [("gpu[03-05,09],login", "gpu03"), ("a,b[1-2]", "a"), ("r[1,4]n[2-3]", "r1n2")]
)
def test_the_ranks_of_several_nodes_meet_on_the_first(hosts, first, environment):
    environment(srun(3, 4, 2) | {"SLURM_STEP_NODELIST": hosts})
    with quiet_trainer(CPU, strategy="ddp") as trainer:  # nothing connects before a fit
        assert (trainer.global_rank, trainer.world_size) == (3, 4)
        assert trainer.strategy.cluster_environment.main_address == first


def test_a_fit_on_one_device_is_no_rank_of_its_job(environment, monkeypatch, tmp_path):
    environment(srun(1))
    monkeypatch.setattr("pytorch_lightning.utilities.rank_zero_only.rank", 1)  # as read at import
    assert fit(default_root_dir=tmp_path).rank_ == 0
    assert list(tmp_path.rglob("metrics.csv")) and not list(tmp_path.rglob("*profile*"))


def test_a_strategy_serves_several_fits_and_a_users_own_environment_is_kept(environment):
    environment(sbatch(2))
    options = {"strategy": DDPStrategy(), "devices": 2, "plugins": SLURMEnvironment()}
    for _ in range(2):
        with quiet_trainer(CPU, **options) as trainer:
            assert trainer.strategy.cluster_environment is options["plugins"]


@pytest.mark.parametrize("hook", ["on_train_batch_end", "on_train_end"])
def test_sigterm_ends_a_fit_as_it_ends_any_program(hook, tmp_path):
    options = {"callbacks": [Terminate(hook)], "default_root_dir": tmp_path}
    assert in_processes(gradients, [{}], tmp_path, **options) == ([-signal.SIGTERM], [])
    assert list(tmp_path.rglob("events.out.tfevents.*"))


def test_a_failed_fit_ends_the_ranks_that_it_started_and_is_not_killed_for_it():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as rank:
        with pytest.raises(KeyboardInterrupt), quiet_trainer(CPU, strategy="ddp", devices=2) as trainer:
            trainer.strategy.launcher.procs.append(rank)
            raise KeyboardInterrupt
        assert rank.returncode == -signal.SIGKILL and not trainer.strategy.launcher.procs


def test_a_programs_own_signal_handlers_decide_and_are_restored():
    class TakesSignals(Callback):
        def setup(self, *_, **__):
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)

    received, numbers = [], (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
    previous = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        before = list(map(signal.getsignal, numbers))
        model = fit(callbacks=[Terminate("on_train_start"), TakesSignals()])
        assert list(map(signal.getsignal, numbers)) == before
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert received == [signal.SIGTERM] and model.history_.index[-1] == 2
