"""Hugging Face's data sets: Parquet files with a column of images, and perhaps one of masks.

A row cannot be read without the hundreds beside it. So the pictures are copied once, byte for byte, into the cache.
"""

import csv
import errno
import io
import json
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path, PureWindowsPath
from typing import Any

from PIL import Image
from tqdm import tqdm

from dclfw.base.errors import UserError, optional
from dclfw.base.files import read_text
from dclfw.data.files import formats
from dclfw.data.source import file_state
from dclfw.storage.cache import CACHE_VERSION, Cache, digest

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_IMAGE_COLUMNS = ("image", "img", "pixel_values", "images", "jpg", "png", "rgb")
_MASK_COLUMN = re.compile(r"mask|label|annot|seg|gt|truth|target")
_OTHER_COLUMN = re.compile(r"instance|panoptic|depth|overlay|color|viz")
_COPIED_LISTS = (".txt", ".csv")
_BATCH_ROWS = 64


def hold_images(folder: Path, tables: Sequence[str], pictures: int) -> bool:
    """Tell whether some Parquet files are the set, and not the captions or index of the ``pictures`` beside them."""
    if pictures > len(tables) and find_spec("pyarrow") is None:
        return False
    with _opened(folder / tables[0]) as table:
        has_images = bool(_picture_columns(table))
    if not has_images and not pictures:
        raise UserError(f"{folder / tables[0]} has no column of images. Such a column holds each file's bytes.")
    return has_images


def images_of(root: Path, folder: Path, tables: Sequence[str], others: Sequence[str]) -> tuple[Path, str]:
    """Return a folder in the cache with the tables' pictures in SPLIT/images and SPLIT/masks, and a note on that.

    Args:
        root: What the user has named.
        folder: The folder of the files.
        tables: The Parquet files' paths from there.
        others: Those of the other files, among which may be a list of the classes.
    """
    by_split = _by_split(folder, tables)
    cache = Cache("parquet")
    entry = digest([f"{CACHE_VERSION} {root.resolve()}"])[:16]
    target = cache.folder / entry
    with _opened(folder / tables[0]) as table:
        columns = _folders_by_column(_picture_columns(table), folder / tables[0])
    try:
        with cache.locked(entry):
            marks = target / f".{digest([f'{name} {file_state(folder / name)}' for name in tables])[:16]}"
            if not marks.is_dir():
                shutil.rmtree(target, ignore_errors=True)
                marks.mkdir(parents=True)
            _unpack_missing(cache, folder, by_split, columns, marks)
            _copy_lists(folder, [name for name in others if "/" not in name], target)
    except OSError as error:
        raise UserError(cache.complaint(error)) from error
    roles = " and ".join(f"the {role} are the column '{column}'" for column, role in columns.items())
    note = f"In the Parquet files of {root}, {roles}. They are read from a copy in {target}."
    if unused := sorted(set(tables).difference(*by_split.values())):
        note += f" {len(unused)} file(s) of no known split, such as {unused[0]}, are left out."
    return target, note


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    arrow = optional("pyarrow", "parquet", "Reading Parquet files")
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as table:
            yield table
    except arrow.ArrowException as error:
        raise UserError(f"Cannot read {path}: {str(error).rstrip('.')}. Download it again, or remove it.") from error


def _picture_columns(table: Any) -> list[str]:
    """Return the columns that hold a file in each row: as Hugging Face's ``Image``, or as plain bytes."""
    from pyarrow import types

    def holds_files(kind: Any) -> bool:
        if types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return bool(types.is_binary(kind) or types.is_large_binary(kind))

    return [field.name for field in table.schema_arrow if holds_files(field.type)]


def _folders_by_column(columns: Sequence[str], origin: Path) -> dict[str, str]:
    """Return "images" for one column, and "masks" for another if there is one."""
    usable = [name for name in columns if not _OTHER_COLUMN.search(name.lower())] or list(columns)
    masks = [name for name in usable if _MASK_COLUMN.search(name.lower())]
    images = [name for name in usable if name.lower() in _IMAGE_COLUMNS]
    images = images or [name for name in usable if name not in masks]
    if len(images) != 1 or len(masks) > 1:
        raise UserError(
            f"{origin} has pictures in the columns {', '.join(columns)}, and their names do not tell the images and "
            "the masks. Save it with a column called image, and at most one called mask."
        )
    return {images[0]: "images", **dict.fromkeys(masks, "masks")}


def _by_split(folder: Path, tables: Sequence[str]) -> dict[str, list[str]]:
    """Return each split's files, as in data/train-00000-of-00002.parquet or default/train/0000.parquet.

    Files of no known split are trained on only if no others are for training.
    """
    by_split = defaultdict(list)
    for name in sorted(tables):
        by_split[_split_of(name)].append(name)
    unknown = by_split.pop("", [])
    if "train" not in by_split:
        by_split["train"] = unknown or by_split.pop(max(by_split))
    for names in by_split.values():
        places = {"/".join(own for own in name.split("/")[:-1] if not _split_of(own)) or "." for name in names}
        if len(places) > 1:
            raise UserError(
                f"{folder} has several sets of Parquet files, in {', '.join(sorted(places))}. Give one's folder as the "
                "root."
            )
    return by_split


