"""Features pooled over segments (DetCon; Hénaff et al., 2021)."""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.errors import check_range
from dclfw.core import geometry
from dclfw.core.types import Encoding, Patches, View
from dclfw.data.side.maps import SideMap
from dclfw.data.side.superpixels import SegmentChoice, check_integers
from dclfw.samplers.base import Sampler, as_rows

_POINTS = 4  # along each side of a cell, at which the segments' shares of it are counted

# The constants of an integer hash, which stands in for a random generator.
_MULTIPLIER = 1_103_515_245
_MODULUS = 2**31 - 1
_HASH_ROUNDS = 3


class SegmentSampler(Sampler):
    """Take some of a view's segments, each as the mean of the cells that it covers, with its bounding box.

    Args:
        count: How many segments are taken at most. If a view has more, they are drawn at random.
        map: The side map that holds the segments. By default "segments" or, if the data has no maps, "superpixels".
        superpixels: About how many superpixels an image is cut into.
        level: Which feature map to read: -1 is the coarsest.
    """

    aligns = False

    def __init__(self, count: int = 16, map: str | None = None, superpixels: int = 64, level: int = -1) -> None:
        super().__init__(level)
        check_range("SegmentSampler's count", count, 1)
        self.count = count
        self.segments = SegmentChoice(map, superpixels)

    def wanted_maps(self, given: Collection[str]) -> dict[str, SideMap]:
        """Return the superpixels for the data to compute, unless one of the ``given`` maps holds the segments."""
        return self.segments.wanted(given)

    def forward(self, encoding: Encoding, partner: View) -> Patches:
        view = encoding.view
        maps = encoding.maps[self.level]
        name = self.segments.among(view.maps or ())
        points = (_POINTS * maps.shape[2], _POINTS * maps.shape[3])
        ids = _read_on_grid(check_integers(name, view.map(name)), points)
        chosen = self._choose(ids, view)
        inside = (ids[:, None] == chosen[..., None]) & (chosen[..., None] >= 0)  # (N, count, points)
        cell_shares = F.avg_pool2d(inside.unflatten(2, points).float(), _POINTS).flatten(2)
        weights = cell_shares / cell_shares.sum(dim=2, keepdim=True).clamp(min=1e-12)
        features = weights.to(maps.dtype) @ as_rows(maps)
        boxes = _bounding_boxes(geometry.cell_boxes(view.boxes, points), inside)
        return Patches(features, boxes, inside.any(dim=2), None, view, map_values={name: chosen})

    def _choose(self, ids: Tensor, view: View) -> Tensor:
        """Return (N, count) different ids of each image, with -1 where there are no more.

        The ids with the highest hashes win. A hash follows from the id and the view's random box, so a teacher draws
        the same segments, as does any number of ranks.
        """
        ids = ids.sort(dim=1).values
        previous = F.pad(ids, (1, 0), value=-1)[:, :-1]
        is_candidate = (ids != previous) & (ids >= 0)
        seeds = (view.boxes.double().sum(dim=1, keepdim=True) * 2**24).long()
        hashes = (ids % _MODULUS + seeds) % _MODULUS
        for _ in range(_HASH_ROUNDS):
            hashes = ((hashes ^ (hashes >> 15)) * _MULTIPLIER + 1) % _MODULUS
        best = torch.where(is_candidate, hashes, -1).topk(min(self.count, ids.shape[1]), dim=1)
        return torch.where(best.values >= 0, ids.gather(1, best.indices), -1)


def _read_on_grid(pixels: Tensor, grid: tuple[int, int]) -> Tensor:
    """Return the values (N, rows * cols) of maps (N, H, W) at the centers of a grid's cells."""

    def centers(count: int, length: int) -> Tensor:
        return (2 * torch.arange(count, device=pixels.device) + 1) * length // (2 * count)

    rows = centers(grid[0], pixels.shape[1])
    cols = centers(grid[1], pixels.shape[2])
    return pixels[:, rows[:, None], cols].flatten(1).long()


def _bounding_boxes(boxes: Tensor, inside: Tensor) -> Tensor:
    """Return the box (N, M, 4) around those of ``boxes`` (N, P, 4) that are ``inside`` (N, M, P) each segment."""
    outside = ~inside[..., None]
    low = boxes[:, None, :, :2].masked_fill(outside, 1).amin(dim=2)
    high = boxes[:, None, :, 2:].masked_fill(outside, 0).amax(dim=2)
    return geometry.ordered(torch.cat([low, high], dim=-1))
