"""Object proposals through a detector's box head (SoCo; Wei et al., 2021)."""

import torch
from torch import Tensor, nn
from torchvision.ops import roi_align

from dclfw.base.errors import UserError, check_range
from dclfw.core import geometry
from dclfw.core.types import Encoding, Patches, View
from dclfw.samplers.base import Sampler

_SIZE = 7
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
        blocks = [(nn.Conv2d(dim, dim, 3, padding=1, bias=False), nn.BatchNorm2d(dim), nn.ReLU()) for _ in range(4)]
        self.convs = nn.Sequential(*(nn.Sequential(*block) for block in blocks))
        self.fc = nn.Linear(dim * _SIZE**2, hidden)

    def build(self, channels: tuple[int, ...]) -> int:
        return self.fc.out_features

    def forward(self, encoding: Encoding, partner: View) -> Patches:
        view = encoding.view
        if view.regions is None or 0 not in (view.number, partner.number) or view.number == partner.number:
            raise UserError("RegionSampler needs data.regions, and pairs the first view with each of the others.")
        if not encoding.pyramid or encoding.pyramid[0].shape[1] != self.dim:
            raise UserError(f"RegionSampler needs a pyramid of its own width: --model.encoder.pyramid.dim {self.dim}.")
        boxes = view.regions[:, max(view.number, partner.number) - 1]
        features = self.fc(self.convs(read_regions(encoding.pyramid, view, boxes)).flatten(1)).relu()
        valid = torch.ones(boxes.shape[:2], dtype=torch.bool, device=boxes.device)
        return Patches(features.unflatten(0, boxes.shape[:2]), boxes, valid, None, view)


def read_regions(pyramid: tuple[Tensor, ...], view: View, boxes: Tensor) -> Tensor:
    """RoIAlign of source ``boxes`` (N, R, 4), each on its own level: (N * R, D, 7, 7)."""
    inside = geometry.ordered(geometry.relative_to(boxes, view.boxes[:, None])).float()
    crops, placed = [], torch.zeros_like(inside[..., 0], dtype=torch.bool)
    for maps in pyramid:
        cells = torch.stack([inside[..., side] * maps.shape[3 - side % 2] for side in range(4)], dim=-1)
        here = ~placed & ((geometry.sizes(cells).prod(dim=-1).sqrt() <= _MOST_CELLS) | (maps is pyramid[-1]))
        placed = placed | here
        # Other levels' boxes are emptied, not removed: that costs no time, and keeps shapes independent of the boxes.
        read = roi_align(maps.float(), list(cells * here[..., None]), _SIZE, aligned=True)
        crops.append(read * here.view(-1, 1, 1, 1))
    return torch.stack(crops).sum(dim=0)
