"""Writing checkpoints."""

import math
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from dclfw.base.errors import UserError, log
from dclfw.base.files import replacing
from dclfw.callbacks.probe import FollowsProbe
from dclfw.callbacks.start import judge_of
from dclfw.storage.checkpoint import check_whole, read_checkpoint


class AtomicCheckpointIO(TorchCheckpointIO):
    """Leaves the previous checkpoint whole if a save fails. Lightning's own writer does not, across file systems.

    The ``last.ckpt`` that a new one replaces stays as ``previous.ckpt``.
    """

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        backup = Path(path).with_name("previous.ckpt") if Path(path).name == "last.ckpt" else None
        try:
            with replacing(Path(path), backup=backup) as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"Could not write {path}: {error}. The previous checkpoint is unharmed. "
                "Free some space or mend the permissions, then run the same command to resume."
            ) from error

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)  # Lightning would take a path with :: in it for a chain of URLs


class LastCheckpoint(ModelCheckpoint):
    """Rewrites ``last.ckpt`` after every epoch. Lightning's ``save_last`` does so only when it saves another file."""

    def __init__(self, directory: Path) -> None:
        super().__init__(str(directory), filename="last", enable_version_counter=False, save_on_train_epoch_end=True)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Ignore the saved paths, which are wrong once the run has been moved or copied."""


class BestCheckpoint(ModelCheckpoint, FollowsProbe):
    """Keeps the weights with the highest ``probe/miou`` as ``best.ckpt``, or without masks the highest agreement.

    A start from trained weights competes too. On resuming, the score to beat is read from the file itself.
    """

    def __init__(self, directory: Path) -> None:
        super().__init__(
            str(directory), "best", "probe/miou", mode="max", enable_version_counter=False, save_on_train_epoch_end=True
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Ignore the saved state, which may be older than ``best.ckpt`` or belong to another directory."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        self.monitor, _, score = judge_of(trainer)
        if trainer.ckpt_path:
            self._hold(trainer.strategy.broadcast(self._saved_score() if trainer.is_global_zero else math.nan))
        elif not math.isnan(score):
            self._hold(score)
            trainer.save_checkpoint(self.best_model_path, weights_only=False)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        ends_epoch = trainer.is_last_batch or trainer.global_step == trainer.max_steps
        if not (trainer.sanity_checking or ends_epoch):
            self.on_train_epoch_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.monitor in trainer.callback_metrics and judge_of(trainer).step == trainer.global_step:
            super().on_train_epoch_end(trainer, pl_module)

    def _hold(self, score: float) -> None:
        if not math.isnan(score):
            self.best_model_path = self.kth_best_model_path = self.format_checkpoint_name({})
            self.best_model_score = self.kth_value = torch.tensor(score, dtype=torch.float64)
            self.best_k_models = {self.best_model_path: self.kth_value}

    def _saved_score(self) -> float:
        path = Path(self.format_checkpoint_name({}))
        if not path.is_file():
            return math.nan
        try:
            check_whole(path)
            score = read_checkpoint(path)["callbacks"].get(self.state_key, {}).get("best_model_score")
        except UserError:
            log.warning("%s is damaged. The best of the epochs to come will replace it.", path)
            return math.nan
        return math.nan if score is None else float(score)
