"""The head of DINO (Caron et al., 2021) and iBOT."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dclfw.base.errors import check_range
from dclfw.core.types import Patches
from dclfw.heads.base import Head
from dclfw.heads.mlp import MLP


class Prototypes(Head):
    """An MLP to a unit vector, whose cosines with learned prototypes are the logits for distillation.

    Args:
        count: The number of prototypes.
        hidden: The MLP's hidden widths.
        bottleneck: The width of the unit vector.
        train_gain: Whether each prototype's length is learned, in place of being 1.
        freeze: The share of the run, from its start, in which the prototypes get no gradient.
        freeze_fully: Whether the optimizer skips frozen prototypes. If not, their gradient is 0 but they still decay.
        norm: The normalization after each hidden layer. BatchNorm keeps a short run from starting near collapse.
    """

    def __init__(
        self,
        count: int = 8192,
        hidden: Sequence[int] = (2048, 2048),
        bottleneck: int = 256,
        train_gain: bool = False,
        freeze: float = 0.0,
        freeze_fully: bool = False,
        norm: Literal["batch", "layer", "none"] = "none",
    ) -> None:
        super().__init__()
        check_range("The number of prototypes", count, 2)
        check_range("freeze", freeze, 0, 1)
        self.mlp = MLP(bottleneck, hidden, norm=norm, activation="gelu")
        self.freeze = freeze
        self.freeze_fully = freeze_fully
        self.directions = nn.Parameter(torch.empty(count, bottleneck).uniform_(-1, 1) / bottleneck**0.5)
        self.gain = nn.Parameter(torch.ones(count), requires_grad=train_gain)

    def build(self, dim: int) -> int:
        self.mlp.build(dim)
        for layer in self.mlp.layers:
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)
        return len(self.directions)

    def before_step(self, progress: float) -> None:
        if self.freeze_fully and progress < self.freeze:
            self.directions.grad = None
            self.gain.grad = None

    def forward(self, patches: Patches) -> tuple[Tensor, Tensor | None]:
        prototypes = F.normalize(self.directions, dim=-1) * self.gain[:, None]
        if patches.progress < self.freeze:
            prototypes = prototypes.detach() + 0 * prototypes  # DDP wants a gradient for every parameter
        bottleneck, _ = self.mlp(patches)
        # An invalid patch's vector can be 0, and in float16 the usual epsilon would be 0 too.
        epsilon = max(1e-12, torch.finfo(bottleneck.dtype).tiny)
        return F.normalize(bottleneck, dim=-1, eps=epsilon) @ prototypes.T, None
