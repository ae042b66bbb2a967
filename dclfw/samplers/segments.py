"""Features pooled over segments (DetCon; Hénaff et al., 2021)."""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.errors import check_range
from dclfw.core import geometry
from dclfw.core.types import Encoding, Patches, View
from dclfw.data.side.maps import SideMap
from dclfw.data.side.superpixels import SegmentChoice, check_whole
from dclfw.samplers.base import Sampler, as_rows

_POINTS = 4  # along each side of a cell, at which the segments' shares of it are counted
_MULTIPLIER, _MODULUS = 1_103_515_245, 2**31 - 1


class SegmentSampler(Sampler):
    """Take some of a view's segments, each as the mean of the cells that it covers. Its box is that around it.

    Args:
        count: The most segments of a view. If it has more, they are drawn at random.
        map: The side map that holds them. By default "segments" or, if the data has no maps, "superpixels".
        superpixels: About how many of those an image is cut into.
        level: Which feature map to read: -1 is the coarsest.
    """

    aligns = False

    def __init__(self, count: int = 16, map: str | None = None, superpixels: int = 64, level: int = -1) -> None:
        super().__init__(level)
        check_range("SegmentSampler's count", count, 1)
        self.count, self.segments = count, SegmentChoice(map, superpixels)

    def wanted_maps(self, given: Collection[str]) -> dict[str, SideMap]:
        return self.segments.wanted(given)

    def forward(self, encoding: Encoding, partner: View) -> Patches:
        view, maps = encoding.view, encoding.maps[self.level]
        name, points = self.segments.among(view.maps or ()), (_POINTS * maps.shape[2], _POINTS * maps.shape[3])
        boxes = geometry.cell_boxes(view.boxes, points)
        pixels = check_whole(name, view.map(name))
        rows, cols = (
            (2 * torch.arange(count, device=maps.device) + 1) * length // (2 * count)
            for count, length in zip(points, pixels.shape[1:], strict=True)
        )
        ids = pixels[:, rows[:, None], cols].flatten(1).long()
        chosen = self._choose(ids, view)
        inside = (ids[:, None] == chosen[..., None]) & (chosen[..., None] >= 0)
        shares = F.avg_pool2d(inside.unflatten(2, points).float(), _POINTS).flatten(2)
        features = (shares / shares.sum(dim=2, keepdim=True).clamp(min=1e-12)).to(maps.dtype) @ as_rows(maps)
        low = boxes[:, None, :, :2].masked_fill(~inside[..., None], 1).amin(dim=2)
        high = boxes[:, None, :, 2:].masked_fill(~inside[..., None], 0).amax(dim=2)
        around = geometry.ordered(torch.cat([low, high], dim=-1))
        return Patches(features, around, inside.any(dim=2), None, view, map_values={name: chosen})

    def _choose(self, ids: Tensor, view: View) -> Tensor:
        """Return (N, count) different ids, with -1 where there are no more.

        The lots follow from the view's random box, so a teacher draws the same segments, as does any number of ranks.
        """
        ids = ids.sort(dim=1).values
        is_first = (ids != F.pad(ids, (1, 0), value=-1)[:, :-1]) & (ids >= 0)
        lots = (ids % _MODULUS + (view.boxes.double().sum(dim=1, keepdim=True) * 2**24).long()) % _MODULUS
        for _ in range(3):
            lots = ((lots ^ (lots >> 15)) * _MULTIPLIER + 1) % _MODULUS
        best = torch.where(is_first, lots, -1).topk(min(self.count, ids.shape[1]), dim=1)
        return torch.where(best.values >= 0, ids.gather(1, best.indices), -1)
