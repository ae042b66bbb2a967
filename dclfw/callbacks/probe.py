"""The linear probe during training."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from torch import Tensor

from dclfw.base.errors import UserError, check_range
from dclfw.callbacks.base import Diagnostic, callbacks_of, class_names_of, dense_data_of, is_due
from dclfw.core.types import Batch
from dclfw.data.source import ImageSource, TensorSource
from dclfw.features.extraction import FeatureExtractor, whole_image_batch
from dclfw.features.probing import ProbeResult, run_probe, unlearned_note
from dclfw.metrics.scores.intervals import difference_interval, miou_interval
from dclfw.metrics.scores.units import units_of
from dclfw.modules.contract import HasFeatureMap

_SMALL_SIZE = 64  # is enough to tell which images are related

Loader = Iterable[tuple[Tensor, Tensor]]
"""Gives batches of images (N, C, H, W) and their labels (N, H, W)."""


class FollowsProbe:
    """Marks a callback that monitors the probe whenever that has run, and so does not make the probe run more often."""


class ProbeMonitor(Diagnostic):
    """Logs ``probe/accuracy`` and ``probe/miou``: a linear classifier on frozen features, fitted anew each time.

    ``probe/miou_low`` and ``probe/miou_high`` are the score's 95% interval. ``probe/gain_low`` and ``probe/gain_high``
    are that of its change since before training, on the same images.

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
        """The score before training, once this process has run the probe."""
        self.step: int | None = None
        """The training step at which the probe last ran."""
        self.counts: Tensor | None = None
        """(images, classes, 3), each scored image's ``class_counts`` when the probe last ran."""
        self.start_counts: Tensor | None = None
        """The same before training."""
        self.groups: np.ndarray | None = None
        """A number for each scored image, which related images share."""
        self._grouped_images: list[int] | None = None
        self._loaders: tuple[Loader, Loader] | None = None

    def with_data(self, train: Loader, val: Loader) -> "ProbeMonitor":
        """Use two unsharded loaders of (images, labels), in fixed order, with labels (N, H, W) and -1 for ignored."""
        self._loaders = train, val
        return self

    def can_run(self, trainer: Trainer) -> bool:
        """Tell whether the probe is on, and has labelled images."""
        return self.every_n_epochs > 0 and self._batches(trainer) is not None

    def state_dict(self) -> dict[str, Any]:
        if self.groups is None:
            return {}
        return {"counts": self.counts, "start_counts": self.start_counts, "groups": self.groups.tolist()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.counts = state_dict["counts"]
        self.start_counts = state_dict["start_counts"]
        self.groups = np.array(state_dict["groups"])

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.example = None
        if not self._is_due(trainer):
            return
        self.step = trainer.global_step
        splits = self._batches(trainer)
        if splits is None:
            self.explain(trainer, "probe/miou", "unavailable, as is probe/accuracy: it needs masks for train and val.")
            return
        if not isinstance(module, HasFeatureMap):
            raise UserError(f"ProbeMonitor needs a method {type(module).__name__}.feature_map(images).")
        train, val = splits
        extractor = FeatureExtractor(module.feature_map, module.device, cast(torch.dtype, module.dtype))
        with torch.random.fork_rng([]):  # a loader draws a seed, which must not change the training
            result = run_probe(extractor.encode(train), extractor.encode(val), module.device)
        self.example = _example_of(result)
        self.counts = None if math.isnan(result.scores["miou"]) else result.counts
        if result.counts is not None and result.classifier is not None:
            self._group(trainer, result.images)
            names = class_names_of(trainer)
            if note := unlearned_note(result.counts.sum(dim=0), result.classifier.classes.tolist(), names):
                self.explain(trainer, "probe/miou", note)
        if trainer.sanity_checking:
            self.start_miou = result.scores["miou"]
            self.start_counts = self.counts
        if math.isnan(result.scores["miou"]):
            self.explain(trainer, "probe/miou", "undefined: it takes finite features and pixels that are not ignored.")
        values = result.scores | self._intervals(trainer)
        self.publish(trainer, module, {f"probe/{key}": value for key, value in values.items()})

    def _group(self, trainer: Trainer, images: list[int]) -> None:
        """Find out which of the scored images are related, unless that is known."""
        if images == self._grouped_images:
            return
        self._grouped_images = images
        data = dense_data_of(trainer)
        source = self._small_copies() if data is None or self._loaders is not None else data.source_of("val")
        self.groups, note = units_of(source, images)
        if note is not None:
            self.explain(trainer, "probe/miou_low", note)

    def _small_copies(self) -> ImageSource:
        """Return the images of the user's own loader to score on, from 0 to 1 however they were normalized."""
        assert self._loaders is not None
        with torch.random.fork_rng([]):
            copies = [F.adaptive_avg_pool2d(images.float().cpu(), _SMALL_SIZE) for images, _ in self._loaders[1]]
        pixels = torch.cat(copies)
        low, high = pixels.aminmax()
        return TensorSource(((pixels - low) / (high - low)).nan_to_num())

    def _intervals(self, trainer: Trainer) -> dict[str, float]:
        """Return the ends of the intervals of the latest score and of its gain. They are NaN where there is none."""
        ends = dict.fromkeys(("miou_low", "miou_high", "gain_low", "gain_high"), math.nan)
        if self.counts is None:
            return ends
        ends["miou_low"], ends["miou_high"] = miou_interval(self.counts, self.groups)
        if self.start_counts is not None and not trainer.sanity_checking:
            ends["gain_low"], ends["gain_high"] = difference_interval(self.counts, self.start_counts, self.groups)
        return ends

    def _is_due(self, trainer: Trainer) -> bool:
        if self.every_n_epochs == 0:
            return False
        return _is_awaited(trainer) or is_due(trainer, self.every_n_epochs)

    def _batches(self, trainer: Trainer) -> tuple[Iterator[Batch], Iterator[Batch]] | None:
        """Return this rank's batches to fit on and to score on, or None if there are no labels."""
        if self._loaders is not None:
            train, val = self._loaders
            return _share_of_rank(train, trainer), _share_of_rank(val, trainer)
        data = dense_data_of(trainer)
        return None if data is None else data.probe_batches()


def _example_of(result: ProbeResult) -> tuple[Tensor, Tensor, list[Tensor]] | None:
    """Return the first scored images, their labels and their predicted classes, if there are any."""
    batch = result.first_scored
    if batch is None or batch.labels is None or result.classifier is None:
        return None
    predicted = [result.classifier.predict(features, batch.labels.shape[1:]) for features in batch.features]
    return batch.images, batch.labels, predicted


def _is_awaited(trainer: Trainer) -> bool:
    """Tell whether a callback monitors the probe, or may end the run after this validation."""
    for callback in callbacks_of(trainer, Callback):
        monitored = str(getattr(callback, "monitor", ""))  # Lightning's convention, which no base class states
        if monitored.startswith("probe/") and not isinstance(callback, FollowsProbe):
            return True
    return any(stopper.wait_count + 1 >= stopper.patience for stopper in callbacks_of(trainer, EarlyStopping))


def _share_of_rank(loader: Loader, trainer: Trainer) -> Iterator[Batch]:
    """Yield this rank's batches of an unsharded loader. An image's id is its place in the whole loader."""
    seen = 0
    for index, (images, labels) in enumerate(loader):
        if index % trainer.world_size == trainer.global_rank:
            yield whole_image_batch(images, seen + torch.arange(len(images)), labels)
        seen += len(images)
