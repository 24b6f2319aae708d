"""The processes that srun or torchrun started, and this one's place among them."""

import os
import re
from dataclasses import dataclass
from typing import Any

from stratify.errors import InputError


@dataclass(frozen=True)
class Launch:
    launcher: str
    n_nodes: int
    per_node: int
    variables: dict[str, str]  # what torchrun would have set, for Lightning to read


def current_launch() -> Launch | None:
    """None unless a launcher has started all the ranks. A Slurm job's script is one process, whatever --ntasks is."""
    env = os.environ
    if "TORCHELASTIC_RUN_ID" in env:  # first, since srun may have started torchrun
        world = int(env["WORLD_SIZE"])
        per_node = int(env.get("LOCAL_WORLD_SIZE", world))
        return Launch("torchrun", world // per_node, per_node, {})
    # Only srun sets a step's variables. With --pty it gives a shell to its first task, and ends the others.
    tasks = int(env.get("SLURM_STEP_NUM_TASKS", 1))
    if tasks == 1 or ("SLURM_PTY_PORT" in env and os.isatty(0)):
        return None
    if "," in env.get("SLURM_STEP_TASKS_PER_NODE", ""):
        raise InputError("DDP needs as many tasks on each node. Give srun --ntasks-per-node.")
    n_nodes = int(env.get("SLURM_STEP_NUM_NODES", 1))
    # Steps and jobs that share a node meet on different ports.
    port = 15_000 + (int(env["SLURM_JOB_ID"]) * 16 + int(env.get("SLURM_STEP_ID", 0))) % 16_000
    variables = {
        "LOCAL_RANK": env["SLURM_LOCALID"],
        "NODE_RANK": env["SLURM_NODEID"],
        "MASTER_ADDR": env.get("MASTER_ADDR")
        or (_first_host(env["SLURM_STEP_NODELIST"]) if n_nodes > 1 else "127.0.0.1"),
        "MASTER_PORT": env.get("MASTER_PORT", str(port)),
    }
    return Launch("srun", n_nodes, tasks // n_nodes, variables)


def local_rank() -> int:
    """This process's number on its node, whether Lightning, torchrun or srun started it."""
    return int(os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", 0)))


def listed_devices(devices: Any) -> list[int] | None:
    """The GPUs in a Trainer's `devices`, if it names them as [1, 3] or "1,3" and does not count them."""
    if isinstance(devices, str) and "," in devices:
        devices = devices.rstrip(",").split(",")
    is_list = isinstance(devices, list | tuple) and all(str(index).strip().isdigit() for index in devices)
    return list(map(int, devices)) if is_list else None


def _first_host(hosts: str) -> str:
    """gpu03 of gpu[03-05,09],login."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", hosts).partition(",")[0]
