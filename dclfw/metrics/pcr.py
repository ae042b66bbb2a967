"""The patch confusion rate (the paper's section 4)."""

import itertools
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base import distributed
from dclfw.core import geometry
from dclfw.metrics.pool import PatchPool

_TOO_CLOSE_FOR_FLOAT32 = 1e-5
_TIE = 1e-12
_TILE = 1024  # patches a side: its similarities stay in the processor's cache


def patch_confusion_rate(images: Sequence[Tensor], sharded: bool = False) -> float:
    """The share of patches whose nearest other patch, by cosine, is in the same image. ``images`` holds (M, D) each.

    A patch with several equally near patches counts by the share of them that is in its image. With ``sharded``, all
    ranks must give the same images, and each does its part of the work.
    """
    if len(images) < 2 or not all(features.isfinite().all() for features in images):
        return math.nan
    mine = slice(distributed.rank(), None, distributed.world_size()) if sharded else slice(None)
    gathered = distributed.gather_lists if sharded else list
    exact = torch.cat(list(images)).double()
    exact /= exact.norm(dim=-1, keepdim=True).clamp(min=1e-12)
    owners = torch.repeat_interleave(torch.tensor([len(features) for features in images]))
    with torch.autocast(exact.device.type, enabled=False):
        inside, outside = torch.stack(gathered([_nearest(exact.float(), owners, mine).cpu()])).amax(dim=0)
    lead = inside - outside
    close = (lead.abs() <= _TOO_CLOSE_FOR_FLOAT32).nonzero()[:, 0].split(max(1, _TILE**2 // len(exact)))
    shares = gathered([_confused(exact, owners, rows) for rows in close[mine]])
    return math.fsum([int((lead > _TOO_CLOSE_FOR_FLOAT32).sum()), *shares]) / len(exact)


def confusion_beyond(maps: Sequence[Tensor], reach: int) -> float:
    """Return the PCR of maps (D, h, w) if patches within ``reach`` rows and columns of each other do not count."""
    is_finite = all(features.isfinite().all() for features in maps)
    return float(_neighbors(maps, reach)[1].double().mean()) if is_finite else math.nan


def harmless_share(maps: Sequence[Tensor], masks: Sequence[Tensor]) -> float:
    """Of the patches that PCR counts as confused, return the share whose nearest patch has their own class."""
    whole, (nearest, confused) = torch.tensor([[0.0, 0, 1, 1]]), _neighbors(maps, 0)
    boxes = [geometry.cell_boxes(whole, (features.shape[1], features.shape[2])) for features in maps]
    labels = torch.cat([geometry.majority_labels(mask[None], own)[0] for mask, own in zip(masks, boxes, strict=True)])
    counted = confused & (labels >= 0) & (labels[nearest] >= 0)
    return float((labels == labels[nearest])[counted].double().mean())


def _neighbors(maps: Sequence[Tensor], reach: int) -> tuple[Tensor, Tensor]:
    """Return the index of each patch's nearest beyond ``reach``, and whether that is in its own image."""
    images = [F.normalize(features.flatten(1).T.float(), dim=1) for features in maps]
    patches, found, start = torch.cat(images), [], 0
    for features, own in zip(maps, images, strict=True):
        places = torch.cartesian_prod(*(torch.arange(side, device=own.device) for side in features.shape[1:]))
        cosines, end = own @ patches.T, start + len(own)
        cosines[:, start:end].masked_fill_((places[:, None] - places).abs().amax(dim=2) <= reach, -math.inf)
        found.append(cosines.argmax(dim=1).cpu())
        start = end
    nearest, owners = torch.cat(found), torch.repeat_interleave(torch.tensor([len(own) for own in images]))
    return nearest, owners[nearest] == owners


def _nearest(patches: Tensor, owners: Tensor, mine: slice) -> Tensor:
    """(2, patches): the best cosine inside each patch's image and outside it. A tile serves its rows and columns."""
    best = patches.new_full((2, len(patches)), -math.inf)
    spans = [slice(start, start + _TILE) for start in range(0, len(patches), _TILE)]
    for rows, cols in list(itertools.combinations_with_replacement(spans, 2))[mine]:
        cosines = patches[rows] @ patches[cols].T
        tiles = [(best[1], cosines)]
        if owners[rows][-1] >= owners[cols][0]:  # some image has patches on both sides
            same = owners[rows, None].to(patches.device) == owners[cols].to(patches.device)
            if rows == cols:
                cosines.fill_diagonal_(-math.inf)
            tiles.append((best[0], cosines.masked_fill(~same, -math.inf)))
            cosines.masked_fill_(same, -math.inf)
        for so_far, tile in tiles:
            so_far[rows].clamp_(min=tile.amax(dim=1))
            so_far[cols].clamp_(min=tile.amax(dim=0))
    return best


def _confused(exact: Tensor, owners: Tensor, rows: Tensor) -> float:
    """How many of these patches count as confused, settled in float64."""
    rows, owners = rows.to(exact.device), owners.to(exact.device)
    cosines = (exact[rows] @ exact.T).scatter_(1, rows[:, None], -math.inf)
    nearest = cosines >= cosines.amax(dim=1, keepdim=True) - _TIE
    return float(((nearest & (owners[rows, None] == owners)).sum(dim=1).double() / nearest.sum(dim=1)).sum())


class PCR(PatchPool):
    """``pcr``, the share of patches whose nearest other patch is in the same image, and its ``pool_size``."""

    higher_is_better = False

    def compute(self) -> dict[str, Tensor]:
        pool = self.pool()
        values = {"pcr": patch_confusion_rate(pool, sharded=True), "pool_size": sum(len(features) for features in pool)}
        return {key: torch.tensor(value, dtype=torch.float64) for key, value in values.items()}
