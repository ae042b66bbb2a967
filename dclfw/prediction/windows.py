"""Descriptions of how an image looks at one zoom, from a few windows that have the same size at every zoom."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.data.source import as_float
from dclfw.encoders.base import Encoder
from dclfw.features.extraction import FeatureExtractor, check_finite

_SIDE = 96  # in the encoder's pixels. Windows of one size have the same borders, which thus betray no zoom.
_OCTAVES = 4
_LEAST_CONTRAST = 1e-3  # a quarter of one step of 8 bits

CONTRASTS = 2 * _OCTAVES
"""So many of a description's last numbers are the pixels' own contrasts. Those before are the encoder's features."""


def describe(encoder: Encoder, image: Tensor, zoom: float, most_per_side: int) -> Tensor:
    """Return a description (quarters, D + ``CONTRASTS``) of each quarter of some windows of an image (C, H, W).

    Blank quarters, such as a mosaic's margin, look the same at every zoom. They are left out, unless all are blank.

    Args:
        encoder: Gives the features.
        image: The image, without NaN.
        zoom: By how much the image is enlarged.
        most_per_side: The most windows along each of its sides.
    """
    extractor = FeatureExtractor(encoder.feature_map, encoder.mean.device)
    side = max(_SIDE, *encoder.strides)
    all_rows, all_cols = (_spans(length, side / zoom, most_per_side) for length in image.shape[1:])
    windows = torch.stack([_window(image[:, rows, cols], zoom, side) for rows in all_rows for cols in all_cols])
    features = F.adaptive_avg_pool2d(extractor.features_of(windows).float().cpu(), 2)
    check_finite(features)
    contrasts = _contrasts(windows.mean(dim=1, keepdim=True))
    spectrum = (contrasts + _LEAST_CONTRAST).log()
    # Neither part changes with the image's brightness or its overall contrast.
    quarters = torch.cat([F.normalize(features, dim=1), spectrum - spectrum.mean(dim=1, keepdim=True)], dim=1)
    descriptions = quarters.movedim(1, -1).flatten(0, 2)
    has_content = contrasts[:, 1].flatten() > _LEAST_CONTRAST / 10
    return descriptions[has_content] if has_content.any() else descriptions


def _spans(length: int, window: float, most: int) -> list[slice]:
    """Return the pixels under each window, along one side of an image."""
    pixels = min(length, max(1, round(window)))
    count = 1 if length <= 1.25 * window else min(most, max(2, int(length / window)))
    centers = [(place + 0.5) * length / count for place in range(count)]
    starts = [min(max(0, round(center - pixels / 2)), length - pixels) for center in centers]
    return [slice(start, start + pixels) for start in starts]


def _window(part: Tensor, zoom: float, side: int) -> Tensor:
    """Return a part (C, h, w) of an image, zoomed. If it does not fill the window, it is mirrored."""
    size = [max(1, round(length * zoom)) for length in part.shape[1:]]
    zoomed = F.interpolate(as_float(part[None]), size, mode="bicubic", antialias=True)[0].clamp(0, 1)
    return zoomed[:, mirrored(size[0], side)][:, :, mirrored(size[1], side)]


def mirrored(length: int, wanted: int) -> Tensor:
    """Return ``wanted`` indices that run to and fro over ``range(length)``."""
    places = torch.arange(wanted) % (2 * length)
    return places.minimum(2 * length - 1 - places)


def _contrasts(gray: Tensor) -> Tensor:
    """Return (N, ``CONTRASTS``, 2, 2): the mean and the root mean square of each octave of detail in (N, 1, H, W)."""
    contrasts = []
    for _ in range(_OCTAVES):
        smooth = F.avg_pool2d(F.pad(gray, (1, 1, 1, 1), "reflect"), 3, stride=1)
        detail = (gray - smooth).abs()
        contrasts += [F.adaptive_avg_pool2d(detail, 2), F.adaptive_avg_pool2d(detail.square(), 2).sqrt()]
        gray = F.avg_pool2d(smooth, 2)
    return torch.cat(contrasts, dim=1)
