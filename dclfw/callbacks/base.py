"""How a diagnostic reaches the loggers."""

import math
from collections.abc import Mapping
from typing import Any, SupportsFloat, TypeVar

import torch
from lightning import Callback, LightningModule, Trainer

from dclfw.base.errors import log
from dclfw.data.contract import DenseData

REFERENCE_EPOCH = -1

T = TypeVar("T")


def epoch_of(trainer: Trainer) -> int:
    """The epoch that a measure belongs to. Lightning's sanity check is the untrained reference."""
    return REFERENCE_EPOCH if trainer.sanity_checking else trainer.current_epoch


def is_due(trainer: Trainer, every_n_epochs: int) -> bool:
    """Whether this validation is the first, the last, or one of every n. With n = 0, none is."""
    if not every_n_epochs or trainer.sanity_checking or trainer.state.fn != "fit":
        return bool(every_n_epochs)
    epochs = trainer.current_epoch + 1
    ending = epochs == trainer.max_epochs or trainer.global_step == trainer.max_steps or trainer.should_stop
    return ending or epochs % every_n_epochs == 0


def callbacks_of(trainer: Trainer, kind: type[T]) -> list[T]:
    """Return the trainer's callbacks of one kind."""
    return [callback for callback in trainer.callbacks if isinstance(callback, kind)]  # type: ignore[attr-defined]


def dense_data_of(trainer: Trainer) -> DenseData | None:
    """Return the trainer's datamodule, or None if it has none that fulfils dclfw's contract."""
    data = trainer.datamodule  # type: ignore[attr-defined]
    return data if isinstance(data, DenseData) else None


def field(outputs: Any, name: str) -> Any:
    """An entry of a step's output, or None."""
    return outputs.get(name) if isinstance(outputs, Mapping) else None


class Diagnostic(Callback):
    """A callback that logs values which are already the same on all ranks, and says why one is missing."""

    def __init__(self) -> None:
        self.notes: dict[str, str] = {}

    def publish(self, trainer: Trainer, module: LightningModule, values: Mapping[str, SupportsFloat]) -> None:
        """Send ``values`` to every logger and to ``trainer.callback_metrics``. NaN is undefined and is not sent."""
        defined = {key: float(value) for key, value in values.items() if not math.isnan(value)}
        for key in values.keys() - defined.keys():
            trainer.callback_metrics.pop(key, None)
        # In a fit, Lightning would drop the sanity check's values, and log an epoch's only after its checkpoint.
        direct = trainer.state.fn == "fit"
        for logger in trainer.loggers if direct and defined and trainer.is_global_zero else ():
            logger.log_metrics({**defined, "epoch": epoch_of(trainer)}, step=trainer.global_step)
        if not trainer.sanity_checking:
            tensors = {
                key: torch.tensor(value, dtype=torch.float64, device=module.device) for key, value in defined.items()
            }
            module.log_dict(tensors, logger=False if direct else None, sync_dist=True)

    def explain(self, trainer: Trainer, key: str, reason: str) -> None:
        """Tell the user something about ``key``, once."""
        if key not in self.notes:
            self.notes[key] = reason
            if trainer.is_global_zero:
                log.warning("%s: %s", key, reason)
