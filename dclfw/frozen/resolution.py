"""How large a run has seen its images, so that ``predict`` can show its head new ones alike."""

import math
import statistics
from contextlib import suppress

import torch

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.contract import DenseData
from dclfw.heads.spectral import SpectralHead

_MEASURED_IMAGES = 9


def record_resolution(head: SpectralHead, data: DenseData) -> None:
    """Give the head the pixels of a training view, and the factor by which such a view enlarges the median image."""
    view = next(data.calibration_batches(torch.device("cpu"))).views[0]
    x0, y0, x1, y1 = view.boxes.unbind(dim=1)
    shown_share = float(((x1 - x0) * (y1 - y0)).abs().median())
    view_pixels = math.prod(view.images.shape[2:])

    source, trained = data.source_of("train"), data.indices_of("train")
    image_pixels = []
    for place in evenly_spaced(len(trained), _MEASURED_IMAGES):
        with suppress(UserError):  # it is reported when it is trained on
            image_pixels.append(math.prod(source.picture(trained[place]).size))
    head.view_pixels.fill_(view_pixels)
    if image_pixels:
        head.enlargement.fill_(math.sqrt(view_pixels / (shown_share * statistics.median_low(image_pixels))))
