"""The head interface."""

from torch import Tensor, nn

from dclfw.core.component import Component
from dclfw.core.types import Patches


class Head(Component, nn.Module):
    """A projector or a predictor. As it stands, it passes features through unchanged."""

    def build(self, dim: int) -> int:
        """Create the layers for inputs of width ``dim``, and return the width of the outputs."""
        return dim

    def before_step(self, progress: float) -> None:
        """Change the gradients before an optimizer step, given the share of training that is done."""

    def forward(self, patches: Patches) -> tuple[Tensor, Tensor | None]:
        """New features (N, M, D'), and the matrix P, (M, M) or (N, M, M), if output i mixes patches j by P_ij."""
        return patches.features, None
