"""Drawing a frozen model's patches by each image's number, so that no draw depends on the batch or the rank."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from dclfw.base import distributed
from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.core import rows
from dclfw.core.types import Patches
from dclfw.strategies.base import PairStrategy
from dclfw.strategies.size import check_pool_fits

POOL = 16384
"""The default pool's patches, if the images have so many."""

_POOL_IMAGES = 512  # at most, so that drawing the pool takes as long on any set
_COPIES = 3  # of a pool's features that a run holds: as they are, as the head's inputs, and weighted


def drawn(patches: Patches, count: int, *seed: int) -> Patches:
    """Return ``count`` random patches of each image, or all that it has, as one row."""
    assert patches.view is not None
    assert patches.view.ids is not None
    per_image = patches.valid.shape[1]
    # The ids of a batch that only keeps the ranks in step are negative.
    orders = [np.random.default_rng((*seed, abs(id_))).permutation(per_image) for id_ in patches.view.ids.tolist()]
    chosen = torch.from_numpy(np.sort(np.stack(orders)[:, :count], axis=1))
    return rows.as_row(patches, chosen.to(patches.valid.device))


def pool_indices(trained: Sequence[int]) -> list[int]:
    """Return those of the training images that the pool is drawn from."""
    return [trained[place] for place in evenly_spaced(len(trained), _POOL_IMAGES)]


def draw_pool(
    batches: Iterable[Patches], images: int, size: int | None, seed: int, strategies: Sequence[PairStrategy]
) -> Patches:
    """Return valid patches from all ranks' batches as one row on the CPU, which is the same on every rank.

    Args:
        batches: This rank's share of the images.
        images: The number of images on all ranks together.
        size: The patches that the user has asked for. By default ``POOL``, or all if there are fewer.
        seed: The seed of the draws.
        strategies: Those that are to choose from the pool. The first batch tells whether it is too small for them.
    """
    parts = []
    for patches in _with_progress_bar(batches, images):
        if size is not None:
            _check_size(size, images, patches)
        for strategy in strategies:
            strategy.check_pool(min(size or POOL, images * patches.valid.shape[1]))
        row = drawn(patches, math.ceil((size or POOL) / images), seed)
        assert row.images is not None
        parts.append(Patches(row.features.cpu(), row.boxes.cpu(), row.valid.cpu(), images=row.images.cpu()))
    parts = distributed.gather_lists(parts)
    if not any(part.valid.any() for part in parts):
        raise UserError("None of the training images has a patch with data. `dclfw data DIR` shows what they hold.")
    everything = rows.joined(parts)
    assert everything.images is not None
    by_image = everything.images[0].argsort(stable=True)
    return rows.at(everything, _thinned(by_image[everything.valid[0, by_image]], size or POOL))


def _with_progress_bar(batches: Iterable[Patches], images: int) -> Iterator[Patches]:
    is_quiet = distributed.rank() > 0
    with tqdm(desc="Frozen features", total=images, unit="image", leave=False, disable=is_quiet or None) as bar:
        for patches in batches:
            yield patches
            bar.update(len(patches.valid) * distributed.world_size())


def _thinned(places: Tensor, most: int) -> Tensor:
    """Return at most so many evenly spaced entries."""
    count = min(len(places), most)
    return places[torch.arange(count, device=places.device) * len(places) // max(1, count)]


def _check_size(size: int, images: int, patches: Patches) -> None:
    """Refuse a pool that is larger than the data or the memory, as soon as one batch tells."""
    _, per_image, width = patches.features.shape
    if size > images * per_image:
        raise UserError(
            f"model.pool is {size} patches, but it is drawn from {images} images of {per_image}. Give at most "
            f"{images * per_image}."
        )
    check_pool_fits("model.pool", size, _COPIES * width, patches.valid.device)
