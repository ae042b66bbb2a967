"""The head interface."""

from torch import Tensor, nn

from dclfw.core.component import Component
from dclfw.core.types import Patches


class Head(Component, nn.Module):
    """A projector or a predictor. By default, it passes features through unchanged."""

    def build(self, dim: int) -> int:
        """Create the layers for inputs of width ``dim``, and return the width of the outputs."""
        return dim

    def before_step(self, progress: float) -> None:
        """Change the gradients before an optimizer step, given the share of training that is done."""

    def forward(self, patches: Patches) -> tuple[Tensor, Tensor | None]:
        """Return new features (N, M, D'), and the mixing matrix P or None.

        A head whose output i mixes the patches j by the weights P_ij returns P, as (M, M) or (N, M, M). No valid
        patch's output may depend on an invalid patch.
        """
        return patches.features, None
