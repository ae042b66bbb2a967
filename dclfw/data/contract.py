"""What modules, teachers and callbacks need from a datamodule."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Literal, Protocol, runtime_checkable

import torch

from dclfw.core.pixel_values import Values
from dclfw.core.types import Batch
from dclfw.data.layouts.hold_out import HoldOut
from dclfw.data.loading.batches import Extras
from dclfw.data.side.maps import SideMap
from dclfw.data.side.partners import Partner
from dclfw.data.source import ImageSource

Split = Literal["train", "val"]
"""The images that are trained on, or the monitor set that diagnostics are computed on. They may share a source."""


@runtime_checkable
class DenseData(Protocol):
    """The contract that ``DenseDataModule`` fulfils.

    A model can also train on any other datamodule whose loaders give a ``Batch``. What needs more than that asks
    ``isinstance(data, DenseData)`` once, and does without or says what is missing.
    """

    batch_size: int
    max_unreadable: float
    rgb_bands: Sequence[int] | None
    partner: Partner | None
    hold_out: HoldOut | None

    @property
    def channels(self) -> int | None:
        """The images' number of channels, if the encoder is to be fitted to it."""

    def check(self) -> None:
        """Find the images, and refuse a set that cannot be used."""

    def describe(self) -> list[str]:
        """Return the lines that tell the user which images a run uses."""

    def follow(self, values: Values | None) -> Values | None:
        """Read the images by a model's value range if that fits them, and return the range that is now in use."""

    def source_of(self, split: Split) -> ImageSource:
        """Return the source that a split's batches come from. A batch's ``ids`` are indices into it."""

    def indices_of(self, split: Split) -> Sequence[int]:
        """Return the indices of all images that a split's batches can hold."""

    def calibration_indices(self) -> Sequence[int]:
        """Return those indices of the split "train" that :meth:`calibration_batches` can hold."""

    def add_extras(self, split: Split, extras: Extras) -> None:
        """Have a split's batches carry tensors of the whole images, in place of any that they carried before."""

    def add_maps(self, wanted: Callable[[Collection[str]], Mapping[str, SideMap]]) -> None:
        """Have the views carry per-pixel maps that follow their crops, such as segments or training labels."""

    def calibration_batches(self, device: torch.device) -> Iterator[Batch]:
        """Yield some training batches, ready for a model on ``device``, and the same on every rank."""

    def training_sample(self, indices: Sequence[int], device: torch.device) -> Iterator[Batch]:
        """Yield this rank's share of these images of the split "train", ready for a model on ``device``."""

    def monitor_images(self) -> Iterator[Batch]:
        """Yield all of the monitor set as whole images, and long strips in pieces, on every rank."""

    def probe_batches(self) -> tuple[Iterator[Batch], Iterator[Batch]] | None:
        """Return this rank's labelled images to fit a probe on and to score it on, or None without labels.

        Long strips and mosaics come in pieces, each with an id of its own. ``image_of`` gives a piece's image.
        """


@runtime_checkable
class HasBatchSize(Protocol):
    """A datamodule that states its batch size, by which a learning rate can be scaled before the first batch."""

    batch_size: int


@runtime_checkable
class WantsMaps(Protocol):
    """A part of a model, such as a strategy or a sampler, that may need side maps computed for it."""

    def wanted_maps(self, given: Collection[str]) -> Mapping[str, SideMap]:
        """Return the maps to compute by their names, given the names of those that the data has."""


def give_maps(model: torch.nn.Module, data: DenseData) -> None:
    """Have a datamodule compute the maps that the parts of a model want."""
    for part in model.modules():
        if isinstance(part, WantsMaps):
            data.add_maps(part.wanted_maps)
