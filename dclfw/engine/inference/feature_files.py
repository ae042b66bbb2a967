"""The feature maps, their index and their pictures that ``embed`` writes."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.base.files import remove_own, replacing, write_csv, write_text
from dclfw.base.ledger import digest_of
from dclfw.base.spacing import evenly_spaced
from dclfw.core.pixel_values import filled
from dclfw.data.files.large_image import LargeImage
from dclfw.data.files.parts import Box
from dclfw.data.layouts.new_images import NewImages
from dclfw.encoders.base import Encoder
from dclfw.engine.inference.results_folder import ResultsFolder
from dclfw.features.large import map_windows
from dclfw.features.tiles import Tiling, tiled_map
from dclfw.pictures.features import Components
from dclfw.prediction import outputs

_AXES_ORIGIN = ".axes.json"
_MOST_NUMBERS = 2**25  # of a map that are in memory at a time
_PCA_IMAGES = 64
_PCA_PATCHES = 512  # of each image


def write_dense(encoder: Encoder, tiling: Tiling, images: NewImages, out: ResultsFolder) -> dict[str, Path]:
    """Write the map (D, rows, cols) of each image that has none yet. Return all maps' files by their images' names."""
    for index, image in out.pending(images, partial(_dense_path, out), "Encoding"):
        path = _dense_path(out, images.stems[index])
        if isinstance(image, LargeImage):
            _write_windows(path, tiling.grid(*image.shape), map_windows(encoder, image, tiling))
        else:
            outputs.write_array(path, tiled_map(encoder, filled(image), tiling))
    for stem in out.former_stems(images, partial(_dense_path, out)):
        remove_own(_dense_path(out, stem))
        remove_own(_picture_path(out, stem))
    paths = {name: _dense_path(out, stem) for name, stem in zip(images.files, images.stems, strict=True)}
    return {name: path for name, path in paths.items() if path.is_file()}


def write_index(dense_files: Mapping[str, Path], out: ResultsFolder) -> int:
    """Write ``pooled.npy``, a row at a time, and ``index.csv``. Return the number of channels D."""
    first_file = next(iter(dense_files.values()))
    depth = len(_opened(first_file))
    header = {"descr": "<f4", "fortran_order": False, "shape": (len(dense_files), depth)}
    rows = []
    with replacing(out.path / "pooled.npy") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for row, (name, path) in enumerate(dense_files.items()):
            for block in _blocks(path):
                file.write(block.mean(dim=(1, 2)).numpy().astype("<f4").tobytes())
            rows.append([row, name, path.relative_to(out.path).as_posix(), *_opened(path).shape[1:]])
    write_csv(out.path / "index.csv", [["row", "image", "dense", "height", "width"], *rows])
    return depth


def write_pictures(dense_files: Mapping[str, Path], images: NewImages, out: ResultsFolder) -> None:
    """Draw each image that has no picture yet beside the three main components of its features."""
    picture_path = partial(_picture_path, out)
    components = _shared_components(
        list(dense_files.values()), out.path / "pca" / "axes.npy", map(picture_path, images.stems)
    )
    for index, image in out.pending(images, picture_path, "Drawing"):
        stem = images.stems[index]
        if isinstance(image, LargeImage):
            image = image.overview(outputs.LONGEST_SIDE)
        features = _read(_dense_path(out, stem))
        colors = components.colors(features.movedim(0, -1)).movedim(-1, 0)
        outputs.write_beside(picture_path(stem), image, colors)


def _dense_path(out: ResultsFolder, stem: str) -> Path:
    return out.path / "dense" / f"{stem}.npy"


def _picture_path(out: ResultsFolder, stem: str) -> Path:
    return out.path / "pca" / f"{stem}.jpg"


def _write_windows(path: Path, grid: tuple[int, int], windows: Iterable[tuple[Box, Tensor]]) -> None:
    """Write a map (D, rows, cols) from its windows, which come row by row."""
    with replacing(path) as file:
        start = None
        for _, of_row in groupby(windows, key=lambda window: window[0].rows.start):
            boxes, pieces = zip(*of_row, strict=True)
            strip = torch.cat(pieces, dim=2).numpy().astype("<f4", copy=False)
            if start is None:
                header = {"descr": "<f4", "fortran_order": False, "shape": (len(strip), *grid)}
                np.lib.format.write_array_header_1_0(file, header)
                start = file.tell()
            for channel, numbers in enumerate(strip):
                file.seek(start + strip.itemsize * (channel * grid[0] + boxes[0].rows.start) * grid[1])
                file.write(numbers.tobytes())


def _opened(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"Cannot read {path}: {error}. Delete it, and the same command writes it again.") from error


def _blocks(path: Path) -> Iterator[Tensor]:
    """Yield a few channels of a map at a time."""
    depth, *grid = _opened(path).shape
    step = max(1, _MOST_NUMBERS // math.prod(grid))
    for first in range(0, depth, step):
        yield torch.from_numpy(np.array(_opened(path)[first : first + step]))


def _read(path: Path) -> Tensor:
    """Return a map (D, h, w), or evenly spaced rows and columns of a large one."""
    step = math.ceil(math.sqrt(_opened(path).size / _MOST_NUMBERS))
    return torch.cat([block[:, ::step, ::step].clone() for block in _blocks(path)])


def _shared_components(dense_files: Sequence[Path], axes_file: Path, pictures: Iterable[Path]) -> Components:
    """Return the axes that all pictures in the folder share, also those of images that are added later.

    Once an image that they were fitted on is changed or gone, they are fitted again, and the ``pictures`` are due.
    """
    origin_file = axes_file.with_name(_AXES_ORIGIN)
    current = {path.relative_to(axes_file.parents[1]).as_posix(): path for path in dense_files}
    with suppress(UserError, OSError, ValueError):  # they have not been saved yet
        origin = json.loads(origin_file.read_text())
        if all(name in current and digest_of(current[name]) == digest for name, digest in origin.items()):
            return Components(torch.from_numpy(np.array(_opened(axes_file))))
    for picture in pictures:
        remove_own(picture)
    names = list(current)
    fitted = {names[place]: dense_files[place] for place in evenly_spaced(len(names), _PCA_IMAGES)}
    samples = []
    for path in fitted.values():
        patches = _read(path).flatten(1).T
        samples.append(patches[list(evenly_spaced(len(patches), _PCA_PATCHES))])
    components = Components.of(torch.cat(samples))
    outputs.write_array(axes_file, components.matrix)
    write_text(origin_file, json.dumps({name: digest_of(path) for name, path in fitted.items()}), private=True)
    return components
