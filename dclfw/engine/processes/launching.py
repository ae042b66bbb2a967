"""How a job's processes come to be: started by Lightning, by torchrun or by SLURM."""

import os
import re
import signal
from collections.abc import Sequence
from typing import Any, NamedTuple

from lightning import Trainer
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy

from dclfw.base.errors import UserError
from dclfw.config.experiment import user_mistakes
from dclfw.engine.processes.apart import can_relaunch

# Under these, Lightning trains a copy of the trainer, and what its loggers and monitors found would be lost.
_FROM_A_COPY = re.compile(r"^ddp_(spawn|fork|notebook)")


class Launch(NamedTuple):
    apart: bool
    """Whether the job must move to a process of its own, which Lightning can then run again for each rank."""
    environment: ClusterEnvironment | None
    """What takes the place of the environment that Lightning would detect."""
    requeue_signal: int | None
    processes: int

    def plugins(self, given: Sequence[Any]) -> list[Any]:
        """Return a trainer's plugins for this launch."""
        if self.environment is None:
            return list(given)
        return [self.environment, *(plugin for plugin in given if not isinstance(plugin, ClusterEnvironment))]

    def strategy(self, given: Any) -> Any:
        """Return the trainer's strategy, with ``ddp`` in place of its spawning and forking kinds."""
        if isinstance(given, DDPStrategy) and self.processes > 1:
            given._start_method = "popen"
        if not isinstance(given, str) or not _FROM_A_COPY.match(given):
            return given
        return _FROM_A_COPY.sub("ddp", given) if self.processes > 1 else "auto"


def plan_launch(accelerator: Any, devices: Any, nodes: int, plugins: Sequence[Any] = ()) -> Launch:
    """Check a trainer's devices and nodes against the processes that its launcher has started."""
    own = next((plugin for plugin in plugins if isinstance(plugin, ClusterEnvironment)), None)
    by_torchrun = own is None and TorchElasticEnvironment.detect()
    by_slurm = not by_torchrun and SLURMEnvironment.detect() and isinstance(own, SLURMEnvironment | None)
    tasks = int(os.environ["SLURM_NTASKS"]) if by_slurm else 0
    if tasks > 1 and "SLURM_NTASKS_PER_NODE" not in os.environ:
        job_nodes = int(os.environ.get("SLURM_NNODES", 1))
        raise _refusal(
            f"The job has --ntasks={tasks}, which Lightning cannot place.", job_nodes, -(-tasks // job_nodes)
        )
    # One task can start a process for each of its devices, as it would outside a cluster.
    environment = LightningEnvironment() if tasks == 1 and nodes == 1 else None
    with user_mistakes():
        trainer: Any = Trainer(
            accelerator=accelerator,
            devices=devices,
            plugins=environment or own,
            logger=False,
            enable_checkpointing=False,
        )
    each = trainer.num_devices
    asked = f"the trainer has {each} device(s) on each of {nodes} node(s)"
    if by_slurm and not environment:
        job_nodes = int(os.environ.get("SLURM_NNODES", nodes))
        if (tasks, job_nodes) != (each * nodes, nodes):
            reason = f"SLURM has started {tasks} task(s) on {job_nodes} node(s), but {asked}."
            raise _refusal(reason, max(nodes, job_nodes), max(each, tasks // job_nodes))
    if by_torchrun and (started := int(os.environ["WORLD_SIZE"])) != each * nodes:
        local = int(os.environ.get("LOCAL_WORLD_SIZE", started))
        raise UserError(
            f"torchrun has started {started} process(es), but {asked}. "
            f"Add --trainer.devices {local} --trainer.num_nodes {started // local}."
        )
    starts_more = each > 1 and not trainer.strategy.cluster_environment.creates_processes_externally
    requeues = by_slurm and getattr(own, "auto_requeue", True)
    number = getattr(own, "requeue_signal", signal.SIGUSR1) if requeues else None
    return Launch(starts_more and not can_relaunch(), environment, number, each * nodes)


def _refusal(reason: str, nodes: int, each: int) -> UserError:
    return UserError(
        f"{reason} It takes one task for each device, and every task must see all of its node's GPUs:\n"
        f"  #SBATCH --nodes={nodes}\n"
        f"  #SBATCH --ntasks-per-node={each}\n"
        f"  #SBATCH --gpus-per-node={each}\n"
        f"  srun dclfw ... --trainer.num_nodes {nodes} --trainer.devices {each}"
    )
