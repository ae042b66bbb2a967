"""Reading ``metrics.csv``, also after a spreadsheet has saved it again."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from dclfw.base.errors import UserError
from dclfw.base.files import read_text

History = dict[int, dict[str, float]]

_GROUPED = {mark: re.compile(rf"-?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}


class MetricsFile(NamedTuple):
    history: History
    """The defined values of each epoch."""
    has_notes: bool
    """Whether the file also holds text of the user's, such as a title or a column of remarks."""


def read_metrics_file(path: Path) -> MetricsFile:
    """Read the table with any separator, decimal mark and letter case, and with empty rows or a title above it."""
    names, rows, has_notes = _table(path)
    mark = _decimal_mark([cell for _, row in rows for name, cell in zip(names, row, strict=False) if _is_metric(name)])
    history: History = {}
    for line, row in rows:
        values = {}
        for name, cell in zip([*names, *[""] * len(row)], row, strict=False):
            if (value := _number(cell, mark)) is not None and name:
                values[name] = value
            elif cell and _is_metric(name) and _number(row[names.index("epoch")], mark) is not None:
                raise UserError(f"{path}, line {line}: {name} is '{cell}', which is no clear number. Mend that cell.")
            else:
                has_notes = has_notes or bool(cell)
        if (epoch := values.pop("epoch", None)) is not None and epoch.is_integer():
            history[int(epoch)] = values
        else:
            has_notes = has_notes or any(row)
    return MetricsFile(history, has_notes)


def _table(path: Path) -> tuple[list[str], list[tuple[int, list[str]]], bool]:
    """Return the columns' names, the rows with their line numbers, and whether there is a title."""
    lines = read_text(path).splitlines()
    for start, line in enumerate(lines):
        for separator in ",;\t":
            names = [name.strip().removeprefix("'") for name in next(csv.reader([line], delimiter=separator), [])]
            names = [name.lower() if name.lower() == "epoch" or _is_ours(name) else name for name in names]
            if "epoch" in names and len(names) > 1:
                rows = enumerate(csv.reader(lines[start + 1 :], delimiter=separator), start + 2)
                cells = [(number, [cell.strip() for cell in row] + [""] * len(names)) for number, row in rows]
                title = [text for text in lines[:start] if text.strip(",;\t ") and not text.lower().startswith("sep=")]
                return names, cells, bool(title)
    raise UserError(f"{path} has no column named epoch. Restore the file, or delete it to go on without its rows.")


def _is_ours(name: str) -> bool:
    """Tell whether this is a key that dclfw writes in lower case. That of a term has the user's name for it."""
    return bool(re.fullmatch(r"(train|val|pairs|features|probe|health|data)/\w+", name.lower()))


def _is_metric(name: str) -> bool:
    return "/" in name


def _decimal_mark(cells: list[str]) -> str | None:
    """Return "." or ",", from the cells in which it cannot be a thousands separator."""
    for mark in ",.":
        if any(
            re.fullmatch(rf"-?\d*\{mark}\d+(e[-+]?\d+)?", c, re.I) and not _GROUPED[mark].fullmatch(c) for c in cells
        ):
            return mark
    return None if any("," in cell for cell in cells) else "."


def _number(cell: str, mark: str | None) -> float | None:
    if mark is not None:
        other = ",."[mark == ","]
        cell = cell.replace(other, "") if _GROUPED[other].fullmatch(cell) else cell.replace(mark, ".")
    try:
        return float(cell.removeprefix("'").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
