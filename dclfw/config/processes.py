"""How many processes a trainer's settings stand for, and how many a launcher has started."""

import os
from typing import Any, NamedTuple

import torch
from lightning.pytorch.plugins.environments import (
    LSFEnvironment,
    MPIEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from dclfw.base.devices import uses_cuda


class Started(NamedTuple):
    """The processes of a launcher, as a trainer's arguments."""

    devices: int | str
    num_nodes: int


def devices_per_node(accelerator: Any, devices: Any) -> int:
    """Return how many devices any form of ``trainer.devices`` stands for here. The trainer refuses a wrong one."""
    if isinstance(devices, str) and "," in devices:
        devices = [index for index in devices.split(",") if index.strip()]
    if isinstance(devices, list | tuple):
        return max(1, len(devices))
    if str(devices).isdecimal():
        return max(1, int(devices))
    return torch.cuda.device_count() if uses_cuda(accelerator) else 1


def process_count(trainer: dict[str, Any]) -> int:
    """Return the number of ranks on all nodes for a config's ``trainer`` section."""
    per_node = devices_per_node(trainer.get("accelerator", "auto"), trainer.get("devices", "auto"))
    return per_node * max(1, trainer.get("num_nodes") or 1)


def started_processes() -> Started | None:
    """Return the processes that a launcher such as torchrun or srun has started, or None if this is the only one."""
    if TorchElasticEnvironment.detect():
        count = int(os.environ["WORLD_SIZE"])
        per_node = int(os.environ.get("LOCAL_WORLD_SIZE", count))
    elif SLURMEnvironment.detect():
        count = int(os.environ["SLURM_NTASKS"])
        per_node = max(1, count // int(os.environ.get("SLURM_NNODES", 1)))
    elif LSFEnvironment.detect() or MPIEnvironment.detect():  # which start a process for each device
        return Started("auto", 1)
    else:
        return None
    return Started(per_node, count // per_node) if count > 1 else None
