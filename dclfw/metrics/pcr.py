"""The patch confusion rate (the paper's section 4)."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from dclfw.base import distributed
from dclfw.metrics.pool import PatchPool

_TOO_CLOSE_FOR_FLOAT32 = 1e-5
_TIE = 1e-12
_LEAST_NORM = 1e-12
_TILE = 1024  # patches a side: its similarities stay in the processor's cache


def patch_confusion_rate(images: Sequence[Tensor], sharded: bool = False) -> float:
    """Return the share of patches whose nearest other patch, by cosine, is in the same image. Each image is (M, D).

    A patch with several equally near patches counts by the share of them that is in its image. With ``sharded``, all
    ranks must give the same images, and each does its part of the work.
    """
    if len(images) < 2 or not all(features.isfinite().all() for features in images):
        return math.nan
    share_of_rank = slice(distributed.rank(), None, distributed.world_size()) if sharded else slice(None)
    gather = distributed.gather_lists if sharded else list
    patches = torch.cat(list(images)).double()
    patches /= patches.norm(dim=-1, keepdim=True).clamp(min=_LEAST_NORM)
    image_of = torch.repeat_interleave(torch.tensor([len(features) for features in images]))

    # float32 is fast, and settles most patches.
    with torch.autocast(patches.device.type, enabled=False):
        best = _best_cosines(patches.float(), image_of, share_of_rank).cpu()
    inside, outside = torch.stack(gather([best])).amax(dim=0)
    lead = inside - outside
    clearly_confused = int((lead > _TOO_CLOSE_FOR_FLOAT32).sum())

    unsettled = (lead.abs() <= _TOO_CLOSE_FOR_FLOAT32).nonzero()[:, 0]
    chunks = unsettled.split(max(1, _TILE**2 // len(patches)))
    narrowly_confused = gather([_count_confused(patches, image_of, rows) for rows in chunks[share_of_rank]])
    return math.fsum([clearly_confused, *narrowly_confused]) / len(patches)


def _best_cosines(patches: Tensor, image_of: Tensor, share_of_rank: slice) -> Tensor:
    """Return (2, patches): each patch's best cosine inside its image and outside it, within this rank's tiles."""
    best = patches.new_full((2, len(patches)), -math.inf)
    inside = best[0]
    outside = best[1]
    spans = [slice(start, start + _TILE) for start in range(0, len(patches), _TILE)]
    upper_tiles = list(itertools.combinations_with_replacement(spans, 2))
    for rows, cols in upper_tiles[share_of_rank]:
        cosines = patches[rows] @ patches[cols].T
        an_image_is_on_both_sides = image_of[rows][-1] >= image_of[cols][0]
        if an_image_is_on_both_sides:
            same_image = image_of[rows, None].to(patches.device) == image_of[cols].to(patches.device)
            if rows == cols:
                cosines.fill_diagonal_(-math.inf)
            _keep_best(inside, cosines.masked_fill(~same_image, -math.inf), rows, cols)
            cosines.masked_fill_(same_image, -math.inf)
        _keep_best(outside, cosines, rows, cols)
    return best


def _keep_best(best: Tensor, cosines: Tensor, rows: slice, cols: slice) -> None:
    """Raise ``best`` in place to a tile's maxima. Cosines are symmetric, so the tile serves its columns too."""
    best[rows].clamp_(min=cosines.amax(dim=1))
    best[cols].clamp_(min=cosines.amax(dim=0))


def _count_confused(patches: Tensor, image_of: Tensor, rows: Tensor) -> float:
    """Return how many of the patches at ``rows`` count as confused, in float64."""
    rows = rows.to(patches.device)
    image_of = image_of.to(patches.device)
    cosines = (patches[rows] @ patches.T).scatter_(1, rows[:, None], -math.inf)
    is_nearest = cosines >= cosines.amax(dim=1, keepdim=True) - _TIE
    nearest_inside = (is_nearest & (image_of[rows, None] == image_of)).sum(dim=1)
    return float((nearest_inside.double() / is_nearest.sum(dim=1)).sum())


class PCR(PatchPool):
    """``pcr``, the share of patches whose nearest other patch is in the same image, and its ``pool_size``."""

    higher_is_better = False

    def compute(self) -> dict[str, Tensor]:
        pool = self.pool()
        values = {"pcr": patch_confusion_rate(pool, sharded=True), "pool_size": sum(len(features) for features in pool)}
        return {key: torch.tensor(value, dtype=torch.float64) for key, value in values.items()}
