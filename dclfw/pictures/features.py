"""Features and predictions as small images, side by side."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib import colormaps
from torch import Tensor

from dclfw.geometry import IGNORE
from dclfw.pictures.pairs import displayable

_WIDTH, _GAP, _MOST = 144, 4, 6


def pca_picture(images: Tensor, maps: Tensor) -> np.ndarray:
    """Images (N, C, H, W) above their features (N, D, h, w), whose three main components are red, green and blue."""
    rows = maps.detach().float().cpu().nan_to_num(0, 0, 0).movedim(1, -1).flatten(0, 2)
    rows = rows - rows.mean(dim=0)
    axes = torch.linalg.svd(rows, full_matrices=False).Vh[:3]
    axes = axes * axes.gather(1, axes.abs().argmax(dim=1, keepdim=True)).sign()  # so that colors hold between epochs
    parts = F.pad(rows @ axes.T, (0, 3 - len(axes)))
    colors = (0.5 + parts / (4 * parts.std(dim=0) + 1e-9)).clamp(0, 1).view(len(maps), *maps.shape[2:], 3)
    return _sheet([[displayable(image) for image in images[:_MOST]], list(colors[:_MOST])])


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
