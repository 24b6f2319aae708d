"""Fits in processes of their own, and the variables that Slurm and torchrun give those."""

import multiprocessing
import os
import signal
import socket

import torch
from pytorch_lightning import Callback

from stratify import LearnedFusion
from stratify.data.synthetic import make_cohort
from stratify.nn.encoders import ResidualEncoder

# Importing takes longer than these fits, so the processes share it.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["stratify.methods.learned.learned_fusion", "stratify.training.fitting", "torch._dynamo"]
)


def sbatch(tasks):
    job = {"JOB_ID": 7, "JOB_NAME": "fit.sh", "NTASKS": tasks, "NNODES": 1, "NODELIST": "localhost"}
    return _slurm(**job, NTASKS_PER_NODE=tasks, PROCID=0, LOCALID=0, NODEID=0)


def srun(rank, tasks=2, nodes=1):
    """As after `srun --ntasks`, which does not set SLURM_NTASKS_PER_NODE."""
    node, local = divmod(rank, tasks // nodes)
    job = {name: value for name, value in sbatch(tasks).items() if name != "SLURM_NTASKS_PER_NODE"}
    step = _slurm(STEP_ID=0, STEP_NUM_TASKS=tasks, STEP_NUM_NODES=nodes, STEP_NODELIST="localhost")
    return job | step | _slurm(PROCID=rank, LOCALID=local, NODEID=node, NNODES=nodes)


def torchrun(rank):
    ranks = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    return ranks | {"GROUP_RANK": "0", "TORCHELASTIC_RUN_ID": "none"}


def _slurm(**variables):
    return {f"SLURM_{name}": str(value) for name, value in variables.items()}


def loopback():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}


class Gradients(Callback):
    def __init__(self):
        self.steps = []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.world_size = trainer.world_size
        self.steps.append([one.grad.clone() for one in module.parameters() if one.grad is not None])


class Terminate(Callback):
    """Sends SIGTERM to its own process from one hook."""

    def __init__(self, hook):
        self.hook = hook

    def setup(self, *_, **__):
        setattr(self, self.hook, lambda *_: signal.raise_signal(signal.SIGTERM))


def fit(**trainer):
    cohort = make_cohort(71, 3, n_features=(40, 30), separation=1.5, missing=0.1)
    options = {"objective": "mixed", "encoder": ResidualEncoder(4), "max_epochs": 2, "n_iterations": 2}
    return LearnedFusion(3, trainer=trainer, device="cpu", **options).fit(cohort)


def gradients(callbacks=(), **trainer):
    record = Gradients()
    return fit(callbacks=[record, *callbacks], **trainer).rank_, record.world_size, record.steps


def in_processes(work, environments, folder, **arguments):
    """Call `work` in one process for each environment. Returns their exit codes, and what they returned."""
    paths = [folder / f"{number}.pt" for number in range(len(environments))]
    processes = [
        PROCESSES.Process(target=_work, args=(work, variables, path, arguments))
        for variables, path in zip(environments, paths, strict=True)
    ]
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(120)
        return [process.exitcode for process in processes], [torch.load(p) for p in paths if p.exists()]
    finally:
        for process in processes:
            process.kill()


def _work(work, variables, path, arguments):
    os.environ.update(variables)
    torch.set_num_threads(1)
    torch.save(work(**arguments), path)


def run_command(words, directory):
    from stratify.cli.main import main

    os.chdir(directory)
    return main(words)
