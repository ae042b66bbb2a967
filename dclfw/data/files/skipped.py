"""Counting and naming the files that could not be read."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from dclfw.base.errors import UnreadableImageError, UserError, log
from dclfw.data.files import decode, formats, parts

KEY = "data/skipped"
"""The name under which the count of skipped files is logged."""

_MOST_NAMED = 20
_PATH_IN_REASON = re.compile(r"Cannot read the image (.+?\.\w+): ", re.DOTALL)


class Skipped:
    """The files that were skipped. Each is known by its reason, which is the message of its error."""

    def __init__(self) -> None:
        self.reasons: set[str] = set()

    def add(self, reasons: Iterable[str]) -> None:
        """Count some skipped files, and warn once of each of the first twenty."""
        for reason in sorted(set(reasons) - self.reasons):
            self.reasons.add(reason)
            if len(self.reasons) < _MOST_NAMED:
                log.warning("Skipped: %s", reason)
            elif len(self.reasons) == _MOST_NAMED:
                log.warning("Skipped: %s No more will be named.", reason)

    def check(self, total: int, most: float) -> None:
        """Refuse to go on if more than the share ``most`` of all ``total`` images were skipped and are still broken."""
        if len(self.reasons) <= most * total:
            return
        self.forget_mended()
        if len(self.reasons) > most * total:
            raise UserError(
                f"{len(self.reasons)} of {total} images cannot be read, which is more than {most:.0%}. "
                f"Mend them, or raise --data.max_unreadable. One of them: {min(self.reasons)}"
            )

    def forget_mended(self) -> None:
        """Stop counting the files that can now be read or are gone. Images in a shard or a Dataset still count."""
        self.reasons = {reason for reason in self.reasons if not _is_mended(path_in(reason))}


def path_in(reason: str) -> Path | None:
    """Return the file that a reason for skipping names, if it names one."""
    match = _PATH_IN_REASON.match(reason)
    return Path(match[1]) if match else None


def is_readable(path: Path) -> bool:
    """Tell whether an image file can be decoded."""
    try:
        decode.read_sample(path)
    except UnreadableImageError:
        return False
    return True


def _is_mended(path: Path | None) -> bool:
    if path is None:
        return False
    is_in_shard = any(formats.is_shard(parent.name) for parent in path.parents)
    if is_in_shard:
        return False
    return not os.path.lexists(parts.file_of(path)) or is_readable(path)
