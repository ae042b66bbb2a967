"""A study's tables, data and files as a result."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dclfw.engine.results import Result, Table


def findings(
    tables: dict[str, Table], data: dict[str, Any], files: Sequence[Path], remarks: Sequence[str] = ()
) -> Result:
    """Return a study's result, given its tables by title, the same as data, and the files that it wrote."""
    summary: list[str | Table] = []
    for title, table in tables.items():
        summary += [title, table]
    summary += remarks
    summary += [f"Wrote {path}" for path in files]
    return Result(files[0].parent, data, {**data, "files": [str(path) for path in files]}, summary)
