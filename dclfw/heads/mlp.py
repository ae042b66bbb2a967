"""A perceptron applied to each patch."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor, nn

from dclfw.base.errors import UserError, check_choice, check_range
from dclfw.core.types import Patches
from dclfw.heads.base import Head
from dclfw.heads.batch_norm import BatchNorm, masked_batch_norm

_NORMS = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm, "none": nn.Identity}
_ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU}


class MLP(Head):
    """Linear layers applied to each patch alike, which is a stack of 1 x 1 convolutions.

    Args:
        dim: The output's width. With None, it is the width of a frozen teacher's features.
        hidden: The hidden layers' widths. With none, the head is one linear layer.
        norm: The normalization after each hidden layer. BatchNorm takes its statistics from the valid patches alone.
        activation: The activation after each hidden layer.
        final_norm: Whether the output is normalized too.
    """

    def __init__(
        self,
        dim: int | None = 256,
        hidden: Sequence[int] = (),
        norm: Literal["batch", "layer", "none"] = "batch",
        activation: Literal["relu", "gelu"] = "relu",
        final_norm: bool = False,
    ) -> None:
        super().__init__()
        for width in (*hidden, dim):
            if width is not None:
                check_range("An MLP's width", width, 1)
        check_choice("An MLP's norm", norm, _NORMS)
        check_choice("An MLP's activation", activation, _ACTIVATIONS)
        self.dim, self.hidden = dim, tuple(hidden)
        self.norm, self.activation, self.final_norm = norm, activation, final_norm
        self.layers = nn.Sequential()

    def build(self, dim: int) -> int:
        if self.dim is None:
            raise UserError(
                "An MLP without a dim takes that of a frozen teacher, and there is none. Give it a dim, or do without "
                "the terms that learn from that teacher: --model.terms null."
            )
        layers: list[nn.Module] = []
        for width in self.hidden:
            layers += [nn.Linear(dim, width), _NORMS[self.norm](width), _ACTIVATIONS[self.activation]()]
            dim = width
        layers.append(nn.Linear(dim, self.dim))
        if self.final_norm:
            layers.append(_NORMS[self.norm](self.dim))
        self.layers = nn.Sequential(*layers)
        return self.dim

    def forward(self, patches: Patches) -> tuple[Tensor, Tensor | None]:
        has_batch_norm = any(isinstance(layer, BatchNorm) for layer in self.layers)
        if self.training and has_batch_norm and patches.valid.numel() == 1:
            raise UserError("BatchNorm cannot train on one vector. Raise --data.batch_size to at least 2.")
        rows = patches.features.flatten(0, 1)
        for layer in self.layers:
            if isinstance(layer, BatchNorm):
                rows = masked_batch_norm(layer, rows, patches.valid.flatten())
            else:
                rows = layer(rows)
        return rows.unflatten(0, patches.valid.shape), None
