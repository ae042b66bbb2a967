"""The closed form's one epoch, which has to show every training image once."""

import math
from typing import Protocol, runtime_checkable

import torch

from dclfw.base import distributed
from dclfw.core.types import Patches


@runtime_checkable
class HasEpochSize(Protocol):
    """A datamodule whose first epoch is a shuffled pass over its images, cut to whole batches of all ranks."""

    batch_size: int
    epoch_size: int | None


class OnePass:
    """Rounds an epoch up to whole batches until :meth:`end`, and tells which images only fill the last batch.

    An ordinary epoch leaves its last, partial batch to later epochs, and a closed form has none.

    Args:
        data: The datamodule. An ``epoch_size`` below the number of its images holds.
        images: The number of its training images.
    """

    def __init__(self, data: HasEpochSize, images: int) -> None:
        self.step = 0
        """The batch that the epoch has come to."""
        self._data = data
        self._given = data.epoch_size
        self._images = min(images, data.epoch_size or images)
        global_batch = data.batch_size * distributed.world_size()
        data.epoch_size = math.ceil(self._images / global_batch) * global_batch

    def without_repeats(self, patches: Patches) -> Patches:
        """Return this rank's patches (N, M) of the ``step``, of which those beyond the pass are now invalid."""
        count = len(patches.valid)
        first = (self.step * distributed.world_size() + distributed.rank()) * count
        is_new = torch.arange(first, first + count, device=patches.valid.device) < self._images
        return patches._replace(valid=patches.valid & is_new[:, None])

    def end(self) -> None:
        """Give the datamodule its own epoch back."""
        self._data.epoch_size = self._given
