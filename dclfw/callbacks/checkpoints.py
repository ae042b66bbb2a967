"""Writing checkpoints."""

import math
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from dclfw.callbacks.start import start_score
from dclfw.errors import UserError
from dclfw.files import replacing


class AtomicCheckpointIO(TorchCheckpointIO):
    """Leaves the previous checkpoint whole if a save fails. Lightning's own writer does not, across file systems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        try:
            with replacing(Path(path)) as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"Could not write {path}: {error}. The previous checkpoint is unharmed. "
                "Free some space or mend the permissions, then run the same command to resume."
            ) from error


class LastCheckpoint(ModelCheckpoint):
    """Rewrites ``last.ckpt`` after every epoch. Lightning's ``save_last`` does so only when it saves another file."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory, filename="last", enable_version_counter=False, save_on_train_epoch_end=True)


class BestCheckpoint(ModelCheckpoint):
    """Keeps the epoch with the highest ``probe/miou`` as ``best.ckpt``. Without masks there is none.

    A start from trained weights competes too.
    """

    def __init__(self, directory: Path) -> None:
        super().__init__(
            directory, "best", "probe/miou", mode="max", enable_version_counter=False, save_on_train_epoch_end=True
        )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        if not math.isnan(score := start_score(trainer)):
            self.best_model_path = self.kth_best_model_path = self.format_checkpoint_name({})
            self.best_model_score = self.kth_value = torch.tensor(score, dtype=torch.float64)
            self.best_k_models = {self.best_model_path: self.kth_value}
            trainer.save_checkpoint(self.best_model_path, weights_only=False)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.monitor in trainer.callback_metrics:
            super().on_train_epoch_end(trainer, pl_module)
