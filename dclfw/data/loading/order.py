"""Which images each rank loads, and when."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch.utils.data import DistributedSampler, SequentialSampler


class BatchRequest(NamedTuple):
    """One batch to load."""

    indices: Sequence[int]
    visits: Sequence[int]
    """How often each image was used before. With the seed and the index, it decides all of the image's draws."""
    filler: bool = False
    """Whether the batch only keeps the ranks in step and is to be left out of every measure."""


class _Order(DistributedSampler[BatchRequest], SequentialSampler):  # type: ignore[misc]
    """These bases tell Lightning to leave an order alone: not to shard it again, nor replace it for overfit_batches."""


class TrainingOrder(_Order):
    """Shuffled passes over the images, cut into epochs and global batches, of which each rank takes its slice.

    ``images`` is their number, or their indices. The global batches depend on ``batch_size * ranks`` alone, not on how
    that product is made up.
    """

    def __init__(
        self, images: int | Sequence[int], batch_size: int, epoch_size: int | None, seed: int, rank: int, ranks: int
    ) -> None:
        self._indices = range(images) if isinstance(images, int) else images
        self.images = images = len(self._indices)
        self.batch_size, self.seed, self.rank, self.num_replicas = batch_size, seed, rank, ranks
        self.steps = max(1, (epoch_size or images) // (batch_size * ranks))
        # An ordinary epoch is one pass less its last, partial batch. Other epochs go on where the previous one ended.
        self._stride = max(epoch_size or images, batch_size * ranks)
        self.epoch = 0
        self._resumed = (0, 0)
        self.repeats = False
        """Whether every epoch is the first one again."""

    def resume_at(self, epoch: int, step: int) -> None:
        """Begin with this epoch, and leave out its batches before ``step``."""
        self.epoch, self._resumed = epoch, (epoch, step)

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[BatchRequest]:  # type: ignore[override]
        shuffled: dict[int, np.ndarray] = {}
        start = (0 if self.repeats else self.epoch * self._stride) + self.rank * self.batch_size
        for step in range(self._resumed[1] if self.epoch == self._resumed[0] else 0, self.steps):
            first = start + step * self.batch_size * self.num_replicas
            places = [divmod(position, self.images) for position in range(first, first + self.batch_size)]
            for visit in {visit for visit, _ in places} - shuffled.keys():
                shuffled[visit] = np.random.default_rng((self.seed, visit)).permutation(self.images)
            indices = [self._indices[int(shuffled[visit][place])] for visit, place in places]
            yield BatchRequest(indices, [visit for visit, _ in places])


class FixedOrder(_Order):
    """The same batches on any number of ranks, dealt out whole, so that no measure depends on the world size."""

    def __init__(self, indices: Sequence[int], batch_size: int, rank: int = 0, ranks: int = 1) -> None:
        self.rank, self.num_replicas, self.epoch = rank, ranks, 0
        count = math.ceil(len(indices) / batch_size)
        parts = [indices[first::count] for first in range(count)]
        requests = [BatchRequest(part, [0] * len(part)) for part in parts]
        requests += [BatchRequest(indices[:1], [0], filler=True)] * (-count % ranks)
        self._requests = requests[rank::ranks]

    def __len__(self) -> int:
        return len(self._requests)

    def __iter__(self) -> Iterator[BatchRequest]:  # type: ignore[override]
        return iter(self._requests)
