"""Counting the files that a run had to skip."""

from collections.abc import Iterable
from typing import Any

from lightning import Callback, LightningModule, Trainer

from dclfw.base import distributed
from dclfw.callbacks.base import dense_data_of, log_directly
from dclfw.core.types import Batch
from dclfw.data.files.skipped import KEY, Skipped


class UnreadableFiles(Callback):
    """Names each skipped file once, logs ``data/skipped``, and stops the run past ``data.max_unreadable``."""

    def __init__(self) -> None:
        self._skipped = Skipped()

    def count(self, reasons: Iterable[str]) -> None:
        """Add the reasons for which files were skipped."""
        self._skipped.add(reasons)

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, *args: Any
    ) -> None:
        if isinstance(batch, Batch) and batch.skipped:
            self.count(batch.skipped)
            self._check(trainer)  # this rank's count alone may be enough, and the others end with it

    def on_validation_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, *args: Any
    ) -> None:
        if isinstance(batch, Batch):
            self.count(batch.skipped)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._count_over_ranks(trainer)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._count_over_ranks(trainer)

    def state_dict(self) -> dict[str, list[str]]:
        return {"reasons": sorted(self._skipped.reasons)}

    def load_state_dict(self, state_dict: dict[str, list[str]]) -> None:
        self._skipped.reasons = set(state_dict["reasons"])

    def _count_over_ranks(self, trainer: Trainer) -> None:
        """Join the files that all ranks have skipped, log their number, and check it."""
        self._skipped.forget_mended()
        self._skipped.reasons = set(distributed.gather_lists(list(self._skipped.reasons)))
        if self._skipped.reasons:
            log_directly(trainer, {KEY: len(self._skipped.reasons)})
            self._check(trainer)

    def _check(self, trainer: Trainer) -> None:
        """Stop the run if too large a share of the images was skipped."""
        data = dense_data_of(trainer)
        if data is not None:
            total = len(data.source_of("train")) + len(data.source_of("val"))
            self._skipped.check(total, data.max_unreadable)
