"""Finding and reading the files in which a data set names its classes."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from dclfw.base.errors import UserError
from dclfw.base.tables import read_table, title_of

COMPLETE_LIST = "classes.txt"
"""The file in the root that lists every class, so that any other label is a mistake."""

NAME_FILES = (COMPLETE_LIST, "class_names.txt", "label_names.txt", "_classes.csv", "classes.csv", "objectinfo150.txt")
COLOR_FILES = ("labelmap.txt", "class_dict.csv", "label_class_dict.csv", "label_colors.txt", "colormap.txt")

_NUMBER_COLUMNS = {"id", "idx", "index", "pixelvalue", "value", "classid", "labelid", "classindex", "number"}
_NAME_COLUMNS = {
    *("name", "names", "classname", "classnames", "labelname", "categoryname"),
    *("class", "classes", "label", "labels", "category", "categories"),
}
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
    rows = [row.cells for row in read_table(path)]
    written = [cells for cells in rows if cells]
    for place, header in enumerate(written[:_HEADER_LINES]):
        # A column called "label" or "class" may hold the numbers, or the names.
        numeric = [column for column in range(len(header)) if _holds_numbers(written[place + 1 :], column)]
        name_column = _column(["" if column in numeric else cell for column, cell in enumerate(header)], _NAME_COLUMNS)
        number_column = _column(header, _NUMBER_COLUMNS)
        if name_column is None:
            name_column = _column(header, _NAME_COLUMNS)
        if number_column is None:
            number_column = next((column for column in numeric if title_of(header[column]) in _NAME_COLUMNS), None)
        if name_column is not None and number_column is not None:
            return _numbered_names(path, written[place + 1 :], number_column, name_column)
        if name_column is not None and _is_header(path, header, place, written[place + 1 :], classes):
            below = written[place + 1 :]
            return dict(enumerate(_cell(cells, name_column) if header[1:] else ", ".join(cells) for cells in below))
    lines = [", ".join(cells) for cells in rows]
    names = _read_numbered_lines([line for line in lines if line], classes)
    if names is not None:
        return names
    # An empty line stands for a class without a name, unless the masks have that class.
    by_line = {index: line for index, line in enumerate(lines) if line}
    return by_line if set(classes) <= set(by_line) else dict(enumerate(filter(None, lines)))


def _holds_numbers(rows: Sequence[Sequence[str]], column: int) -> bool:
    """Tell whether a column has only whole numbers, beside others. Digits that stand alone are names."""
    return any(len(cells) > 1 for cells in rows) and all(_cell(cells, column).isdecimal() for cells in rows)


def _is_header(
    path: Path, cells: Sequence[str], place: int, below: Sequence[Sequence[str]], classes: Collection[int]
) -> bool:
    """Tell a header from a class that is called "label" or "name", as on a bottle or in a form."""
    if any(cell.isdecimal() for cell in cells):
        return False
    if len(cells) > 1 or title_of(cells[0]) not in ("label", "name"):
        return True
    has_every_class_below = len(below) > max(set(classes) - {255}, default=0)
    return has_every_class_below and (place == 0 or path.suffix.lower() == ".csv")


def _numbered_names(path: Path, rows: Iterable[Sequence[str]], number_column: int, name_column: int) -> dict[int, str]:
    names = {}
    for cells in rows:
        name = _cell(cells, name_column)
        names[_whole_number(_cell(cells, number_column), name, path)] = name
    return names


def _cell(cells: Sequence[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _read_numbered_lines(lines: Sequence[str], classes: Collection[int]) -> dict[int, str] | None:
    """Return the names in lines such as "3 road", or None if they are not numbered with the masks' classes.

    The first line may be a title or a header.
    """
    if lines and not _NUMBER_AND_NAME.fullmatch(lines[0]):
        lines = lines[1:]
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
        if title_of(cell) in titles:
            return column
    return None


def _whole_number(cell: str, name: str, path: Path) -> int:
    with suppress(ValueError):
        number = float(cell.replace(",", "."))
        if number.is_integer():
            return int(number)
    raise UserError(f"{path}: the class '{name}' has '{cell}' for its number. Give it a whole number.")
