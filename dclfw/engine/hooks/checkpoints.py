"""Writing ``last.ckpt`` and ``best.ckpt`` so that no failure loses either."""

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
from dclfw.callbacks.start import judge_of, starts_from_weights
from dclfw.storage.checkpoint import check_whole, read_checkpoint


class AtomicCheckpointIO(TorchCheckpointIO):
    """Leaves the previous checkpoint whole if a save fails. Lightning's own writer does not, across file systems.

    The ``last.ckpt`` that a new one replaces stays as ``previous.ckpt``.
    """

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        path = Path(path)
        backup = path.with_name("previous.ckpt") if path.name == "last.ckpt" else None
        try:
            with replacing(path, backup=backup) as file:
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
    """Keeps the weights with the highest score by the run's judge as ``best.ckpt``.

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
        judge = judge_of(trainer)
        self.monitor = judge.key
        if trainer.ckpt_path:
            score = self._saved_score() if trainer.is_global_zero else math.nan
            self._set_score_to_beat(trainer.strategy.broadcast(score))
        elif starts_from_weights(pl_module) and not math.isnan(judge.start):
            self._set_score_to_beat(judge.start)
            trainer.save_checkpoint(self.best_model_path, weights_only=False)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # At an epoch's end the save waits for on_train_epoch_end, so that the checkpoint holds the whole epoch.
        ends_epoch = trainer.is_last_batch or trainer.global_step == trainer.max_steps
        if not (trainer.sanity_checking or ends_epoch):
            self._save_if_best(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save_if_best(trainer, pl_module)

    def _save_if_best(self, trainer: Trainer, module: LightningModule) -> None:
        """Let the weights compete, if the latest score is theirs and not that of an earlier step."""
        if self.monitor in trainer.callback_metrics and judge_of(trainer).step == trainer.global_step:
            super().on_train_epoch_end(trainer, module)

    def _set_score_to_beat(self, score: float) -> None:
        """Set ``ModelCheckpoint``'s state as if it had saved ``best.ckpt`` with this score. NaN is no score."""
        if math.isnan(score):
            return
        self.best_model_path = self.kth_best_model_path = self.format_checkpoint_name({})
        self.best_model_score = self.kth_value = torch.tensor(score, dtype=torch.float64)
        self.best_k_models = {self.best_model_path: self.kth_value}

    def _saved_score(self) -> float:
        """Return the score that ``best.ckpt`` was saved with, or NaN if that file is missing or damaged."""
        path = Path(self.format_checkpoint_name({}))
        if not path.is_file():
            return math.nan
        try:
            check_whole(path)
            checkpoint = read_checkpoint(path)
        except UserError:
            log.warning("%s is damaged. The best of the epochs to come will replace it.", path)
            return math.nan
        score = checkpoint["callbacks"].get(self.state_key, {}).get("best_model_score")
        return math.nan if score is None else float(score)
