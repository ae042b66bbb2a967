"""The linear probe during training."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from torch import Tensor

from dclfw.base.errors import UserError, check_range
from dclfw.callbacks.base import Diagnostic, callbacks_of, dense_data_of, is_due
from dclfw.metrics.probe import LinearProbe
from dclfw.modules.contract import HasFeatureMap

Examples = Iterator[tuple[Tensor, Tensor, Tensor]]


class FollowsProbe:
    """Marks a callback that monitors the probe whenever that has run, and so does not make it run more often."""


class ProbeMonitor(Diagnostic):
    """Logs ``probe/accuracy`` and ``probe/miou``: a linear classifier on frozen features, fitted anew each time.

    The module needs a method ``feature_map(images)`` that gives (N, D, h, w). The images come from a dclfw datamodule,
    or from :meth:`with_data`.

    Args:
        every_n_epochs: How often it runs, besides before training and after the last epoch. 0 turns it off. If a
            callback such as ``EarlyStopping`` monitors the probe, it runs in every validation.
    """

    def __init__(self, every_n_epochs: int = 1) -> None:
        super().__init__()
        check_range("probe.every_n_epochs", every_n_epochs)
        self.every_n_epochs = every_n_epochs
        self.example: tuple[Tensor, Tensor, list[Tensor]] | None = None
        """A few images, their labels and the predictions, if the probe ran in the latest validation."""
        self.start_miou = math.nan
        """The score before training, once this process has measured it."""
        self.step: int | None = None
        """The training step at which it last ran."""
        self._data: tuple[Iterable[Any], Iterable[Any]] | None = None

    def with_data(self, train: Iterable[Any], val: Iterable[Any]) -> "ProbeMonitor":
        """Use two unsharded loaders of (images, labels), in fixed order, with labels (N, H, W) and -1 for ignored."""
        self._data = train, val
        return self

    def can_run(self, trainer: Trainer) -> bool:
        """Tell whether it is on, and has labelled images."""
        return bool(self.every_n_epochs) and self._examples(trainer) is not None

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.example = None
        if not is_due(trainer, 1 if self.every_n_epochs and _is_awaited(trainer) else self.every_n_epochs):
            return
        self.step = trainer.global_step
        splits = self._examples(trainer)
        if splits is None:
            self.explain(trainer, "probe/miou", "unavailable, as is probe/accuracy: it needs masks for train and val.")
            return
        if not isinstance(module, HasFeatureMap):
            raise UserError(f"ProbeMonitor needs a method {type(module).__name__}.feature_map(images).")
        probe, shown = LinearProbe().to(module.device), None
        with torch.random.fork_rng([]):
            for examples, fit in zip(splits, (True, False), strict=True):
                for images, labels, ids in examples:
                    features = module.feature_map(images.to(module.device).type(module.dtype))
                    probe.update(features, labels, ids, fit)
                    shown = None if fit else shown or (images, labels, features)
        scores = probe.compute()
        if trainer.sanity_checking:
            self.start_miou = float(scores["miou"])
        if shown is not None and probe.classifier is not None:
            images, labels, features = shown
            self.example = images, labels, [probe.classifier.predict(row, labels.shape[1:]) for row in features]
        if math.isnan(scores["miou"]):
            self.explain(trainer, "probe/miou", "undefined: it takes finite features and pixels that are not ignored.")
        self.publish(trainer, module, {f"probe/{key}": value for key, value in scores.items()})

    def _examples(self, trainer: Trainer) -> list[Examples] | None:
        if self._data is not None:
            return [_dealt_out(loader, trainer) for loader in self._data]
        data = dense_data_of(trainer)
        splits = None if data is None else data.probe_batches()
        if splits is None:
            return None
        return [((batch.views[0].images, batch.labels, batch.ids) for batch in split) for split in splits]


def _is_awaited(trainer: Trainer) -> bool:
    """Tell whether a callback monitors the probe, or may end the run after this validation."""
    watchers = [callback for callback in callbacks_of(trainer, Callback) if not isinstance(callback, FollowsProbe)]
    return any(str(getattr(callback, "monitor", "")).startswith("probe/") for callback in watchers) or any(
        stopper.wait_count + 1 >= stopper.patience for stopper in callbacks_of(trainer, EarlyStopping)
    )


def _dealt_out(loader: Iterable[Any], trainer: Trainer) -> Examples:
    seen = 0
    for index, (images, labels) in enumerate(loader):
        if index % trainer.world_size == trainer.global_rank:
            yield images, labels, seen + torch.arange(len(images))
        seen += len(images)
