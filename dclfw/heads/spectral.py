"""The head that the recipe ``frozen`` fits to a frozen model's features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dclfw.base.errors import check_range
from dclfw.core.component import Component

VIEW_PIXELS = 384 * 512
"""The size of a view in the recipe ``frozen``."""

_MOST_CENTERS = 4096  # the solver takes time in their cube
_MOST_SMOOTHING = 16
_LIKENESS = 2  # a neighbor's weight is e to the power of this times its cosine


class SpectralHead(Component, nn.Module):
    """Turns a frozen model's map into a narrow one, in which paired patches are close.

    Args:
        dim: The output's width.
        centers: With 0, the head is linear. A kernel head takes each feature's principal components at unit length,
            and the square root of their soft assignment to so many k-means centers.
        temperature: Divides the cosines to those centers.
        components: How many principal components of the features the kernel and the strategy compare.
        smoothing: How often the output is averaged over 3 x 3 patches, in which those with like features count more.
    """

    mean: Tensor
    """(D,), the features' mean."""
    axes: Tensor
    """(D, components), their principal axes."""
    prototypes: Tensor
    """(centers, components), the kernel's centers at unit length."""
    offset: Tensor
    """The mean of the linear layer's inputs."""
    basis: Tensor
    """The square matrix that those inputs pass first. It whitens them where gradient steps fit ``weight``."""
    is_measured: Tensor
    """Whether the buffers above have been measured on the data."""
    is_ordered: Tensor
    """Whether the output's channels are the graph's eigenvectors in order, so that the first few can stand alone."""
    view_pixels: Tensor
    """How many pixels each view had that the head was fitted on."""
    enlargement: Tensor
    """The factor by which those views enlarged the sides of the median image."""

    def __init__(
        self, dim: int = 96, centers: int = 0, temperature: float = 0.1, components: int = 96, smoothing: int = 0
    ) -> None:
        super().__init__()
        check_range("The head's dim", dim, 1)
        check_range("The head's centers", centers, 0, _MOST_CENTERS)
        check_range("The head's temperature", temperature, open_low=True)
        check_range("The head's components", components, 1)
        check_range("The head's smoothing", smoothing, 0, _MOST_SMOOTHING)
        self.dim = dim
        self.centers = centers
        self.temperature = temperature
        self.components = components
        self.smoothing = smoothing

    def build(self, width: int) -> int:
        """Create the tensors for features of this width, and return the width of the linear layer's inputs."""
        self.components = min(self.components, width)
        inputs = self.centers + self.components if self.centers else width
        self.dim = min(self.dim, inputs)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("axes", torch.eye(width, self.components))
        self.register_buffer("prototypes", torch.eye(self.centers, self.components))
        self.register_buffer("offset", torch.zeros(inputs))
        self.register_buffer("basis", torch.eye(inputs))
        self.register_buffer("is_measured", torch.tensor(False))
        self.register_buffer("is_ordered", torch.tensor(False))
        self.register_buffer("view_pixels", torch.tensor(VIEW_PIXELS))
        self.register_buffer("enlargement", torch.tensor(1.0))
        self.weight = nn.Parameter(torch.eye(inputs, self.dim))
        self.bias = nn.Parameter(torch.zeros(self.dim), requires_grad=False)
        return inputs

    def principal(self, features: Tensor) -> Tensor:
        """Return the principal components (..., components) of features (..., D)."""
        return features @ self.axes - self.mean @ self.axes

    def inputs(self, features: Tensor) -> Tensor:
        """Return what the linear layer takes of features (..., D)."""
        if not self.centers:
            return features - self.offset
        unit = F.normalize(self.principal(features), dim=-1)
        assignment = (unit @ self.prototypes.T / self.temperature).softmax(dim=-1)
        return torch.cat([unit, assignment.sqrt()], dim=-1) - self.offset

    def project(self, inputs: Tensor) -> Tensor:
        """Return the linear layer's outputs (..., dim)."""
        return inputs @ (self.basis @ self.weight) + self.bias

    def forward(self, maps: Tensor) -> Tensor:
        """Return the output (N, dim, h, w) for a frozen model's maps (N, D, h, w)."""
        features = maps.movedim(1, -1)
        outputs = self.project(self.inputs(features))
        if self.smoothing:
            outputs = smoothed(outputs, self.principal(features), self.smoothing)
        return outputs.movedim(-1, 1)


def smoothed(maps: Tensor, guide: Tensor, rounds: int) -> Tensor:
    """Average maps (N, h, w, D) over 3 x 3 cells, with more weight on the cells whose ``guide`` has a high cosine."""
    unit = F.normalize(guide, dim=-1)
    cosines = torch.stack([(unit * neighbor).sum(dim=-1, keepdim=True) for neighbor in _neighbors(unit)])
    weights = (_LIKENESS * cosines).exp() * torch.stack(_neighbors(torch.ones_like(unit[..., :1])))
    weights = weights / weights.sum(dim=0)
    for _ in range(rounds):
        total = torch.zeros_like(maps)
        for place, neighbor in enumerate(_neighbors(maps)):
            total = total + weights[place] * neighbor
        maps = total
    return maps


def _neighbors(maps: Tensor) -> list[Tensor]:
    """Return the nine shifts of maps (N, h, w, D) by at most one cell, with zeros beyond the borders."""
    padded = F.pad(maps, (0, 0, 1, 1, 1, 1))
    sides = (slice(None, -2), slice(1, -1), slice(2, None))
    return [padded[:, rows, cols] for rows in sides for cols in sides]
