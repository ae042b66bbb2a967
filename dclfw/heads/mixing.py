"""Predictors that mix a view's patches, and so widen B to P^T B."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.errors import UserError, check_range
from dclfw.core import geometry
from dclfw.core.types import Patches
from dclfw.heads.base import Head
from dclfw.heads.mlp import MLP


class _Mixer(Head):
    """y_i = sum_j P_ij n(g(x_j)), where n is unit length and g has 0, 1 or 2 layers."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        check_range(f"{type(self).__name__}'s layers", layers, 0, 2)
        self.layers = layers
        self.transform = Head()

    def build(self, dim: int) -> int:
        if self.layers:
            self.transform = MLP(dim, hidden=[dim] * (self.layers - 1))
        return self.transform.build(dim)

    def weights(self, patches: Patches) -> Tensor:
        """Return P, as (M, M) or (N, M, M), before its rows are scaled to a sum of 1."""
        raise NotImplementedError

    def forward(self, patches: Patches) -> tuple[Tensor, Tensor | None]:
        weights = self.weights(patches) * patches.valid[:, None]
        # Each loss normalizes its inputs, so a row's scale changes nothing but the weight it has in the diagnostics.
        weights = weights / weights.sum(dim=-1, keepdim=True).clamp(min=1e-6)
        transformed, _ = self.transform(patches)
        values = F.normalize(transformed, dim=-1)
        return weights.to(values.dtype) @ values, weights


class Propagation(_Mixer):
    """PixPro's pixel propagation: mix patches by max(cos, 0)^gamma (Xie et al., 2021).

    Args:
        gamma: How sharply the weights fall with the cosine.
        layers: The number of layers, 0 to 2, that transform a patch before it is mixed in.
    """

    def __init__(self, gamma: float = 2.0, layers: int = 1) -> None:
        super().__init__(layers)
        check_range("gamma", gamma, open_low=True)
        self.gamma = gamma

    def weights(self, patches: Patches) -> Tensor:
        unit = F.normalize(patches.features, dim=-1)
        cosines = (unit @ unit.mT).clamp(min=0)
        if self.gamma < 1:  # the power's gradient is then infinite at 0
            cosines = cosines + 1e-6
        return cosines**self.gamma


class WindowAverage(_Mixer):
    """The mean over a square window, as in the paper's Table 3. At the border, the window is cut off.

    Args:
        size: The window's side, which is odd, or "all" for the whole map.
        layers: The number of layers, 0 to 2, that transform a patch before it is mixed in.
    """

    def __init__(self, size: int | Literal["all"] = 1, layers: int = 0) -> None:
        super().__init__(layers)
        if size != "all" and (not isinstance(size, int) or size < 1 or size % 2 != 1):
            raise UserError(f"WindowAverage size must be odd and positive (1, 3, 5, ...) or 'all', not {size}.")
        self.size = size

    def weights(self, patches: Patches) -> Tensor:
        if patches.grid is None:
            raise UserError("WindowAverage needs patches on a grid, but this recipe's sampler gives an unordered set.")
        radius = max(patches.grid) if self.size == "all" else self.size // 2
        return geometry.window(patches.grid, radius, device=patches.valid.device).to(torch.float32)

    def forward(self, patches: Patches) -> tuple[Tensor, Tensor | None]:
        if self.size == 1:
            return self.transform(patches)
        return super().forward(patches)
