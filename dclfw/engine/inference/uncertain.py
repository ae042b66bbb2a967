"""The list of the images whose masks ``predict`` is least certain of."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from dclfw.base.errors import UserError
from dclfw.base.files import place_for, write_csv
from dclfw.data.files import decode
from dclfw.data.files.dividing import windows_of
from dclfw.data.layouts.new_images import NewImages
from dclfw.engine.inference.mask_files import confidence_path, mask_path
from dclfw.engine.inference.results_folder import ResultsFolder
from dclfw.prediction.pixels import CERTAIN

_WINDOW = 2048


def list_uncertain(images: NewImages, out: ResultsFolder) -> tuple[Path, dict[str, float]]:
    """Write ``uncertain.csv``. Return its path, and each image's mean confidence by its stem, the lowest first."""
    means = {}
    for index, stem in enumerate(images.stems):
        if not mask_path(out, stem).is_file():  # any confidence is then that of an earlier file of this name
            continue
        with suppress(UserError):
            counts = sum(map(_histogram, windows_of(confidence_path(out, stem), _WINDOW)), np.zeros(CERTAIN))
            if counts.any():
                means[index] = float(np.average(np.arange(1, CERTAIN + 1), weights=counts)) / CERTAIN
    order = sorted(means, key=means.__getitem__)
    path = place_for(out.path / "uncertain.csv")
    write_csv(
        path, [("image", "confidence"), *((str(images.origin(index)), round(means[index], 4)) for index in order)]
    )
    return path, {images.stems[index]: means[index] for index in order}


def _histogram(path: Path) -> np.ndarray:
    """Return how many pixels have each confidence from 1, which leaves out those without data."""
    numbers = decode.read_own_numbers(path).numbers[0].astype(np.uint8, copy=False)
    return np.array(Image.fromarray(numbers).histogram()[1:])
