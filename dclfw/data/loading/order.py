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
    """The base of both orders.

    Its own bases tell Lightning to leave an order alone: not to shard it again, nor replace it for overfit_batches.
    """


class TrainingOrder(_Order):
    """Shuffled passes over the images, cut into epochs and global batches, of which each rank takes its slice.

    The global batches depend on ``batch_size * ranks`` alone, not on how that product is made up.

    Args:
        images: The number of images, or their indices.
        batch_size: The images in one rank's batch.
        epoch_size: The images in an epoch. By default, an epoch is one pass.
        seed: The seed of the shuffles.
        rank: This process's rank.
        ranks: The number of processes.
    """

    def __init__(
        self, images: int | Sequence[int], batch_size: int, epoch_size: int | None, seed: int, rank: int, ranks: int
    ) -> None:
        self._indices = range(images) if isinstance(images, int) else images
        self.images = len(self._indices)
        self.batch_size = batch_size
        self.seed = seed
        self.rank = rank
        self.num_replicas = ranks
        epoch_size = epoch_size or self.images
        self.steps = max(1, epoch_size // (batch_size * ranks))
        # An ordinary epoch is one pass less its last, partial batch. Other epochs go on where the previous one ended.
        self._stride = max(epoch_size, batch_size * ranks)
        self.epoch = 0
        self._resumed_epoch = 0
        self._resumed_step = 0
        self.repeats = False
        """Whether every epoch is the first one again."""

    def resume_at(self, epoch: int, step: int) -> None:
        """Begin with this epoch, and leave out its batches before ``step``."""
        self.epoch = epoch
        self._resumed_epoch = epoch
        self._resumed_step = step

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[BatchRequest]:  # type: ignore[override]
        # A position counts through one pass over the images after another. Its pass is the image's visit.
        epoch_start = 0 if self.repeats else self.epoch * self._stride
        first_step = self._resumed_step if self.epoch == self._resumed_epoch else 0
        passes: dict[int, np.ndarray] = {}
        for step in range(first_step, self.steps):
            batch_start = epoch_start + (step * self.num_replicas + self.rank) * self.batch_size
            indices, visits = [], []
            for position in range(batch_start, batch_start + self.batch_size):
                visit, place = divmod(position, self.images)
                if visit not in passes:
                    passes[visit] = np.random.default_rng((self.seed, visit)).permutation(self.images)
                indices.append(self._indices[int(passes[visit][place])])
                visits.append(visit)
            yield BatchRequest(indices, visits)


class FixedOrder(_Order):
    """The same batches on any number of ranks, dealt out whole, so that no measure depends on the world size."""

    def __init__(self, indices: Sequence[int], batch_size: int, rank: int = 0, ranks: int = 1) -> None:
        self.rank = rank
        self.num_replicas = ranks
        self.epoch = 0
        count = math.ceil(len(indices) / batch_size)
        parts = [indices[first::count] for first in range(count)]
        requests = [BatchRequest(part, [0] * len(part)) for part in parts]
        while len(requests) % ranks:  # every rank must get as many batches
            requests.append(BatchRequest(indices[:1], [0], filler=True))
        self._requests = requests[rank::ranks]

    def __len__(self) -> int:
        return len(self._requests)

    def __iter__(self) -> Iterator[BatchRequest]:  # type: ignore[override]
        return iter(self._requests)
