"""Reading delimited text, as a person types it or a spreadsheet saves it."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from dclfw.base.errors import UserError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what Excel and Notepad write
_DELIMITERS = [",", ";", "\t", "|"]
_JUDGED_LINES = 50
# A comment, or Excel's note of its delimiter. #804080 is a color, and #1 a number.
_REMARK = re.compile(r'[\s"]*(#(?!\d|([0-9a-f]{3}){1,2}\b)|sep=)', re.IGNORECASE)


class Row(NamedTuple):
    """One line of a table."""

    line: int
    """Its number in the file, from 1."""
    cells: list[str]
    """Without the spaces around them, and without the empty ones at the end. An empty line has none."""


def read_table(path: Path) -> list[Row]:
    """Return a file's rows, less its comments. A file without a delimiter has one cell in each."""
    try:
        text = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=1).best()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if text is None or "\0" in str(text):
        raise UserError(f"{path} is not UTF-8 text. Save the file as UTF-8.")
    return rows_of(str(text), path)


def rows_of(text: str, origin: object) -> list[Row]:
    """Return the rows of a text, as :func:`read_table` does. ``origin`` names it in messages."""
    import clevercsv  # which few runs need

    lines = {number: line for number, line in enumerate(text.splitlines(), 1) if not _REMARK.match(line)}
    sample = [line for line in lines.values() if line.strip()][:_JUDGED_LINES]
    dialect = clevercsv.Detector().detect("\n".join(sample), _DELIMITERS)
    delimiter = (dialect and dialect.delimiter) or "\t"
    rows = []
    for number, line in lines.items():
        try:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        except csv.Error as error:
            raise UserError(f"{origin}, line {number}: {error}. Repair the file.") from error
        while cells and not cells[-1]:
            cells.pop()
        rows.append(Row(number, cells))
    return rows


def title_of(cell: str) -> str:
    """Return a header's cell in the form in which it is compared: in lowercase, and with only its words."""
    return re.sub(r"[\s_-]", "", cell).lower()
