"""Counting and naming the files that could not be read."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from dclfw.base.errors import UnreadableImageError, UserError, log
from dclfw.data.files import decode

KEY = "data/skipped"
_NAMED = 20
_PATH = re.compile(r"Cannot read the image (.+?\.\w+): ", re.DOTALL)


class Skipped:
    """Why each file was skipped. Each is named once."""

    def __init__(self) -> None:
        self.reasons: set[str] = set()

    def add(self, reasons: Iterable[str]) -> None:
        for reason in sorted(set(reasons) - self.reasons):
            self.reasons.add(reason)
            if len(self.reasons) <= _NAMED:
                log.warning("Skipped: %s%s", reason, " No more will be named." * (len(self.reasons) == _NAMED))

    def check(self, total: int, most: float) -> None:
        """Refuse to go on if more than the share ``most`` of all ``total`` images were skipped."""
        if len(self.reasons) > most * total:
            self.forget_mended()
        if len(self.reasons) > most * total:
            raise UserError(
                f"{len(self.reasons)} of {total} images cannot be read, which is more than {most:.0%}. "
                f"Mend them, or raise --data.max_unreadable. One of them: {min(self.reasons)}"
            )

    def forget_mended(self) -> None:
        """Stop counting the files that can now be read or are gone. Those in a shard or a Dataset count on."""
        self.reasons = {reason for reason in self.reasons if not _is_mended(path_in(reason))}


def path_in(reason: str) -> Path | None:
    """Return the file that a reason for skipping names."""
    return Path(found[1]) if (found := _PATH.match(reason)) else None


def is_readable(path: Path) -> bool:
    try:
        decode.read_raster(path)
    except UnreadableImageError:
        return False
    return True


def _is_mended(path: Path | None) -> bool:
    if path is None or ".tar/" in path.as_posix().lower():
        return False
    return not os.path.lexists(path) or is_readable(path)
