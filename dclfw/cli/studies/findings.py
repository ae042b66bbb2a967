"""What a study gives back."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dclfw.cli.flags import Flags
from dclfw.errors import UserError
from dclfw.reports.terminal import print_table
from dclfw.reports.values import as_json


class Findings(NamedTuple):
    tables: dict[str, list[list[str]]]
    """For people, by title: a header and rows."""
    data: dict[str, Any]
    """For --json."""
    files: list[Path]
    remarks: Sequence[str] = ()
    failed: bool = False
    """Whether some of its runs did."""


def print_findings(findings: Findings, json: bool) -> None:
    """Print them, and then exit with status 1 if a run failed."""
    if json:
        print(as_json({**findings.data, "files": [str(path) for path in findings.files]}))
    else:
        for title, table in findings.tables.items():
            print(title)
            print_table(table)
        print(*findings.remarks, *(f"Wrote {path}" for path in findings.files), sep="\n")
    if findings.failed:
        raise SystemExit(1)


def refuse_other_flags(flags: Flags, study: str) -> None:
    if flags.overrides or flags.configs:
        flag = flags.overrides[0][0] if flags.overrides else "config"
        raise UserError(f"reproduce {study} does not take --{flag}. See `dclfw reproduce --help`.")
