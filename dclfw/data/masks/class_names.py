"""The files in which a data set names its classes."""

import csv
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from dclfw.base.errors import UserError
from dclfw.base.files import read_text

BINDING = "classes.txt"
"""The file in the root that lists every class, so that any other label is a mistake."""

NAME_FILES = (BINDING, "class_names.txt", "label_names.txt", "_classes.csv", "classes.csv", "objectinfo150.txt")
COLOR_FILES = ("labelmap.txt", "class_dict.csv", "label_class_dict.csv", "label_colors.txt", "colormap.txt")
_NUMBER_COLUMNS, _NAME_COLUMNS = {"id", "idx", "index", "pixelvalue", "value", "classid"}, {"name", "class", "label"}
_NUMBERED = re.compile(r"(\d{1,5})(?:\.0)?\s*[\s,;:|]\s*(\S.*)")


def find_file(names: Iterable[str], known: Collection[str]) -> str | None:
    """Return the one of ``names`` that is nearest to the root and has a ``known`` file name, in any letter case."""
    own = {name: name.rpartition("/")[2].lower() for name in names}
    found = [name for name in own if own[name] in known]
    return min(found, key=lambda name: (name.count("/"), list(known).index(own[name]), name), default=None)


def lists_in(folder: Path) -> list[str]:
    """Return the names of the files directly in ``folder`` that list classes or colors."""
    return sorted(path.name for path in folder.iterdir() if path.name.lower() in (*NAME_FILES, *COLOR_FILES))


def read_names(path: Path, classes: Collection[int] = ()) -> dict[int, str]:
    """Read a table of numbers and names, or else one name per line from class 0.

    An empty line stands for a class without a name, unless the ``classes`` in the masks show that it does not.
    """
    lines = [line.strip(" \t,;\xa0") for line in read_text(path).splitlines()]
    written = [line for line in lines if line]
    for place, line in enumerate(written[:3]):
        for delimiter in ",;\t|":
            header, *rows = csv.reader(written[place:], delimiter=delimiter, skipinitialspace=True)
            columns = [re.sub(r"[\s_-]", "", cell).lower() for cell in header]
            number, name = (_column(columns, words) for words in (_NUMBER_COLUMNS, _NAME_COLUMNS))
            if delimiter in line and number is not None and name is not None:
                return dict(_entry(path, [*row, *[""] * len(header)], number, name) for row in rows)
    numbered = {int(match[1]): match[2] for line in written if (match := _NUMBERED.fullmatch(line))}
    if len(numbered) == len(written) > 1 and (min(numbered) == 0 or (min(numbered) == 1 and 0 not in classes)):
        return numbered
    by_line = {index: line for index, line in enumerate(lines) if line}
    return by_line if set(classes) <= set(by_line) else dict(enumerate(written))


def _entry(path: Path, row: list[str], number: int, name: int) -> tuple[int, str]:
    with suppress(ValueError):
        if (value := float(row[number].replace(",", "."))).is_integer():
            return int(value), row[name].strip()
    raise UserError(f"{path}: the class '{row[name]}' has '{row[number]}' for its number. Give it a whole number.")


def _column(columns: list[str], words: Collection[str]) -> int | None:
    return next((place for place, column in enumerate(columns) if column in words), None)
