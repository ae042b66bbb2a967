"""What every datamodule shares: training batches, the monitor set and the probe's images."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from lightning import LightningDataModule
from torch.utils.data import DataLoader, Sampler

from dclfw.base.errors import UserError, check_range
from dclfw.base.spacing import evenly_spaced
from dclfw.callbacks.base import callbacks_of
from dclfw.callbacks.unreadable import UnreadableFiles
from dclfw.core.component import Component
from dclfw.core.pixel_values import Values
from dclfw.core.types import Batch
from dclfw.data.loading.batches import Batches, Extras, finish
from dclfw.data.loading.loader import loader
from dclfw.data.loading.order import BatchRequest, FixedOrder, TrainingOrder
from dclfw.data.side.maps import SideMap
from dclfw.data.side.partners import Partner, Partners
from dclfw.data.source import ImageSource, Splits
from dclfw.data.views.crop import Crop, byol_crops
from dclfw.data.views.placement import Placement
from dclfw.data.views.regions import Regions
from dclfw.encoders.calibration import CALIBRATION_IMAGES
from dclfw.metrics.probe import label_size_for
from dclfw.modules import counters

_ALPHA_LABEL_SIZE = (256, 256)
_PROBE_BATCH_SIZE = 8


class DenseDataModule(Component, LightningDataModule):
    """Makes views of any images. A subclass implements :meth:`splits`.

    Args:
        batch_size: Images per device and step.
        num_workers: Loader processes per device.
        views: The views of each image, by any names. By default, BYOL's two.
        epoch_size: Images per epoch. By default, one pass over the training set.
        monitor_size: The most held-out images that diagnostics are computed on.
        monitor_batch_size: Their batch size. It is apart from ``batch_size`` because ``val/loss`` depends on it.
        probe_images: The most images that the linear probe is fitted on, and the most that it is scored on.
        probe_size: The (height, width) at which the probe sees whole images. None keeps their own.
        seed: Fixes the hold-out and the monitor set's views. Training draws follow ``seed_everything`` instead.
        regions: Object proposals for the views to share.
        max_unreadable: The share of the images that may be corrupt and skipped before the run stops.
        reduced_decoding: Whether a JPEG is decoded at half size or less where no training view loses pixels by it.
        partner: Takes the second view from another image, such as a ``NearbyFrame``.
        max_images: The most images to train on, evenly spaced in the training set. The probe and partners use all.
    """

    rgb_bands: Sequence[int] | None = None
    """The bands, counted from 1, that an RGB teacher or reference gets."""

    def __init__(
        self,
        batch_size: int = 32,
        num_workers: int = 0,
        views: dict[str, Crop] | None = None,
        epoch_size: int | None = None,
        monitor_size: int = 256,
        monitor_batch_size: int = 32,
        probe_images: int = 128,
        probe_size: tuple[int, int] | None = (192, 256),
        seed: int = 0,
        regions: Regions | None = None,
        max_unreadable: float = 0.05,
        reduced_decoding: bool = True,
        partner: Partner | None = None,
        max_images: int | None = None,
    ) -> None:
        super().__init__()
        for name, value in {
            "batch_size": batch_size,
            "epoch_size": 1 if epoch_size is None else epoch_size,
            "max_images": 1 if max_images is None else max_images,
            "monitor_size": monitor_size,
            "monitor_batch_size": monitor_batch_size,
            "probe_images": probe_images,
        }.items():
            check_range(f"data.{name}", value, 1)
        check_range("data.num_workers", num_workers)
        check_range("data.seed", seed)
        self.crops = byol_crops() if views is None else [crop for crop in views.values() for _ in range(crop.count)]
        if not self.crops:
            raise UserError("data.views is empty. There must be at least one view.")
        self.batch_size, self.num_workers, self.epoch_size = batch_size, num_workers, epoch_size
        self.monitor_size, self.monitor_batch_size, self.seed = monitor_size, monitor_batch_size, seed
        self.probe_images, self.probe_size = probe_images, probe_size
        check_range("data.max_unreadable", max_unreadable, 0, 1)
        self.regions, self.max_unreadable, self.reduced_decoding = regions, max_unreadable, reduced_decoding
        self._placement = regions or Placement()
        self._placements: dict[int, Placement] = {}
        self._extras: dict[int, Extras] = {}
        if partner is not None and (len(self.crops) < 2 or regions is not None):
            raise UserError("data.partner gives the second view, so it takes two views or more, and no data.regions.")
        self.partner, self.max_images = partner, max_images
        self._partners: dict[int, Partners | None] = {}
        self._maps: dict[int, Mapping[str, SideMap]] = {}
        self._computed_maps: dict[str, SideMap] = {}

    def splits(self) -> Splits:
        """The training images and the held-out ones. Called once in each process."""
        raise NotImplementedError

    def monitor_splits(self) -> Splits:
        """What diagnostics use: they are measured on ``val``, and the probe is fitted on ``train``."""
        return self.sources

    def side_maps(self, source: ImageSource) -> Mapping[str, SideMap]:
        """Return the per-pixel maps of a source's images, by name. Each is a function of the source and an index."""
        return {}

    @cached_property
    def sources(self) -> Splits:
        return self.splits()

    @cached_property
    def monitor_sources(self) -> Splits:
        return self.monitor_splits()

    def training_indices(self) -> Sequence[int]:
        """Return the images of ``sources.train`` that are trained on."""
        count = len(self.sources.train)
        return range(count) if self.max_images is None else evenly_spaced(count, self.max_images)

    def check(self) -> None:
        """Find the images now, so that a wrong path fails before anything has been started or written."""
        for name, source in (("training", self.sources.train), ("validation", self.monitor_sources.val)):
            if not len(source):
                raise UserError(f"{type(self).__name__} has no {name} images.")
            if id(source) not in self._placements:
                self._maps[id(source)] = self.side_maps(source)
                self._partners[id(source)] = self.partner.among(source) if self.partner else None
                self._placements[id(source)] = self._placement.for_source(source)

    def follow(self, values: Values | None) -> Values | None:
        """Read the images by a model's ``values`` if those fit them, and return the values that are now in use."""
        return values

    def describe(self) -> list[str]:
        """Return the lines that tell the user which images a run uses."""
        return []

    def setup(self, stage: str) -> None:
        self.check()
        callbacks = getattr(self.trainer, "callbacks", None)
        if callbacks is not None and not any(isinstance(callback, UnreadableFiles) for callback in callbacks):
            callbacks.insert(0, UnreadableFiles())  # so that max_unreadable holds under any Trainer

    def add_extras(self, source: ImageSource, extras: Extras) -> None:
        """Have the batches of views of ``source`` carry ``extras``, in place of any that they carried before."""
        self._extras[id(source)] = extras

    def add_maps(self, wanted: Callable[[Collection[str]], Mapping[str, SideMap]]) -> None:
        """Have the views carry the maps that a part wants computed, given the names of those that the data has."""
        self.check()
        self._computed_maps |= wanted(self._maps[id(self.sources.train)])

    def companions(self, source: ImageSource) -> tuple[Mapping[str, SideMap], Partners | None]:
        """Return the side maps and the partners of the training images or of the validation images."""
        self.check()
        return {**self._maps[id(source)], **self._computed_maps}, self._partners[id(source)]

    def train_dataloader(self) -> DataLoader[Batch]:
        source, seed = self.sources.train, int(os.environ.get("PL_GLOBAL_SEED", 0))
        indices = self.training_indices()
        order = TrainingOrder(indices, self.batch_size, self.epoch_size, seed, *self._rank_and_ranks())
        if self.trainer is not None and self.trainer.overfit_batches:  # type: ignore[attr-defined]
            order.repeats = True
        if self.trainer is not None:
            # On resuming, Lightning starts the workers before it tells the sampler the epoch.
            order.resume_at(*counters.resume_point(self.trainer))
        batches = self._views_of(source, seed, replace=True, reduce=self.reduced_decoding, replacements=indices)
        return self._loader(batches, order, persistent=True)

    def val_dataloader(self) -> DataLoader[Batch]:
        source = self.monitor_sources.val
        label_size = None if self.crops[0].size is None else _ALPHA_LABEL_SIZE
        batches = self._views_of(source, self.seed, with_labels=True, label_size=label_size)
        return self._loader(batches, self._fixed_order(source, self.monitor_size, self.monitor_batch_size))

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        batch = finish(batch, self.crops)
        return batch._replace(views=tuple(map(self._placement.finish, batch.views)))

    def probe_batches(self) -> tuple[Iterator[Batch], Iterator[Batch]] | None:
        """This rank's whole, labelled images to fit the probe on and to score it on, or None without labels."""
        train, val = self.monitor_sources
        if not (train.labelled and val.labelled):
            return None
        first, second = (self._fixed_order(source, self.probe_images, _PROBE_BATCH_SIZE) for source in (train, val))
        return self._whole_images(train, first), self._whole_images(val, second)

    def monitor_images(self) -> Iterator[Batch]:
        """All of the monitor set as whole images, on every rank."""
        source = self.monitor_sources.val
        order = FixedOrder(evenly_spaced(len(source), self.monitor_size), _PROBE_BATCH_SIZE)
        return self._whole_images(source, order, with_labels=False)

    def calibration_batches(self) -> Iterator[Batch]:
        """Training images for the untrained network's BatchNorm statistics, the same on every rank."""
        source = self.sources.train
        indices = evenly_spaced(len(source), CALIBRATION_IMAGES)
        order = FixedOrder(indices if len(indices) > 1 else [0, 0], max(4, self.monitor_batch_size))
        return iter(self._loader(self._views_of(source, self.seed, replace=True), order))

    def _views_of(self, source: ImageSource, seed: int, **options: Any) -> Batches:
        options["maps"], options["partners"] = self.companions(source)
        placement, extras = self._placements[id(source)], self._extras.get(id(source))
        return Batches(source, self.crops, seed, placement=placement, extras=extras, **options)

    def _whole_images(self, source: ImageSource, order: FixedOrder, with_labels: bool = True) -> Iterator[Batch]:
        size = self.probe_size
        crops: Sequence[Crop] = [Crop(size, scale=None, flip=0)]
        label_size = size and label_size_for(size)
        batches = Batches(source, crops, self.seed, with_labels=with_labels, label_size=label_size)
        for batch in self._loader(batches, order):
            if batch.skipped and self.trainer is not None:
                for counter in callbacks_of(self.trainer, UnreadableFiles):
                    counter.count(batch.skipped)
            if batch.ids[0] >= 0:
                yield finish(batch, crops)

    def _fixed_order(self, source: ImageSource, most: int, batch_size: int) -> FixedOrder:
        return FixedOrder(evenly_spaced(len(source), most), batch_size, *self._rank_and_ranks())

    def _rank_and_ranks(self) -> tuple[int, int]:
        return (0, 1) if self.trainer is None else (self.trainer.global_rank, self.trainer.world_size)

    def _loader(self, batches: Batches, order: Sampler[BatchRequest], persistent: bool = False) -> DataLoader[Batch]:
        on_gpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        return loader(batches, order, self.num_workers, persistent, pinned=on_gpu)
