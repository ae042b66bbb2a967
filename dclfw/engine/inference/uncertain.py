"""The list of the images whose masks ``predict`` is least certain of."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from dclfw.base.errors import UserError
from dclfw.base.files import place_for, write_csv
from dclfw.data.files import decode
from dclfw.data.layouts.new_images import NewImages
from dclfw.engine.inference.mask_files import confidence_path, mask_path
from dclfw.engine.inference.results_folder import ResultsFolder
from dclfw.prediction.pixels import CERTAIN


def list_uncertain(images: NewImages, out: ResultsFolder) -> tuple[Path, dict[str, float]]:
    """Write ``uncertain.csv``. Return its path, and each image's mean confidence by its stem, the lowest first."""
    means = {}
    for index, stem in enumerate(images.stems):
        if not mask_path(out, stem).is_file():  # any confidence is then that of an earlier file of this name
            continue
        with suppress(UserError), decode.opened(confidence_path(out, stem)) as file:
            counts = np.array(file.convert("L").histogram()[1:])  # without the pixels that have no data
            if counts.any():
                means[index] = float(np.average(np.arange(1, CERTAIN + 1), weights=counts)) / CERTAIN
    order = sorted(means, key=means.__getitem__)
    path = place_for(out.path / "uncertain.csv")
    write_csv(path, [("image", "confidence"), *((str(images.path(index)), round(means[index], 4)) for index in order)])
    return path, {images.stems[index]: means[index] for index in order}
