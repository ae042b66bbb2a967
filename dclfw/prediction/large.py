"""A head's classes of a large raster, window by window. They are kept on disk, and not in memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from dclfw.core.pixel_values import filled, for_model
from dclfw.data.files.large_image import LargeImage, windows_over
from dclfw.data.files.parts import Box
from dclfw.data.source import as_float
from dclfw.encoders.base import Encoder
from dclfw.prediction.head import AnyHead
from dclfw.prediction.outputs import LONGEST_SIDE

_CORE_PATCHES = 96  # along a window's side, at the finest scale
_LONGEST_CORE = 1024  # pixels
_MARGIN_PATCHES = 4  # around it, at the coarsest


class LargePrediction(NamedTuple):
    """The classes (h, w) and the confidence of an image that was shrunk. A confidence of 0 marks no data."""

    labels: np.ndarray
    confidence: np.ndarray
    shrink: int
    overview: Tensor
    """(3, h', w'), every ``step``-th pixel of that image."""
    step: int

    def under(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """Return the classes and the confidence in a box of the image at its own size."""
        places = np.ix_(*(np.arange(span.start, span.stop) // self.shrink for span in box))
        return self.labels[places], self.confidence[places]


@contextmanager
def predicted(
    head: AnyHead, encoder: Encoder, image: LargeImage, scale: float, folder: Path
) -> Iterator[LargePrediction]:
    """Predict an image, which is enlarged by ``scale`` for the encoder, into temporary files in a ``folder``."""
    image = image.for_cells(head.tilings[-1].cell / scale)
    scale *= image.shrink
    core = min(_LONGEST_CORE, math.ceil(_CORE_PATCHES * head.tilings[-1].cell / scale))
    margin = min(core // 4, math.ceil(_MARGIN_PATCHES * head.tilings[0].cell / scale))
    step = math.ceil(max(image.shape) / LONGEST_SIDE)
    overview = torch.full((3, *(math.ceil(side / step) for side in image.shape)), math.nan)
    with TemporaryFile(dir=folder) as label_file, TemporaryFile(dir=folder) as confidence_file:
        labels = np.memmap(label_file, np.min_scalar_type(int(head.classes.max())), "w+", shape=image.shape)
        confidence = np.memmap(confidence_file, np.uint8, "w+", shape=image.shape)
        for window in tqdm(list(windows_over(image.shape, core, margin)), image.path.name, unit="window", leave=False):
            pixels = image.read(window.outer)
            own = pixels[:, window.within.rows, window.within.cols]
            if own[0].isnan().all():
                continue
            found = head.predict(encoder, filled(pixels), scale)
            labels[window.core] = found.labels[window.within].numpy()
            confidence[window.core] = found.confidence[window.within].masked_fill(own[0].isnan(), 0).numpy()
            top, left = (math.ceil(span.start / step) for span in window.core)
            shown = own[:, -window.core.rows.start % step :: step, -window.core.cols.start % step :: step]
            overview[:, top : top + shown.shape[1], left : left + shown.shape[2]] = as_float(for_model(shown, 3))
        yield LargePrediction(labels, confidence, image.shrink, overview, step)
