"""Object proposals through a detector's box head (SoCo; Wei et al., 2021)."""

import torch
from torch import Tensor, nn
from torchvision.ops import roi_align

from dclfw.base.errors import UserError, check_range
from dclfw.core import geometry
from dclfw.core.types import Encoding, Patches, View
from dclfw.samplers.base import Sampler

_SIZE = 7  # the side of the grid that a box is read on
_CONVOLUTIONS = 4
_MOST_CELLS = 12  # a box goes to the finest level on which sqrt(w h) is at most this: 48 pixels for P2, 96 for P3


class RegionSampler(Sampler):
    """Take each proposal from the pyramid level that suits its size, through four convolutions and a linear layer.

    Args:
        dim: The width of the pyramid, and of the convolutions.
        hidden: The width of the linear layer.
    """

    uses_partner = True

    def __init__(self, dim: int = 256, hidden: int = 1024) -> None:
        super().__init__()
        check_range("RegionSampler's widths", min(dim, hidden), 1)
        self.dim = dim
        self.convs = nn.Sequential()
        for _ in range(_CONVOLUTIONS):
            conv = nn.Conv2d(dim, dim, 3, padding=1, bias=False)
            self.convs.append(nn.Sequential(conv, nn.BatchNorm2d(dim), nn.ReLU()))
        self.fc = nn.Linear(dim * _SIZE**2, hidden)

    def build(self, channels: tuple[int, ...]) -> int:
        return self.fc.out_features

    def forward(self, encoding: Encoding, partner: View) -> Patches:
        view = encoding.view
        earlier, later = sorted((view.number, partner.number))
        if view.regions is None or earlier != 0 or later == 0:
            raise UserError("RegionSampler needs data.regions, and pairs the first view with each of the others.")
        if not encoding.pyramid or encoding.pyramid[0].shape[1] != self.dim:
            raise UserError(f"RegionSampler needs a pyramid of its own width: --model.encoder.pyramid.dim {self.dim}.")
        boxes = view.regions[:, later - 1]
        regions = read_regions(encoding.pyramid, view, boxes)
        features = self.fc(self.convs(regions).flatten(1)).relu()
        valid = torch.ones(boxes.shape[:2], dtype=torch.bool, device=boxes.device)
        return Patches(features.unflatten(0, boxes.shape[:2]), boxes, valid, None, view)


def read_regions(pyramid: tuple[Tensor, ...], view: View, boxes: Tensor) -> Tensor:
    """Return the RoIAlign (N * R, D, 7, 7) of source ``boxes`` (N, R, 4), each on the level that suits its size."""
    x0, y0, x1, y1 = geometry.ordered(view.locate(boxes)).float().unbind(dim=-1)
    is_placed = torch.zeros_like(x0, dtype=torch.bool)
    by_level = []
    for level, maps in enumerate(pyramid):
        height, width = maps.shape[2:]
        in_cells = torch.stack([x0 * width, y0 * height, x1 * width, y1 * height], dim=-1)
        is_here = ~is_placed
        if level < len(pyramid) - 1:  # the coarsest level takes all that are left
            is_here &= geometry.sizes(in_cells).prod(dim=-1).sqrt() <= _MOST_CELLS
        is_placed = is_placed | is_here
        # Other levels' boxes are emptied, not removed: that costs no time, and keeps shapes independent of the boxes.
        regions = roi_align(maps.float(), list(in_cells * is_here[..., None]), _SIZE, aligned=True)
        by_level.append(regions * is_here.view(-1, 1, 1, 1))
    return torch.stack(by_level).sum(dim=0)
