"""Every cell of a feature map."""

import torch
from torch import Tensor

from dclfw.core import geometry
from dclfw.core.types import Encoding, Patches, View
from dclfw.samplers.base import Sampler, as_rows


class GridSampler(Sampler):
    """Take every cell of the feature map as it is. Cell i of two different crops is not the same region."""

    aligns = False

    def forward(self, encoding: Encoding, partner: View) -> Patches:
        return grid_patches(encoding, self.level)


def grid_patches(encoding: Encoding, level: int = -1) -> Patches:
    """Return every cell of one feature map as a patch."""
    return cell_patches(encoding.maps[level], encoding.view)


def cell_patches(maps: Tensor, view: View) -> Patches:
    """Return every cell of maps (N, D, H, W) that cover the whole view as a patch."""
    grid = (maps.shape[2], maps.shape[3])
    boxes = geometry.cell_boxes(view.boxes, grid)
    valid = torch.ones(boxes.shape[:2], dtype=torch.bool, device=boxes.device)
    return Patches(as_rows(maps), boxes, valid, grid, view)
