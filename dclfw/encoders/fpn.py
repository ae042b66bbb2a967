"""A feature pyramid (Lin et al., 2017)."""

import torch.nn.functional as F
from torch import Tensor, nn

from dclfw.base.errors import UserError, check_range
from dclfw.core.component import Component


class FPN(Component, nn.Module):
    """A top-down pyramid over the encoder's last maps, with BatchNorm and no activation, as detectron2 has it.

    Args:
        dim: The width of every level.
        levels: How many of the encoder's maps it covers.
    """

    def __init__(self, dim: int = 256, levels: int = 4) -> None:
        super().__init__()
        check_range("The pyramid's dim and levels", min(dim, levels), 1)
        self.dim = dim
        self.levels = levels
        self.lateral = nn.ModuleList()
        self.output = nn.ModuleList()

    def build(self, channels: tuple[int, ...]) -> None:
        """Create the layers, given the width of each of the encoder's maps."""
        if len(channels) < self.levels:
            raise UserError(f"A pyramid of {self.levels} levels needs as many stages; the encoder has {len(channels)}.")
        for width in channels[-self.levels :]:
            self.lateral.append(self._convolution(width, size=1))
            self.output.append(self._convolution(self.dim, size=3))

    def _convolution(self, width: int, size: int) -> nn.Module:
        conv = nn.Conv2d(width, self.dim, size, padding=size // 2, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(self.dim))

    def forward(self, maps: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Return the pyramid's levels. Like ``maps``, they go from fine to coarse."""
        merged: list[Tensor] = []
        for lateral, level in reversed(list(zip(self.lateral, maps[-self.levels :], strict=True))):
            level = lateral(level)
            if merged:
                level = level + F.interpolate(merged[0], level.shape[2:], mode="nearest")
            merged.insert(0, level)
        return tuple(output(level) for output, level in zip(self.output, merged, strict=True))
