"""What every datamodule shares: training batches, the monitor set and the probe's images."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Sampler

from dclfw.base.devices import device_of
from dclfw.base.errors import UserError, check_range
from dclfw.base.spacing import evenly_spaced
from dclfw.callbacks.base import callbacks_of
from dclfw.callbacks.unreadable import UnreadableFiles
from dclfw.core.component import Component
from dclfw.core.pixel_values import Values
from dclfw.core.types import Batch
from dclfw.data.contract import Split
from dclfw.data.layouts.hold_out import HoldOut
from dclfw.data.loading.batches import Batches, Extras, finish
from dclfw.data.loading.choosing import labelled_indices
from dclfw.data.loading.cutting import Cutting
from dclfw.data.loading.loader import loader
from dclfw.data.loading.order import BatchRequest, FixedOrder, TrainingOrder
from dclfw.data.loading.probe_images import AgreementImages, ProbeImages
from dclfw.data.side.maps import SideMap
from dclfw.data.side.partners import Partner, Partners
from dclfw.data.source import ImageSource, Splits
from dclfw.data.views.crop import Crop, byol_crops
from dclfw.data.views.placement import Placement
from dclfw.data.views.regions import Regions
from dclfw.encoders.calibration import CALIBRATION_IMAGES
from dclfw.modules import counters

_ALPHA_LABEL_SIZE = (256, 256)
_PROBE_BATCH_SIZE = 8
_SPLIT_NAMES: dict[Split, str] = {"train": "training", "val": "validation"}


@dataclass
class _Attached:
    """What goes with the images of one split."""

    maps: Mapping[str, SideMap]
    partners: Partners | None
    placement: Placement
    extras: Extras | None = None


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
        probe_size: The (height, width) at which the probe sees whole images, or the pieces of long strips and of
            mosaics. None keeps their own.
        seed: Fixes the hold-out and the monitor set's views. Training draws follow ``seed_everything`` instead.
        regions: Object proposals for the views to share.
        max_unreadable: The share of the images that may be corrupt and skipped before the run stops.
        reduced_decoding: Whether a JPEG is decoded at half size or less where no training view loses pixels by it.
        partner: Takes the second view from another image, such as a ``NearbyFrame``.
        max_images: The most images to train on, evenly spaced in the training set. The probe and partners use all.
    """

    rgb_bands: Sequence[int] | None = None
    """The bands, counted from 1, that an RGB teacher or reference gets."""
    channels: int | None = None
    """The images' number of channels. A subclass that sets it has the encoder fitted to it."""
    hold_out: HoldOut | None = None
    """The rule by which images are held out, if there is a choice. Checkpoints record it."""
    work_device: torch.device | None = None
    """Where a partner runs its model. A run sets it to the trainer's device."""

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
        counts = {
            "batch_size": batch_size,
            "epoch_size": epoch_size,
            "max_images": max_images,
            "monitor_size": monitor_size,
            "monitor_batch_size": monitor_batch_size,
            "probe_images": probe_images,
        }
        for name, count in counts.items():
            if count is not None:
                check_range(f"data.{name}", count, 1)
        check_range("data.num_workers", num_workers)
        check_range("data.seed", seed)
        check_range("data.max_unreadable", max_unreadable, 0, 1)
        if views is None:
            self.crops = byol_crops()
        else:
            self.crops = [crop for crop in views.values() for _ in range(crop.count)]
        if not self.crops:
            raise UserError("data.views is empty. There must be at least one view.")
        if partner is not None and (len(self.crops) < 2 or regions is not None):
            raise UserError("data.partner gives the second view, so it takes two views or more, and no data.regions.")
        self.batch_size = batch_size
        self.num_workers = num_workers
        self.epoch_size = epoch_size
        self.monitor_size = monitor_size
        self.monitor_batch_size = monitor_batch_size
        self.probe_images = probe_images
        self.probe_size = probe_size
        self.seed = seed
        self.regions = regions
        self.max_unreadable = max_unreadable
        self.reduced_decoding = reduced_decoding
        self.partner = partner
        self.max_images = max_images
        self._placement = regions or Placement()
        self._attached: dict[Split, _Attached] = {}
        self._computed_maps: dict[str, SideMap] = {}

    def splits(self) -> Splits:
        """Return the training images and the held-out ones. It is called once in each process."""
        raise NotImplementedError

    def monitor_splits(self) -> Splits:
        """Return the images for diagnostics, which are measured on ``val``. The probe is fitted on ``train``."""
        return self.sources

    def side_maps(self, source: ImageSource) -> Mapping[str, SideMap]:
        """Return the per-pixel maps of a source's images, by name. Each is a function of the source and an index."""
        return {}

    @cached_property
    def sources(self) -> Splits:
        """The result of :meth:`splits`."""
        return self.splits()

    @cached_property
    def monitor_sources(self) -> Splits:
        """The result of :meth:`monitor_splits`."""
        return self.monitor_splits()

    def source_of(self, split: Split) -> ImageSource:
        """Return the source that a split's batches come from."""
        return self.sources.train if split == "train" else self.monitor_sources.val

    def indices_of(self, split: Split) -> Sequence[int]:
        """Return the indices of all images that a split's batches can hold."""
        count = len(self.source_of(split))
        if split == "val":
            return evenly_spaced(count, self.monitor_size)
        return range(count) if self.max_images is None else evenly_spaced(count, self.max_images)

    def calibration_indices(self) -> Sequence[int]:
        """Return the training images that give an untrained network its BatchNorm statistics."""
        trained = self.indices_of("train")
        return [trained[place] for place in evenly_spaced(len(trained), CALIBRATION_IMAGES)]

    def parts(self) -> list[object]:
        """Return the objects whose code shapes the batches, so that a resumed run notices an edited plugin."""
        return [self, *self.crops]

    def check(self) -> None:
        """Find the images now, so that a wrong path fails before anything has been started or written."""
        if self.partner is not None:
            self.partner.work_device = self.work_device or device_of()
        for split, name in _SPLIT_NAMES.items():
            source = self.source_of(split)
            if not len(source):
                raise UserError(f"{type(self).__name__} has no {name} images.")
            if split not in self._attached:
                maps = self.side_maps(source)
                partners = None if self.partner is None else self.partner.among(source)
                self._attached[split] = _Attached(maps, partners, self._placement.for_source(source))

    def follow(self, values: Values | None) -> Values | None:
        """Read the images by a model's ``values`` if those fit them, and return the values that are now in use."""
        return values

    def describe(self) -> list[str]:
        """Return the lines that tell the user which images a run uses."""
        return []

    def setup(self, stage: str) -> None:
        if self.trainer is not None:
            self.work_device = self.trainer.strategy.root_device
            if not callbacks_of(self.trainer, UnreadableFiles):  # so that max_unreadable holds under any Trainer
                self.trainer.callbacks.insert(0, UnreadableFiles())  # type: ignore[attr-defined]
        self.check()

    def add_extras(self, split: Split, extras: Extras) -> None:
        """Have a split's batches carry ``extras``, in place of any that they carried before."""
        self.check()
        self._attached[split].extras = extras

    def add_maps(self, wanted: Callable[[Collection[str]], Mapping[str, SideMap]]) -> None:
        """Have the views carry the maps that a part wants computed, given the names of those that the data has."""
        self.check()
        self._computed_maps |= wanted(self._attached["train"].maps)

    def companions(self, split: Split) -> tuple[Mapping[str, SideMap], Partners | None]:
        """Return the side maps and the partners of a split's images."""
        self.check()
        attached = self._attached[split]
        return {**attached.maps, **self._computed_maps}, attached.partners

    def train_dataloader(self) -> DataLoader[Batch]:
        seed = int(os.environ.get("PL_GLOBAL_SEED", 0))
        indices = self.indices_of("train")
        order = TrainingOrder(indices, self.batch_size, self.epoch_size, seed, *self._rank_and_ranks())
        if self.trainer is not None:
            order.repeats = bool(self.trainer.overfit_batches)  # type: ignore[attr-defined]
            # On resuming, Lightning starts the workers before it tells the sampler the epoch.
            order.resume_at(*counters.resume_point(self.trainer))
        batches = self._views_of("train", indices, seed, replace=True, reduce=self.reduced_decoding)
        return self._loader(batches, order, persistent=True)

    def val_dataloader(self) -> DataLoader[Batch]:
        indices = self.indices_of("val")
        label_size = None if self.crops[0].size is None else _ALPHA_LABEL_SIZE
        batches = self._views_of("val", indices, self.seed, with_labels=True, label_size=label_size)
        return self._loader(batches, FixedOrder(indices, self.monitor_batch_size, *self._rank_and_ranks()))

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        batch = finish(batch, self.crops)
        return batch._replace(views=tuple(map(self._placement.finish, batch.views)))

    def ready(self, batch: Batch, device: torch.device) -> Batch:
        """Do to a loader's batch what a Trainer would: move it to ``device``, and apply its color changes."""
        return self.on_after_batch_transfer(self.transfer_batch_to_device(batch, device, 0), 0)

    def probe_batches(self) -> tuple[Iterator[Batch], Iterator[Batch]] | None:
        """Return this rank's labelled images to fit the probe on and to score it on, or None without labels."""
        train, val = self.monitor_sources
        if not (train.labelled and val.labelled):
            return None
        return self._probe_images(0), self._probe_images(1)

    def monitor_images(self) -> Iterator[Batch]:
        """Yield all of the monitor set as whole images, and long strips in pieces, on every rank."""
        order = FixedOrder(self.indices_of("val"), _PROBE_BATCH_SIZE)
        if self.probe_size is None:
            yield from self._whole_images(self.source_of("val"), order, with_labels=False)
            return
        for loaded in loader(self._agreement_images.pieces, list(order), self.num_workers):
            self._count_unreadable(loaded.skipped)
            yield from self._agreement_images.batches(loaded, _PROBE_BATCH_SIZE)

    def calibration_batches(self, device: torch.device) -> Iterator[Batch]:
        """Yield the batches of :meth:`calibration_indices`, ready for a model, and the same on every rank."""
        indices = self.calibration_indices()
        if len(indices) == 1:  # BatchNorm needs two
            indices = [indices[0], indices[0]]
        order = FixedOrder(indices, max(4, self.monitor_batch_size))
        for batch in self._loader(self._views_of("train", indices, self.seed, replace=True), order):
            yield self.ready(batch, device)

    def training_sample(self, indices: Sequence[int], device: torch.device) -> Iterator[Batch]:
        """Yield this rank's share of some training images, ready for a model. Their views depend on no rank."""
        batches = self._views_of("train", indices, self.seed, reduce=self.reduced_decoding)
        for batch in self._loader(batches, FixedOrder(indices, _PROBE_BATCH_SIZE, *self._rank_and_ranks())):
            if batch.ids[0] >= 0:
                yield self.ready(batch, device)

    def _views_of(self, split: Split, indices: Sequence[int], seed: int, **options: Any) -> Batches:
        """Return a split's batches, in which only one of ``indices`` can take the place of an unreadable image."""
        maps, partners = self.companions(split)
        attached = self._attached[split]
        return Batches(
            self.source_of(split),
            self.crops,
            seed,
            placement=attached.placement,
            extras=attached.extras,
            maps=maps,
            partners=partners,
            replacements=indices,
            **options,
        )

    @cached_property
    def _probe_sets(self) -> list[ProbeImages]:
        """The images to fit the probe on, and those to score it on, at ``probe_size``."""
        assert self.probe_size is not None
        cutting = Cutting.of(self.monitor_sources, self.probe_size)
        return [ProbeImages(source, cutting, self.probe_images, self.seed) for source in self.monitor_sources]

    @cached_property
    def _agreement_images(self) -> AgreementImages:
        assert self.probe_size is not None
        return AgreementImages(self.source_of("val"), self.indices_of("val"), self.probe_size)

    def _probe_images(self, place: int) -> Iterator[Batch]:
        """Yield this rank's batches of the split at this place of ``monitor_sources``."""
        if self.probe_size is None:
            source = self.monitor_sources[place]
            indices = labelled_indices(source, range(len(source)), self.probe_images)
            yield from self._whole_images(source, FixedOrder(indices, _PROBE_BATCH_SIZE, *self._rank_and_ranks()))
            return
        images = self._probe_sets[place]
        order = FixedOrder(images.indices, _PROBE_BATCH_SIZE, *self._rank_and_ranks())
        for loaded in loader(images.pieces, [request for request in order if not request.filler], self.num_workers):
            self._count_unreadable(loaded.skipped)
            yield from images.batches(loaded, _PROBE_BATCH_SIZE)

    def _whole_images(self, source: ImageSource, order: FixedOrder, with_labels: bool = True) -> Iterator[Batch]:
        """Yield batches with one view, which shows each whole image at ``probe_size``."""
        crops: Sequence[Crop] = [Crop(self.probe_size, scale=None, flip=0)]
        for batch in self._loader(Batches(source, crops, self.seed, with_labels=with_labels), order):
            self._count_unreadable(batch.skipped)
            if batch.ids[0] >= 0:
                yield finish(batch, crops)

    def _count_unreadable(self, reasons: Sequence[str]) -> None:
        if reasons and self.trainer is not None:
            for counter in callbacks_of(self.trainer, UnreadableFiles):
                counter.count(reasons)

    def _rank_and_ranks(self) -> tuple[int, int]:
        return (0, 1) if self.trainer is None else (self.trainer.global_rank, self.trainer.world_size)

    def _loader(self, batches: Batches, order: Sampler[BatchRequest], persistent: bool = False) -> DataLoader[Batch]:
        on_gpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        return loader(batches, order, self.num_workers, persistent, pinned=on_gpu)
