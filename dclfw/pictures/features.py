"""Features and predictions as small images, side by side."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib import colormaps
from torch import Tensor

from dclfw.core.geometry import IGNORE
from dclfw.pictures.pairs import displayable

_WIDTH, _GAP, _MOST = 256, 4, 4


class Components(NamedTuple):
    """An affine map from features to colors, in which their three main components are red, green and blue."""

    matrix: Tensor
    """(D + 1, 3). Its last row is added."""

    @classmethod
    def of(cls, rows: Tensor) -> "Components":
        """Find the components of features (M, D)."""
        centered = rows - rows.mean(dim=0)
        axes = torch.linalg.svd(centered, full_matrices=False).Vh[:3]
        axes = (
            axes * axes.gather(1, axes.abs().argmax(dim=1, keepdim=True)).sign()
        )  # so that colors hold between epochs
        axes = F.pad(axes.T / (4 * (centered @ axes.T).std(dim=0, correction=0) + 1e-6), (0, 3 - len(axes)))
        return cls(torch.cat([axes, 0.5 - rows.mean(dim=0, keepdim=True) @ axes]))

    def colors(self, features: Tensor) -> Tensor:
        """Turn features (..., D) into colors (..., 3) from 0 to 1."""
        return (features @ self.matrix[:-1] + self.matrix[-1]).clamp(0, 1)


def pca_picture(images: Tensor, maps: Tensor) -> np.ndarray:
    """Draw images (N, C, H, W) above the main components of their features (N, D, h, w)."""
    features = maps.detach().float().cpu().nan_to_num(0, 0, 0).movedim(1, -1)
    colors = Components.of(features.flatten(0, 2)).colors(features[:_MOST])
    return _sheet([[displayable(image) for image in images[:_MOST]], list(colors)])


def prediction_picture(images: Tensor, labels: Tensor, predictions: Sequence[Tensor]) -> np.ndarray:
    """Images above their labels (N, H, W), above what the probe makes of them. Ignored pixels are black."""
    palette = torch.tensor(colormaps["tab20"](np.r_[0:20:2, 1:20:2])[:, :3], dtype=torch.float32)

    def colored(classes: Tensor) -> Tensor:
        classes = classes.cpu().long()
        return palette[classes % len(palette)] * (classes != IGNORE)[..., None]

    rows = [map(displayable, images), map(colored, labels), map(colored, predictions)]
    return _sheet([list(row)[:_MOST] for row in rows])


def _sheet(rows: Sequence[Sequence[Tensor]]) -> np.ndarray:
    """Tiles (H, W, 3) from 0 to 1, each brought to the first one's shape, on white."""
    size = (max(1, round(_WIDTH * rows[0][0].shape[0] / rows[0][0].shape[1])), _WIDTH)

    def tile(pixels: Tensor) -> Tensor:
        return F.pad(
            F.interpolate(pixels.movedim(-1, 0)[None], size, mode="nearest-exact")[0], (0, _GAP, 0, _GAP), value=1
        )

    sheet = torch.cat([torch.cat([tile(pixels) for pixels in row], dim=2) for row in rows], dim=1)
    return (255 * sheet).round().byte().movedim(0, -1).numpy()
