"""The monitor of each epoch's training and validation loss."""

from typing import Any

import torch
from lightning import LightningModule, Trainer
from torch import Tensor

from dclfw.base import distributed
from dclfw.callbacks.base import Diagnostic, field


class LossMonitor(Diagnostic):
    """Logs ``train/loss`` and ``val/loss`` as means over images, and with several terms ``train/<term>/loss``."""

    def __init__(self) -> None:
        super().__init__()
        # For each stage and key, a tensor (2,): the loss summed over this rank's images, and their number.
        self._sums: dict[str, dict[str, Tensor]] = {"train": {}, "val": {}}

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *args: Any) -> None:
        # Lightning has divided the loss by the number of accumulated batches.
        self._add("train", outputs, trainer.accumulate_grad_batches)

    def on_validation_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *args: Any) -> None:
        self._add("val", outputs, 1)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._finish(trainer, module, "train")

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._finish(trainer, module, "val")

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["train_loss_sums"] = self._totals("train")  # for a save within an epoch

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.is_global_zero:
            device = trainer.strategy.root_device
            self._sums["train"] = {key: sums.to(device) for key, sums in checkpoint.get("train_loss_sums", {}).items()}

    def _add(self, stage: str, outputs: Any, factor: int) -> None:
        """Add a step's losses to the stage's sums. ``factor`` multiplies the total loss."""
        if field(outputs, "loss") is None:
            return
        losses = {f"{stage}/loss": outputs["loss"].detach() * factor}
        terms = field(outputs, "losses") or {}
        if len(terms) > 1:
            losses |= {f"{stage}/{name}/loss": loss for name, loss in terms.items()}
        images = len(outputs["ids"]) if "ids" in outputs else 1
        for key, loss in losses.items():
            added = images * torch.stack([loss, torch.ones_like(loss)]).double()
            self._sums[stage][key] = self._sums[stage].get(key, 0) + added

    def _totals(self, stage: str) -> dict[str, Tensor]:
        """Return the stage's sums over all ranks."""
        of_this_rank = [(key, sums.cpu()) for key, sums in self._sums[stage].items()]
        totals: dict[str, Tensor] = {}
        for key, sums in distributed.gather_lists(of_this_rank):
            totals[key] = totals.get(key, 0) + sums
        return totals

    def _finish(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        """Publish the stage's means, and begin its sums anew."""
        totals = self._totals(stage)
        self._sums[stage] = {}
        self.publish(trainer, module, {key: total / count for key, (total, count) in totals.items()})
