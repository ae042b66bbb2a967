"""The sampler interface."""

from typing import ClassVar

from torch import Tensor, nn

from dclfw.base.errors import UserError
from dclfw.core.component import Component
from dclfw.core.types import Encoding, Patches, View


class Sampler(Component, nn.Module):
    """Takes patches from an encoded view.

    Args:
        level: Which feature map to read: -1 is the coarsest, -2 the one before it, and so on.
    """

    aligns: ClassVar[bool] = True
    """Whether index i is the same region in two different views."""

    uses_partner: ClassVar[bool] = False
    """Whether the patches depend on the other view. If not, they are taken and projected once per view."""

    projects_all: ClassVar[bool] = False
    """Whether its invalid patches are real ones that are only left unpaired, so that a projector counts them too."""

    stride: int | None = None
    """If set, the model sets ``level`` to the encoder's map whose stride is nearest to this one."""

    def __init__(self, level: int = -1) -> None:
        super().__init__()
        self.level = level

    def build(self, channels: tuple[int, ...]) -> int:
        """Create any layers, given the width of each feature map, and return the width of a patch."""
        if not -len(channels) <= self.level < len(channels):
            raise UserError(
                f"{type(self).__name__} reads level {self.level}, but the encoder has only {len(channels)} feature "
                "map(s). Choose a level nearer to -1, or an encoder with more stages."
            )
        return channels[self.level]

    def forward(self, encoding: Encoding, partner: View) -> Patches:
        """Return the patches of ``encoding``, for pairing with the patches of the view ``partner``."""
        raise NotImplementedError


def as_rows(maps: Tensor) -> Tensor:
    """Return maps (N, D, H, W) as features (N, H * W, D), in row-major order."""
    return maps.flatten(2).mT