def _split_of(path: str) -> str:
    return next((_SPLITS[word] for word in re.split("[^a-z]+", path.lower())[::-1] if word in _SPLITS), "")


def _unpack_missing(
    cache: Cache, folder: Path, by_split: Mapping[str, Sequence[str]], columns: Mapping[str, str], marks: Path
) -> None:
    """Unpack the files that have no mark yet in the folder ``marks``, beside that folder."""
    missing = {name for names in by_split.values() for name in names if not (marks / digest([name])).exists()}
    size = sum((folder / name).stat().st_size for name in missing)
    if not cache.has_room_for(size):
        raise OSError(errno.ENOSPC, f"there is no room for the {size / 1e9:.1f} GB of images in {folder}")
    with tqdm(desc="Unpacking", total=len(missing), unit="file", disable=not missing) as progress:
        for split, names in by_split.items():
            if missing.isdisjoint(names):
                continue
            for name, stems in _stems(folder, names, next(iter(columns))).items():
                if name in missing:
                    _unpack(folder / name, stems, columns, marks.parent / split)
                    (marks / digest([name])).touch()
                    progress.update()


def _stems(folder: Path, names: Sequence[str], column: str) -> dict[str, list[str]]:
    """Return the name of each row of a split's files. That is its file's, unless some rows lack one or share one."""
    stems = {}
    for name in names:
        with _opened(folder / name) as table:
            paths = [None] * table.metadata.num_rows
            if f"{column}.path" in [table.schema.column(place).path for place in range(len(table.schema))]:
                paths = [cell and cell["path"] for cell in table.read([f"{column}.path"])[column].to_pylist()]
        stems[name] = [re.sub(r"[^\w\-. ]", "_", PureWindowsPath(path or "").stem).lstrip(".")[:100] for path in paths]
    every = [stem.casefold() for own in stems.values() for stem in own]
    if all(every) and len(set(every)) == len(every):
        return stems
    numbers = iter(range(len(every)))
    return {name: [f"{next(numbers):08d}" for _ in own] for name, own in stems.items()}


def _unpack(path: Path, stems: Sequence[str], columns: Mapping[str, str], target: Path) -> None:
    with _opened(path) as table:
        present = set(_picture_columns(table))
        if (images := next(iter(columns))) not in present:
            raise UserError(f"{path} has no column {images}, unlike the other files. Remove it.")
        for column in present.intersection(columns):
            (target / columns[column]).mkdir(parents=True, exist_ok=True)
            batches = table.iter_batches(_BATCH_ROWS, columns=[column])
            cells = (cell for batch in batches for cell in batch.column(0).to_pylist())
            for stem, cell in zip(stems, cells, strict=True):
                content = cell.get("bytes") if isinstance(cell, dict) else cell
                if content is not None:
                    (target / columns[column] / f"{stem}{_ending_of(content)}").write_bytes(content)
                elif isinstance(cell, dict) and cell.get("path"):
                    raise UserError(f"{path} only names files such as {cell['path']}. Give their folder as the root.")


def _ending_of(content: bytes) -> str:
    """Return the ending of a picture's format. A damaged one gets any, and is skipped when it is read."""
    if content.startswith((b"II*", b"MM\0*", b"II+", b"MM\0+")):  # Pillow does not open those of many bands
        return ".tif"
    with suppress(Exception), Image.open(io.BytesIO(content)) as picture:
        ending = f".{(picture.format or '').lower()}"
        if ending in formats.PICTURES and not formats.is_lossy(ending):
            return ending
    return ".jpg"


def _copy_lists(folder: Path, names: Sequence[str], target: Path) -> None:
    """Give the copy the root's lists of classes and colors, with Hugging Face's ``id2label.json`` as one."""
    contents = {name: (folder / name).read_bytes() for name in names if name.lower().endswith(_COPIED_LISTS)}
    if "id2label.json" in names:
        try:
            labels = dict(json.loads(read_text(folder / "id2label.json")))
        except (TypeError, ValueError) as error:
            raise UserError(f"{folder / 'id2label.json'} must map each class's number to its name.") from error
        text = io.StringIO()
        csv.writer(text).writerows([("id", "name"), *labels.items()])
        contents.setdefault("classes.csv", text.getvalue().encode())
    for old in target.iterdir():
        if old.is_file() and old.read_bytes() != contents.get(old.name):
            old.unlink()
    for name, content in contents.items():
        if not (target / name).exists():  # any write would outdate the folder's listing
            (target / name).write_bytes(content)
