"""What all monitors share: reading the trainer and a step's output, and sending values to the loggers."""

import math
from collections.abc import Mapping
from typing import Any, SupportsFloat, TypeVar

import torch
from lightning import Callback, LightningModule, Trainer

from dclfw.base.errors import log
from dclfw.core.types import MAIN_TERM, Pairs
from dclfw.data.contract import DenseData

REFERENCE_EPOCH = -1
"""The epoch under which the network is logged before training."""

T = TypeVar("T")


def epoch_of(trainer: Trainer) -> int:
    """Return the epoch that a measure belongs to. Lightning's sanity check measures the network before training."""
    return REFERENCE_EPOCH if trainer.sanity_checking else trainer.current_epoch


def is_due(trainer: Trainer, every_n_epochs: int) -> bool:
    """Tell whether this validation is the first, the last, or one of every n. With n = 0, no validation is due."""
    if every_n_epochs == 0:
        return False
    if trainer.sanity_checking or trainer.state.fn != "fit":
        return True
    epochs = trainer.current_epoch + 1
    is_last = epochs == trainer.max_epochs or trainer.global_step == trainer.max_steps or trainer.should_stop
    return is_last or epochs % every_n_epochs == 0


def callbacks_of(trainer: Trainer, kind: type[T]) -> list[T]:
    """Return the trainer's callbacks of one kind."""
    return [callback for callback in trainer.callbacks if isinstance(callback, kind)]  # type: ignore[attr-defined]


def dense_data_of(trainer: Trainer) -> DenseData | None:
    """Return the trainer's datamodule, or None if it has none that fulfils dclfw's contract."""
    data = trainer.datamodule  # type: ignore[attr-defined]
    return data if isinstance(data, DenseData) else None


def class_names_of(trainer: Trainer) -> Mapping[int, str]:
    """Return the names of the held-out masks' classes, as far as they have any."""
    data = dense_data_of(trainer)
    return {} if data is None else data.source_of("val").class_names


def field(outputs: Any, name: str) -> Any:
    """Return one entry of a step's ``StepOutput``, or None if the step has returned no such entry."""
    return outputs.get(name) if isinstance(outputs, Mapping) else None


def pairs_by_term(outputs: Any) -> Mapping[str, Pairs]:
    """Return a step's pairs by the names of their terms. ``Pairs`` without a name count as the main term's."""
    pairs = field(outputs, "pairs")
    if isinstance(pairs, Pairs):
        return {MAIN_TERM: pairs}
    return pairs or {}


def log_directly(trainer: Trainer, values: Mapping[str, float]) -> None:
    """Give ``values`` to every logger at once, under the current epoch. Only rank 0 logs."""
    if not trainer.is_global_zero:
        return
    for logger in trainer.loggers:
        logger.log_metrics({**values, "epoch": epoch_of(trainer)}, step=trainer.global_step)


class Diagnostic(Callback):
    """A callback that logs values which are already the same on all ranks, and says why a value is missing."""

    def __init__(self) -> None:
        self.notes: dict[str, str] = {}
        """What the user has been told about each key. The report repeats these notes."""

    def publish(self, trainer: Trainer, module: LightningModule, values: Mapping[str, SupportsFloat]) -> None:
        """Send ``values`` to every logger and to ``trainer.callback_metrics``. NaN is undefined and is not sent."""
        defined = {key: float(value) for key, value in values.items() if not math.isnan(value)}
        for key in values.keys() - defined.keys():
            trainer.callback_metrics.pop(key, None)
        # In a fit, Lightning would drop the sanity check's values, and log an epoch's only after its checkpoint.
        is_fit = trainer.state.fn == "fit"
        if is_fit and defined:
            log_directly(trainer, defined)
        if not trainer.sanity_checking:
            tensors = {
                key: torch.tensor(value, dtype=torch.float64, device=module.device) for key, value in defined.items()
            }
            module.log_dict(tensors, logger=False if is_fit else None, sync_dist=True)

    def explain(self, trainer: Trainer, key: str, reason: str) -> None:
        """Tell the user something about ``key``, once."""
        if key not in self.notes:
            self.notes[key] = reason
            if trainer.is_global_zero:
                log.warning("%s: %s", key, reason)
