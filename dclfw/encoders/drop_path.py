"""Stochastic depth that does not depend on the number of devices.

Checkpoints name this module in their blueprints, so it must not move.
"""

import torch
from timm.layers import DropPath
from torch import Tensor, nn

from dclfw.base import distributed


class GlobalDropPath(DropPath):
    """Draws for the whole global batch, from a generator that all ranks seed alike, and keeps this rank's slice."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.drop_prob:
            return x
        draws = torch.rand(distributed.world_size(), len(x), device=x.device)[distributed.rank()]
        kept = (draws >= self.drop_prob).to(x.dtype).view(-1, *[1] * (x.dim() - 1))
        if self.scale_by_keep and self.drop_prob < 1:
            kept = kept / (1 - self.drop_prob)
        return x * kept


def use_global_drop_path(model: nn.Module) -> None:
    """Replace each of timm's ``DropPath`` layers in ``model`` by a ``GlobalDropPath``."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is DropPath:
                setattr(parent, name, GlobalDropPath(child.drop_prob, child.scale_by_keep))
