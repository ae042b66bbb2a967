"""Where a run stands, and the learning rates and random draws that follow from that."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from lightning.pytorch.callbacks import LearningRateMonitor
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from dclfw.base.errors import UserError
from dclfw.data.contract import HasBatchSize
from dclfw.modules import counters
from dclfw.optim.optimizers import AdamW, Optimizer
from dclfw.optim.regrouping import Names, names_by_group, regroup_on_loading
from dclfw.optim.schedule import OWN_RATE, Schedule
from dclfw.optim.torch_optim import OptimizerFunction, SchedulerFunction, as_optimizer, as_schedule


def run_seed() -> int:
    """Return the seed that ``seed_everything`` has set, or else 0."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0))


class ScheduledModule(LightningModule):
    """Keeps ``progress``, from 0 to 1, and sets the optimizer's rates by it. A training step calls ``_begin_step``."""

    def __init__(
        self, optimizer: Optimizer | OptimizerFunction | None, schedule: Schedule | SchedulerFunction | None
    ) -> None:
        super().__init__()
        self.optimizer_settings = as_optimizer(optimizer or AdamW())
        self.schedule = as_schedule(schedule or Schedule())
        self.progress = 0.0
        self._step = 0
        self._total_steps = 1
        self._steps_per_epoch = 1
        self._batch_size = 1
        self._saved_groups: Names | None = None  # of the checkpoint that the run goes on from

    @property
    def datamodule(self) -> object:
        """The trainer's datamodule, or None without a trainer or with plain loaders."""
        return None if self._trainer is None else self.trainer.datamodule  # type: ignore[attr-defined]

    def configure_optimizers(self) -> Any:
        settings = self.optimizer_settings
        own = settings.overrides({name: tensor for name, tensor in self.named_parameters() if tensor.requires_grad})
        for tensor, share in self._rate_shares().items():
            group = own.get(tensor, {})
            own[tensor] = {**group, OWN_RATE: share * group.get(OWN_RATE, settings.lr)}
        optimizer = settings.build(self.parameters(), own)
        if self._saved_groups is not None:
            regroup_on_loading(optimizer, self, self._saved_groups)

        def factor() -> float:
            if settings.reference_batch and not isinstance(self.datamodule, HasBatchSize):
                raise UserError("With this scheduler, reference_batch needs a datamodule that has a batch_size.")
            return self._batch_factor()

        scheduler = self.schedule.scheduler_config(optimizer, factor)
        return optimizer if scheduler is None else {"optimizer": optimizer, "lr_scheduler": scheduler}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def on_train_start(self) -> None:
        steps = self.trainer.estimated_stepping_batches
        if not 0 < steps < math.inf:
            raise UserError("The schedule needs the run's length. Set --trainer.max_epochs or --trainer.max_steps.")
        self._total_steps = int(steps)
        batches = min(self.trainer.num_training_batches, steps * self.trainer.accumulate_grad_batches)
        self._steps_per_epoch = math.ceil(batches / self.trainer.accumulate_grad_batches)
        self._batch_size = self._stated_batch_size()
        self._show_rates(self._step_at(*counters.resume_point(self.trainer)))

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self._set_rates(optimizer, self._step)
        lr = float(optimizer.param_groups[0]["lr"])
        self.log("step/lr", torch.full((), lr, device=self.device))  # a float would be copied there, and wait

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self._after_step()
        self.progress = (self._step + 1) / self._total_steps
        self._show_rates(self._step + 1)

    def on_train_epoch_end(self) -> None:
        # Lightning would step a plateau scheduler after the epoch's checkpoint, so a resumed run would miss that step.
        if not self.trainer.is_last_batch:
            return
        for config in self.trainer.lr_scheduler_configs:
            if config.reduce_on_plateau and config.monitor in self.trainer.callback_metrics:
                config.scheduler.step(self.trainer.callback_metrics[config.monitor])  # type: ignore[arg-type]

    def _group_names(self) -> Names | None:
        """Return the names of the parameters in each of the optimizer's groups, if there is an optimizer."""
        if self._trainer is None or not self.trainer.optimizers:
            return None
        return names_by_group(self.trainer.optimizers[0], self)

    def _rate_shares(self) -> Mapping[Any, float]:
        """Return the share of the learning rate for each parameter that does not get all of it."""
        return {}

    def _after_step(self) -> None:
        """Act after each of the optimizer's steps, at its ``progress``. Under accumulation, batches end more often."""

    def _begin_step(self, ids: Tensor, batch_idx: int) -> None:
        self._batch_size = len(ids)
        self._step = self._step_at(self.current_epoch, batch_idx)
        self.progress = self._step / self._total_steps

    def _step_at(self, epoch: int, batch: int) -> int:
        # By epochs and not by Lightning's count of steps, so that the schedule survives a change of the global batch.
        if self._total_steps == self.trainer.max_steps:
            return self.global_step
        return epoch * self._steps_per_epoch + batch // self.trainer.accumulate_grad_batches

    def _set_rates(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        settings = self.optimizer_settings
        global_batch = self._global_batch(self._batch_size)
        position = step, self._total_steps, self._steps_per_epoch
        self.schedule.set_own_rates(optimizer, settings.batch_factor(global_batch), *position)
        rate = self.schedule.lr(settings.peak_lr(global_batch), *position)
        settings.prepare_step(optimizer, rate, step / self._total_steps)

    def _show_rates(self, step: int) -> None:
        """Set the rates of ``step`` before it begins, which is when ``LearningRateMonitor`` reads them."""
        if any(isinstance(callback, LearningRateMonitor) for callback in self.trainer.callbacks):  # type: ignore[attr-defined]
            self._set_rates(self.trainer.optimizers[0], step)

    def _peak_rate(self, network: nn.Module) -> float:
        """Return the highest learning rate that any parameter of ``network`` has at the schedule's peak."""
        parameters = set(network.parameters())
        rates = []
        for group in self.trainer.optimizers[0].param_groups:
            if parameters.intersection(group["params"]):
                scaled = group.get(OWN_RATE, self.optimizer_settings.lr) * self._batch_factor()
                rates.append(group.get("initial_lr") or scaled)  # a torch scheduler sets the first
        return max(rates, default=0)

    def _stated_batch_size(self) -> int:
        """Return the datamodule's batch size, or else that of the latest step."""
        data = self.datamodule
        return data.batch_size if isinstance(data, HasBatchSize) else self._batch_size

    def _batch_factor(self) -> float:
        return self.optimizer_settings.batch_factor(self._global_batch(self._stated_batch_size()))

    def _global_batch(self, batch_size: int) -> int:
        return batch_size * self.trainer.world_size * self.trainer.accumulate_grad_batches

    @contextmanager
    def _seeded(self, *position: int) -> Iterator[None]:
        """Make the block's draws follow from the run's seed and ``position`` alone, and then restore the generators."""
        entropy = np.random.SeedSequence((run_seed(), *position))
        seed = int(entropy.generate_state(1)[0])
        on_gpu = self.device.type == "cuda"
        with torch.random.fork_rng([self.device] if on_gpu else []):
            torch.default_generator.manual_seed(seed)
            if on_gpu:
                torch.cuda.manual_seed(seed)
            yield
