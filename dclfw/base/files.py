"""Reading text as people save it, and writing files so that none is half-written and none of the user's is lost."""

import codecs
import csv
import io
import json
import math
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any, BinaryIO

from dclfw.base.errors import UserError, WriteError, log
from dclfw.base.ledger import Ledger, digest_of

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
def replacing(path: Path, private: bool = False, backup: Path | None = None) -> Iterator[BinaryIO]:
    """Open a file that takes the place of ``path`` only once it is whole and on disk.

    What is there already is replaced only if dclfw wrote it and nobody has changed it. Otherwise it is set aside.

    Args:
        path: The file to replace.
        private: Whether the file lies where only dclfw writes, such as in the cache. It is then neither recorded nor
            protected, and several processes may write it at once.
        backup: Where the old file is moved to, if it is to be kept.
    """
    # Beside the target, because a rename is atomic only within one file system.
    ending = uuid.uuid4().hex if private else "partial"
    partial = path.with_name(f".{path.name}.{ending}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not private:
            _clear_the_way(path, digest_of(partial))
        if backup is not None and path.is_file():
            _clear_the_way(backup, digest_of(path))
            path.replace(backup)
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        # NumPy's error has no number, and torch's archive raises a RuntimeError on top of the system's error.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise WriteError(cause.errno, cause.strerror or str(cause), str(path)) from error
    finally:
        with suppress(OSError):  # it has been moved, or could not be created
            partial.unlink()


def _clear_the_way(path: Path, digest: str) -> None:
    """Prepare for a file with this digest to be moved to ``path``.

    The file is recorded before it is moved, so that no crash leaves a file of dclfw's that passes for the user's.
    """
    ledger = Ledger.above(path)
    is_same = path.is_file() and not path.is_symlink() and digest_of(path) == digest
    if not is_same:
        keep_if_users(path)
    if ledger.exists():
        ledger.add(path, digest)


def is_users(path: Path) -> bool:
    """Tell whether a file is there that dclfw did not write, or that has been changed since."""
    if path.is_symlink():
        return True
    return path.is_file() and not Ledger.above(path).has(path, digest_of(path))


def adopt(path: Path) -> None:
    """Record a file that was recognized as dclfw's by its content, if the ledger was begun after it was written."""
    ledger = Ledger.above(path)
    if path.is_file() and not ledger.knows(path):
        ledger.add(path, digest_of(path))


def keep_if_users(path: Path, label: str = "kept") -> None:
    """Give a file of the user's another name, so that its name is free for a file that programs look for there."""
    if is_users(path):
        (kept,) = set_aside([path], label)
        log.warning("%s is not known to be as dclfw wrote it, so it is kept as %s.", path, kept.name)


def set_aside(paths: Sequence[Path], label: str) -> list[Path]:
    """Rename files that belong together, with ``label`` and the first number that is free for all. Return the names."""
    for number in count(1):
        new_paths = [path.with_stem(f"{path.stem}-{label}-{number}") for path in paths]
        if not any(map(os.path.lexists, new_paths)):
            break
    for path, new_path in zip(paths, new_paths, strict=True):
        Ledger.above(new_path).add(new_path, "")  # which keeps the file out of listings, and leaves it the user's
        path.rename(new_path)
    return new_paths


def place_for(path: Path) -> Path:
    """Return where to write a result for people to read: ``path``, or a numbered name if the user's file is there."""
    Ledger(path.parent).begin()
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    place = next(candidate for candidate in chain([path], numbered) if not _is_surely_users(candidate))
    if place != path:
        log.warning("%s is not as dclfw wrote it, so it stays as it is. The new one is %s.", path, place.name)
    return place


def refuse_users_files(paths: Iterable[Path], flag: str) -> None:
    """Refuse to begin work whose results would need the name of a file of the user's. ``flag`` names their folder."""
    for path in paths:
        if _is_surely_users(path):
            raise UserError(f"{path} is not as dclfw wrote it, and would be replaced. Move it, or give another {flag}.")


def remove_own(path: Path) -> None:
    """Delete an outdated result, unless it is the user's."""
    if not path.exists():  # which saves reading the ledger once for each of many images
        return
    if Ledger.above(path).may_have_missed(path):
        keep_if_users(path)
    if not is_users(path):
        path.unlink(missing_ok=True)


def _is_surely_users(path: Path) -> bool:
    return is_users(path) and not Ledger.above(path).may_have_missed(path)


def write_text(path: Path, text: str, private: bool = False) -> None:
    """Write ``text`` in UTF-8, through :func:`replacing`."""
    with replacing(path, private) as file:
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
