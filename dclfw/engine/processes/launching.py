"""How a job's processes come to be: started by Lightning, by torchrun or by SLURM."""

import math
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
    """How a job's processes are started."""

    needs_new_process: bool
    """Whether the job must move to a process of its own, which Lightning can then run again for each rank."""
    environment: ClusterEnvironment | None
    """What takes the place of the environment that Lightning would detect."""
    requeue_signal: int | None
    """The signal on which the job is handed back to SLURM, if any."""
    processes: int
    """The number of ranks on all nodes."""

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
        if self.processes == 1:
            return "auto"
        return _FROM_A_COPY.sub("ddp", given)


def plan_launch(accelerator: Any, devices: Any, nodes: int, plugins: Sequence[Any] = ()) -> Launch:
    """Return a job's launch. Refuse a trainer whose devices and nodes are not the processes that were started."""
    given = next((plugin for plugin in plugins if isinstance(plugin, ClusterEnvironment)), None)
    by_torchrun = given is None and TorchElasticEnvironment.detect()
    by_slurm = not by_torchrun and SLURMEnvironment.detect() and isinstance(given, SLURMEnvironment | None)
    environment = None
    if by_slurm:
        _check_tasks_are_placed()
        if _slurm_tasks() == 1 and nodes == 1:
            environment = LightningEnvironment()  # one task starts a process for each device, as outside a cluster
    with user_mistakes():  # only a trainer can tell how many devices a value such as "auto" stands for
        trainer: Any = Trainer(
            accelerator=accelerator,
            devices=devices,
            plugins=environment or given,
            logger=False,
            enable_checkpointing=False,
        )
    per_node = trainer.num_devices
    if by_slurm and environment is None:
        _check_slurm(per_node, nodes)
    if by_torchrun:
        _check_torchrun(per_node, nodes)
    starts_more = per_node > 1 and not trainer.strategy.cluster_environment.creates_processes_externally
    return Launch(
        needs_new_process=starts_more and not can_relaunch(),
        environment=environment,
        requeue_signal=_requeue_signal(given) if by_slurm else None,
        processes=per_node * nodes,
    )


def _slurm_tasks() -> int:
    return int(os.environ["SLURM_NTASKS"])


def _requeue_signal(given: ClusterEnvironment | None) -> int | None:
    """Return the signal that requeues a SLURM job, as the user's ``SLURMEnvironment`` sets it if they gave one."""
    if not isinstance(given, SLURMEnvironment):
        return signal.SIGUSR1
    return given.requeue_signal if given.auto_requeue else None


def _check_tasks_are_placed() -> None:
    """Refuse a SLURM job that has several tasks, and does not say how many are on each node."""
    tasks = _slurm_tasks()
    if tasks > 1 and "SLURM_NTASKS_PER_NODE" not in os.environ:
        job_nodes = int(os.environ.get("SLURM_NNODES", 1))
        reason = f"The job has --ntasks={tasks}, which Lightning cannot place."
        raise _refusal_with_sbatch_lines(reason, job_nodes, math.ceil(tasks / job_nodes))


def _check_slurm(per_node: int, nodes: int) -> None:
    tasks = _slurm_tasks()
    job_nodes = int(os.environ.get("SLURM_NNODES", nodes))
    if tasks != per_node * nodes or job_nodes != nodes:
        reason = f"SLURM has started {tasks} task(s) on {job_nodes} node(s), but {_describe_trainer(per_node, nodes)}."
        raise _refusal_with_sbatch_lines(reason, max(nodes, job_nodes), max(per_node, tasks // job_nodes))


def _check_torchrun(per_node: int, nodes: int) -> None:
    started = int(os.environ["WORLD_SIZE"])
    if started != per_node * nodes:
        started_here = int(os.environ.get("LOCAL_WORLD_SIZE", started))
        raise UserError(
            f"torchrun has started {started} process(es), but {_describe_trainer(per_node, nodes)}. "
            f"Add --trainer.devices {started_here} --trainer.num_nodes {started // started_here}."
        )


def _describe_trainer(per_node: int, nodes: int) -> str:
    return f"the trainer has {per_node} device(s) on each of {nodes} node(s)"


def _refusal_with_sbatch_lines(reason: str, nodes: int, per_node: int) -> UserError:
    return UserError(
        f"{reason} It takes one task for each device, and every task must see all of its node's GPUs:\n"
        f"  #SBATCH --nodes={nodes}\n"
        f"  #SBATCH --ntasks-per-node={per_node}\n"
        f"  #SBATCH --gpus-per-node={per_node}\n"
        f"  srun dclfw ... --trainer.num_nodes {nodes} --trainer.devices {per_node}"
    )
