"""Reading text as people save it, and writing files that are never left half-written."""

import codecs
import csv
import io
import json
import math
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from dclfw.base.errors import UserError, WriteError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_text(path: Path) -> str:
    """Return the text of a UTF-8 or UTF-16 file, with or without a byte-order mark."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from error
    if "\0" in text:
        raise UserError(f"{path} is not UTF-8 text. Save the file as UTF-8.")
    return text


@contextmanager
def replacing(path: Path, shared: bool = False, backup: Path | None = None) -> Iterator[BinaryIO]:
    """Open a file that takes the place of ``path`` only once it is whole and on disk.

    Args:
        path: The file to replace.
        shared: Whether several processes may write the file at once.
        backup: Where the old file is moved to, if it is to be kept.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, because a rename is atomic only within one file system.
    ending = uuid.uuid4().hex if shared else "partial"
    partial = path.with_name(f".{path.name}.{ending}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if backup is not None and path.is_file():
            path.replace(backup)
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        # NumPy's error has no number, and torch's archive raises a RuntimeError on top of the system's error.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise WriteError(cause.errno, cause.strerror or str(cause), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace ``path`` atomically with ``text`` in UTF-8."""
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Replace ``path`` atomically with a table, in the form of :func:`as_csv`."""
    write_text(path, as_csv(rows))


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return a table as text. None and NaN are empty cells, and no text becomes a spreadsheet's formula."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def as_json(result: Mapping[str, Any]) -> str:
    """Return one JSON object, with null for undefined and "inf" for infinite."""
    return json.dumps(_plain(result), allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _cell(value: object) -> object:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.12g}"
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
