"""A head without weights, for a student that is matched to a frozen teacher's own features."""

import torch
from torch import Tensor

from dclfw.core.types import Patches
from dclfw.heads.base import Head


class Centered(Head):
    """Subtract the mean that a ``FrozenTeacher`` subtracts from its own features."""

    center: Tensor

    def build(self, dim: int) -> int:
        self.register_buffer("center", torch.zeros(dim))
        return dim

    def forward(self, patches: Patches) -> tuple[Tensor, Tensor | None]:
        return patches.features - self.center, None
