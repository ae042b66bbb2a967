"""What a study gives back."""

from pathlib import Path
from typing import Any, NamedTuple

from dclfw.cli.flags import Flags
from dclfw.errors import UserError


class Findings(NamedTuple):
    tables: dict[str, list[list[str]]]
    """For people, by title: a header and rows."""
    data: dict[str, Any]
    """For --json."""
    files: list[Path]


def refuse_other_flags(flags: Flags, study: str) -> None:
    if flags.overrides or flags.configs:
        flag = flags.overrides[0][0] if flags.overrides else "config"
        raise UserError(f"reproduce {study} does not take --{flag}. See `dclfw reproduce --help`.")
