"""Digests of the files that a run reads besides its code: side maps, partners, matrices and weights."""

import hashlib
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from torch import nn

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.contract import Split
from dclfw.data.files import fingerprint, parts
from dclfw.data.files.contents import Contents, contents_of
from dclfw.data.files.source import FileSource
from dclfw.data.masks.layers import LayerMasks
from dclfw.data.side.maps import MapFiles
from dclfw.data.source import ImageSource
from dclfw.datamodules.base import DenseDataModule
from dclfw.encoders.base import Encoder
from dclfw.strategies.fixed import Fixed
from dclfw.weights.exports import find_export
from dclfw.weights.load import fingerprint_of, load_encoder

TEACHER_KEY = "model.teacher.model"
"""The setting that names a frozen teacher."""
_FROZEN_MODEL_KEYS = (TEACHER_KEY, "pairs.reference", "data.partner.reference")
_MODEL_KEYS = ("model.", "init_from", *_FROZEN_MODEL_KEYS)  # the settings that may name a model's folder
_FILE_KEYS = (*_MODEL_KEYS, "data.", "ckpt_path")
_SPLIT_NAMES: dict[Split, str] = {"train": "training", "val": "validation"}
_SAMPLED_COMPANIONS = 1000

ContentsByTitle = dict[str, Contents | None]


def paths_named_in(settings: dict[str, Any]) -> dict[str, Path]:
    """Return the files, and the folders with a model in them, that a run's settings name, by their keys."""
    paths = {}
    for key, value in settings.items():
        if key.startswith(_FILE_KEYS) and isinstance(value, str):
            path = os.path.expanduser(value.removeprefix("local-dir:"))  # noqa: PTH111 (pathlib raises for other text)
            is_model = key.startswith(_MODEL_KEYS) and os.path.isdir(path) and _holds_a_model(Path(path))  # noqa: PTH112
            if is_model or os.path.isfile(path):  # noqa: PTH113
                paths[key] = Path(path)
    return paths


def models_among(paths: dict[str, Path]) -> dict[str, Encoder]:
    """Load the models that count by their weights. What a run's folder stands for is no single file."""
    models = {}
    for key, path in paths.items():
        if path.is_dir() or key in _FROZEN_MODEL_KEYS:
            with suppress(UserError):  # whoever needs the weights says what is wrong with them
                models[key] = load_encoder(path, quiet=True).encoder
    return models


def digests_of_named(
    model: nn.Module, paths: dict[str, Path], models: dict[str, Encoder]
) -> tuple[dict[str, str], ContentsByTitle]:
    """Return a digest of each matrix, model and other file, and those of the files' whole contents, by their titles.

    A ``Fixed`` matrix counts by its values, whatever its separators.
    """
    digests = {f"the weights of {key}": fingerprint_of(encoder) for key, encoder in models.items()}
    contents: ContentsByTitle = {}
    matrix_files = set()
    for name, part in model.named_modules():
        if isinstance(part, Fixed):
            values = part.weights.cpu().float().contiguous().numpy()
            digests[f"the Fixed matrix of {_holder_of(name)}"] = hashlib.sha256(values.data).hexdigest()[:16]
            matrix_files.add(part.path)
    for key, path in paths.items():
        if path.is_file() and path not in matrix_files and key not in models:
            digests[f"the file of {key}"] = str(fingerprint.file_mark(path))
            contents[f"the file of {key}"] = contents_of(1, [path].__getitem__)
    return digests, contents


def digests_of_companions(data: DenseDataModule) -> tuple[dict[str, str], ContentsByTitle]:
    """Return a digest of each set of files that goes with the images, from a sample, and one of the whole set."""
    digests = {}
    contents: ContentsByTitle = {}
    for split, split_name in _SPLIT_NAMES.items():
        count = len(data.source_of(split))
        for name, path_of in _companions(data, split):
            title = f"the {split_name} images' {name}"
            sample = map(path_of, evenly_spaced(count, _SAMPLED_COMPANIONS))
            marks = [fingerprint.file_mark(parts.file_of(path)) for path in sample if path is not None]
            digests[title] = hashlib.sha256(repr(marks).encode()).hexdigest()
            contents[title] = contents_of(count, path_of)
    return digests, contents


def contents_of_images(title: str, source: ImageSource) -> ContentsByTitle:
    """Return records of the contents of a source's images, of its label files, and of its masks' table of colors."""
    if not isinstance(source, FileSource):
        return {}
    if not source.is_in_files:  # a shard that is packed anew has other bytes around the same images
        shard_with = cache(lambda folder: next(filter(Path.is_file, (folder, *folder.parents)), None))
        shards = contents_of(len(source), lambda index: shard_with(source.path(index).parent), may_read=False)
        return {f"{title}: the size or time of a shard": shards}
    contents = {
        f"{title}: the content of a file": contents_of(len(source), source.path),
        f"{title}: the content of a label file": contents_of(len(source), source.label_file),
    }
    masks = source.mask_set()
    if isinstance(masks, LayerMasks):
        files = [path for index in range(len(source)) for path in source.label_files(index)]
        contents[f"{title}: the content of a class's file"] = contents_of(len(files), files.__getitem__)
    if masks is not None and masks.format.colors is not None:
        table = sorted(masks.format.colors.classes.items())
        contents[f"{title}: the classes of the masks' colors"] = str(zlib.crc32(repr(table).encode()))
    return contents


def _companions(data: DenseDataModule, split: Split) -> Iterator[tuple[str, Callable[[int], Path | None]]]:
    """Yield the name of each set of files that goes with a split's images, and what gives an image's file in it."""
    maps, partners = data.companions(split)
    for name, side_map in maps.items():
        if isinstance(side_map, MapFiles):
            yield f"map '{name}'", side_map.paths.__getitem__
    if partners is not None and isinstance(partners.source, FileSource):
        yield "partners", partners.source.path
        yield "partners' masks", partners.source.label_file


def _holds_a_model(folder: Path) -> bool:
    try:
        return (folder / "checkpoints").is_dir() or (folder / "config.json").is_file() or bool(find_export(folder))
    except (UserError, OSError):
        return False


def _holder_of(submodule: str) -> str:
    """Return words for the place of a submodule with this dotted name: its term if it is in one, or else that name."""
    names = submodule.split(".")
    if names[0] == "terms":
        return f"the term {names[1]}"
    return submodule
