"""Stochastic depth that does not depend on the number of devices.

Checkpoints name this module in their blueprints, so it must not move.
"""

import torch
from timm.layers import DropPath
from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd
from torchvision.ops import StochasticDepth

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
    """Replace each ``DropPath`` layer of timm or transformers in ``model`` by a ``GlobalDropPath``."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is DropPath:
                setattr(parent, name, GlobalDropPath(child.drop_prob, child.scale_by_keep))
            elif _is_drop_path_of_transformers(child):
                setattr(parent, name, GlobalDropPath(vars(child)["drop_prob"] or 0.0))


def drop_nothing(model: nn.Module) -> None:
    """Turn off the stochastic depth and the dropout layers of a model that stays in training mode."""
    for layer in model.modules():
        if isinstance(layer, DropPath):
            layer.drop_prob = 0.0
        elif isinstance(layer, StochasticDepth | _DropoutNd):
            layer.p = 0.0


def _is_drop_path_of_transformers(layer: nn.Module) -> bool:
    """Tell whether a layer is such a one. Each family there has a class of its own, and they share no base."""
    kind = type(layer)
    is_named_so = kind.__module__.startswith("transformers.") and kind.__name__.endswith("DropPath")
    return is_named_so and "drop_prob" in vars(layer)
