"""Any map-style Dataset as a datamodule."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, get_args

import numpy as np
from lightning.pytorch.utilities import rank_zero_only

from dclfw.base.errors import UserError, check_choice, check_range, log
from dclfw.base.spacing import evenly_spaced
from dclfw.data.contract import Split
from dclfw.data.dataset import DatasetSource, MapStyleDataset
from dclfw.data.layouts.group_hold_out import Division, divide_by_group
from dclfw.data.layouts.hold_out import HOLD_OUT_SHARE, HoldOut, held_out_indices
from dclfw.data.layouts.own_split import Parting, parting_of
from dclfw.data.source import Splits
from dclfw.datamodules.base import DenseDataModule


class DatasetData(DenseDataModule):
    """Your own Dataset, whose images are cropped and augmented like those of a folder.

    An item is a PIL image, an array or a tensor: alone, as ``(image, label)`` or ``(image, mask)``, or in a dict under
    "image" and "mask". Pixels are integers, or floating point from 0 to 1. A mask holds a class index for each pixel
    and gives alpha and the probe. A label for the whole image is not used.

    Args:
        dataset: Anything with ``__len__`` and ``__getitem__``.
        val_dataset: The images that diagnostics are computed on. By default a tenth of ``dataset`` is held out.
        ignore_index: The mask value that marks unlabelled pixels. Negative values always do.
        channels: 1 for gray or 3 for RGB. By default PIL images are RGB, and arrays keep their own channels.
        hold_out: With "group", near-copies stay on one side, and so do consecutive items that are frames or tiles. The
            other rules hold out by position alone. A run that is resumed or validated keeps its checkpoint's rule.
    """

    def __init__(
        self,
        dataset: Any,
        val_dataset: Any = None,
        ignore_index: int | None = 255,
        channels: int | None = None,
        *,
        hold_out: HoldOut = "group",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if val_dataset is None:
            _check("dataset", dataset, fewest=2)
        else:
            _check("dataset", dataset, fewest=1)
            _check("val_dataset", val_dataset, fewest=1)
        if channels is not None:
            check_range("data.channels", channels, 1)
        check_choice("data.hold_out", hold_out, get_args(HoldOut))
        self.hold_out: HoldOut = hold_out
        self.dataset = dataset
        self.val_dataset = val_dataset
        self.ignore_index = ignore_index
        self._channels = channels

    def parts(self) -> list[object]:
        return [*super().parts(), self.dataset]

    @cached_property
    def channels(self) -> int:  # type: ignore[override]
        """The images' number of channels, which by default is that of the first item."""
        return len(self.sources.train.image(0))

    def splits(self) -> Splits:
        if self.val_dataset is None:
            return Splits(*map(self._items, self._divide()))
        return Splits(self._all, self._val)

    def indices_of(self, split: Split) -> Sequence[int]:
        """Train on no copy of a ``val_dataset``'s images. The other items keep their own indices."""
        if split == "val" or not len(self._parting.left_out):
            return super().indices_of(split)
        return self._kept[evenly_spaced(len(self._kept), self.max_images or len(self._kept))].tolist()

    def monitor_splits(self) -> Splits:
        """Fit the probe on no such copy either. If most items are copies, the probe gets a hold-out of its own."""
        if self._parting.is_same_set and self._is_probed:
            return Splits(*map(self._items, self._divide()))
        return Splits(self._items(self._kept), self._val) if len(self._parting.left_out) else self.sources

    @cached_property
    def _kept(self) -> np.ndarray:
        return np.delete(np.arange(len(self.dataset)), self._parting.left_out)

    @cached_property
    def _parting(self) -> Parting:
        """What is done about the copies that the two Datasets share."""
        if self.val_dataset is None or self.hold_out != "group":
            return Parting(np.arange(0))
        parting = parting_of(self._all, self._val, "val")
        if parting.note is not None and (self._is_probed or len(parting.left_out)):
            rank_zero_only(log.warning)("%s", parting.note)
        return parting

    @property
    def _is_probed(self) -> bool:
        return self._all.labelled and self._val.labelled

    @cached_property
    def _val(self) -> DatasetSource:
        return DatasetSource(self.val_dataset, range(len(self.val_dataset)), self.ignore_index, self._all.channels)

    @cached_property
    def _all(self) -> DatasetSource:
        return DatasetSource(self.dataset, range(len(self.dataset)), self.ignore_index, self._channels)

    def _items(self, indices: np.ndarray) -> DatasetSource:
        return DatasetSource(self.dataset, indices, self.ignore_index, self._all.channels)

    def _divide(self) -> Division:
        everything = np.arange(len(self.dataset))
        if self.hold_out == "group" and (
            division := divide_by_group(self._all, everything, self.monitor_size, self.seed, HOLD_OUT_SHARE)
        ):
            return division
        return Division(*held_out_indices(len(everything), self.monitor_size, self.seed))


def _check(name: str, dataset: Any, fewest: int) -> None:
    """Refuse an argument that is no map-style Dataset, or that has too few items."""
    if isinstance(dataset, str | dict) or not isinstance(dataset, MapStyleDataset):
        raise UserError(
            f"DatasetData's {name} must be a map-style Dataset, with __len__ and __getitem__, not a "
            f"{type(dataset).__name__}."
        )
    if len(dataset) < fewest:
        raise UserError(
            f"DatasetData's {name} has {len(dataset)} item(s). It takes one to train on and another to measure on."
        )
