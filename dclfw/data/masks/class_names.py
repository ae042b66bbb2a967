"""Finding and reading the files in which a data set names its classes."""

import csv
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from dclfw.base.errors import UserError
from dclfw.base.files import read_text

COMPLETE_LIST = "classes.txt"
"""The file in the root that lists every class, so that any other label is a mistake."""

NAME_FILES = (COMPLETE_LIST, "class_names.txt", "label_names.txt", "_classes.csv", "classes.csv", "objectinfo150.txt")
COLOR_FILES = ("labelmap.txt", "class_dict.csv", "label_class_dict.csv", "label_colors.txt", "colormap.txt")

_NUMBER_COLUMNS = {"id", "idx", "index", "pixelvalue", "value", "classid"}
_NAME_COLUMNS = {"name", "class", "label"}
_DELIMITERS = ",;\t|"
_HEADER_LINES = 3  # a table's header is among so many first lines, as a title may come before it
_NUMBER_AND_NAME = re.compile(r"(\d{1,5})(?:\.0)?\s*[\s,;:|]\s*(\S.*)")


def find_file(paths: Iterable[str], known: Sequence[str]) -> str | None:
    """Return the path nearest to the root that has a ``known`` file name in any letter case. Earlier names win ties."""

    def file_name(path: str) -> str:
        return path.rpartition("/")[2].lower()

    candidates = [path for path in paths if file_name(path) in known]
    return min(candidates, key=lambda path: (path.count("/"), known.index(file_name(path)), path), default=None)


def lists_in(folder: Path) -> list[str]:
    """Return the names of the files directly in ``folder`` that list classes or colors."""
    return sorted(path.name for path in folder.iterdir() if path.name.lower() in (*NAME_FILES, *COLOR_FILES))


def read_names(path: Path, classes: Collection[int] = ()) -> dict[int, str]:
    """Return the name of each class, from a table, from numbered lines, or else from one name per line.

    Args:
        path: The file.
        classes: The classes that the masks have, which settle the cases in which a file can be read in two ways.
    """
    lines = [line.strip(" \t,;\xa0") for line in read_text(path).splitlines()]
    written = [line for line in lines if line]
    names = _read_table(path, written)
    if names is None:
        names = _read_numbered_lines(written, classes)
    if names is not None:
        return names
    # An empty line stands for a class without a name, unless the masks have that class.
    by_line = {index: line for index, line in enumerate(lines) if line}
    return by_line if set(classes) <= set(by_line) else dict(enumerate(written))


def _read_table(path: Path, lines: Sequence[str]) -> dict[int, str] | None:
    """Return the names in a table whose header has a column of numbers and one of names, or None without a header."""
    for start, line in enumerate(lines[:_HEADER_LINES]):
        for delimiter in _DELIMITERS:
            if delimiter not in line:
                continue
            header, *rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
            number_column = _column(header, _NUMBER_COLUMNS)
            name_column = _column(header, _NAME_COLUMNS)
            if number_column is None or name_column is None:
                continue
            names = {}
            for row in rows:
                cells = row + [""] * len(header)  # a row may end early
                name = cells[name_column]
                names[_whole_number(cells[number_column], name, path)] = name.strip()
            return names
    return None


def _read_numbered_lines(lines: Sequence[str], classes: Collection[int]) -> dict[int, str] | None:
    """Return the names in lines such as "3 road", or None if the lines are not all numbered with the masks' classes."""
    matches = [_NUMBER_AND_NAME.fullmatch(line) for line in lines]
    names = {int(match[1]): match[2] for match in matches if match}
    if len(names) != len(lines) or len(names) < 2:
        return None
    if min(names) == 0 or (min(names) == 1 and 0 not in classes):
        return names
    return None


def _column(header: Sequence[str], titles: Collection[str]) -> int | None:
    """Return the first column that has one of the ``titles``."""
    for column, cell in enumerate(header):
        if re.sub(r"[\s_-]", "", cell).lower() in titles:
            return column
    return None


def _whole_number(cell: str, name: str, path: Path) -> int:
    with suppress(ValueError):
        number = float(cell.replace(",", "."))
        if number.is_integer():
            return int(number)
    raise UserError(f"{path}: the class '{name}' has '{cell}' for its number. Give it a whole number.")
