"""The Gaussian-mixture images of the paper's section 2.5."""

import numpy as np
import torch
from torch import Tensor


def gaussian_mixture_images(
    count: int,
    seed: int | tuple[int, ...] = 0,
    *,
    noise: float = 0.5,
    size: int = 14,
    objects: int = 4,
    channels: int = 3,
    sigma: tuple[float, float] = (2.0, 4.0),
    background: float = 0.007,
    color_width: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Return images (count, channels, size, size) and their labels (count, size, size). The background is 0.

    One seed gives the same labels and colors at every noise level. See ``SyntheticData`` for the arguments.
    """
    rng = np.random.default_rng(seed)
    centers = rng.uniform(0, size - 1, (count, objects, 2, 1, 1))
    variances = rng.uniform(*sigma, (count, objects, 1, 1)) ** 2
    squared_distances = ((np.indices((size, size)) - centers) ** 2).sum(axis=2)
    densities = np.exp(-squared_distances / (2 * variances)) / (2 * np.pi * variances)  # Eq. 10
    labels = np.where(densities.max(axis=1) > background, densities.argmax(axis=1) + 1, 0)  # Eq. 11

    width = 1 / (objects + 1) if color_width is None else color_width
    colors = width * (np.arange(objects + 1)[:, None] + rng.uniform(size=(count, objects + 1, channels)))
    clean = colors[np.arange(count)[:, None, None], labels]
    images = clean + noise * rng.standard_normal(clean.shape)
    return torch.from_numpy(images).permute(0, 3, 1, 2).float(), torch.from_numpy(labels)
