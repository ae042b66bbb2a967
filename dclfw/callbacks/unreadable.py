"""Counting the files that had to be skipped."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from dclfw import distributed
from dclfw.errors import UserError, log

_NAMED = 20


class UnreadableFiles(Callback):
    """Names each skipped file once, logs ``data/skipped``, and stops the run past ``data.max_unreadable``."""

    def __init__(self) -> None:
        self._reasons: set[str] = set()

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, *args: Any
    ) -> None:
        for reason in set(getattr(batch, "skipped", ())) - self._reasons:
            self._reasons.add(reason)
            if len(self._reasons) <= _NAMED:
                log.warning("Skipped: %s%s", reason, " No more will be named." * (len(self._reasons) == _NAMED))
            self._check(trainer)  # this rank's count alone may be enough, and the others end with it

    on_validation_batch_end = on_train_batch_end  # type: ignore[assignment]

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._reasons = set(distributed.gather_lists(list(self._reasons)))
        if self._reasons:
            self._check(trainer)
            for logger in trainer.loggers if trainer.is_global_zero else ():
                logger.log_metrics(
                    {"data/skipped": len(self._reasons), "epoch": trainer.current_epoch}, trainer.global_step
                )

    def state_dict(self) -> dict[str, list[str]]:
        return {"reasons": sorted(self._reasons)}

    def load_state_dict(self, state_dict: dict[str, list[str]]) -> None:
        self._reasons = set(state_dict["reasons"])

    def _check(self, trainer: Trainer) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        total = len(data.sources.train) + len(data.monitor_sources.val)
        if len(self._reasons) > data.max_unreadable * total:
            raise UserError(
                f"{len(self._reasons)} of {total} images cannot be read, which is more than {data.max_unreadable:.0%}. "
                f"Mend them, or raise --data.max_unreadable. One of them: {min(self._reasons)}"
            )
