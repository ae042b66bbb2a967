"""Features and predictions as small images, side by side."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.core.geometry import IGNORE
from dclfw.pictures.classes import colors_of, legend_strip
from dclfw.pictures.pairs import displayable

_TILE_WIDTH = 256
_GAP = 4
_MOST_IMAGES = 4
_DEVIATIONS = 4  # how many of a component's standard deviations span its color from 0 to 1
_LEGEND_WIDTH = _MOST_IMAGES * (_TILE_WIDTH + _GAP)


class Components(NamedTuple):
    """An affine map from features to colors, in which their three main components are red, green and blue."""

    matrix: Tensor
    """(D + 1, 3). Its last row is added."""

    @classmethod
    def of(cls, rows: Tensor) -> "Components":
        """Return the components of features (M, D)."""
        centered = rows - rows.mean(dim=0)
        axes = torch.linalg.svd(centered, full_matrices=False).Vh[:3]
        # An axis has no sign of its own. Its largest entry is made positive, so that colors hold between epochs.
        largest_entries = axes.gather(1, axes.abs().argmax(dim=1, keepdim=True))
        axes = axes * largest_entries.sign()
        deviations = (centered @ axes.T).std(dim=0, correction=0)
        weights = axes.T / (_DEVIATIONS * deviations + 1e-6)
        weights = F.pad(weights, (0, 3 - len(axes)))  # there may be fewer than three components
        bias = 0.5 - rows.mean(dim=0, keepdim=True) @ weights
        return cls(torch.cat([weights, bias]))

    def colors(self, features: Tensor) -> Tensor:
        """Return the colors (..., 3), from 0 to 1, of features (..., D)."""
        return (features @ self.matrix[:-1] + self.matrix[-1]).clamp(0, 1)


def pca_picture(images: Tensor, maps: Tensor) -> np.ndarray:
    """Return a picture of images (N, C, H, W) above the main components of their features (N, D, h, w)."""
    features = maps.detach().float().cpu().nan_to_num(0, 0, 0).movedim(1, -1)
    colors = Components.of(features.flatten(0, 2)).colors(features[:_MOST_IMAGES])
    return _sheet([[displayable(image) for image in images[:_MOST_IMAGES]], list(colors)])


def prediction_picture(
    images: Tensor, labels: Tensor, predictions: Sequence[Tensor], names: Mapping[int, str]
) -> np.ndarray:
    """Return a picture of images (N, C, H, W) above their labels (N, h, w) and the predicted ones, with a legend."""
    masks = [[mask.cpu().long().numpy() for mask in row[:_MOST_IMAGES]] for row in (labels, predictions)]
    classes = np.setdiff1d(np.concatenate([np.unique(mask) for row in masks for mask in row]), [IGNORE])
    colored = [[torch.from_numpy(colors_of(mask, classes)).float() for mask in row] for row in masks]
    sheet = _sheet([[displayable(image) for image in images[:_MOST_IMAGES]], *colored])
    width = max(sheet.shape[1], _LEGEND_WIDTH)
    sheet = np.pad(sheet, ((0, 0), (0, width - sheet.shape[1]), (0, 0)), constant_values=255)
    return np.concatenate([sheet, legend_strip(classes, names, width)])


def _sheet(rows: Sequence[Sequence[Tensor]]) -> np.ndarray:
    """Return one picture of tiles (H, W, 3) from 0 to 1, on white. Each is brought to the first tile's shape."""
    height, width, _ = rows[0][0].shape
    size = (max(1, round(_TILE_WIDTH * height / width)), _TILE_WIDTH)

    def framed(tile: Tensor) -> Tensor:
        resized = F.interpolate(tile.movedim(-1, 0)[None], size, mode="nearest-exact")[0]
        return F.pad(resized, (0, _GAP, 0, _GAP), value=1)

    strips = [torch.cat([framed(tile) for tile in row], dim=2) for row in rows]
    sheet = torch.cat(strips, dim=1)
    return (255 * sheet).round().byte().movedim(0, -1).numpy()
