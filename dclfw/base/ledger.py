"""The record of which files dclfw has written into a folder, by which they are told from the user's."""

import hashlib
import os
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

LEDGER = ".dclfw-files"
"""The name of the record's file."""

_INCOMPLETE = b"incomplete"
_DIGEST_LENGTH = 16


class Ledger:
    """The files that dclfw has written at or below ``folder``: a line for each write, with a path and a digest.

    Lines are only ever added, so several processes may write at once. Paths are relative, so the folder may move.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._file = self._folder / LEDGER

    @classmethod
    def above(cls, path: Path) -> "Ledger":
        """Return the ledger that is nearest above a file, or else one in the file's folder that does not exist yet."""
        for folder in path.absolute().parents:
            if os.access(folder / LEDGER, os.W_OK):
                return cls(folder)
        return cls(path.parent)

    def exists(self) -> bool:
        """Tell whether the folder has a ledger."""
        return self._file.is_file()

    def begin(self, incomplete: bool = False) -> None:
        """Create the ledger, unless it exists. It is ``incomplete`` if dclfw has written into the folder before."""
        if not self.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            self._append(_INCOMPLETE if incomplete else b"")

    def add(self, path: Path, digest: str) -> None:
        """Record that dclfw writes a file with this digest. An empty digest records only the name."""
        # A line break comes first too, so that a line which a crash has cut short spoils no other.
        self._append(self._start_of_line(path) + digest.encode() + b"\n")

    def has(self, path: Path, digest: str) -> bool:
        """Tell whether dclfw has written a file of this name with this digest."""
        return self._start_of_line(path) + digest.encode() + b"\n" in self._read()

    def knows(self, path: Path) -> bool:
        """Tell whether dclfw has ever written a file of this name."""
        return self._start_of_line(path) in self._read()

    def may_have_missed(self, path: Path) -> bool:
        """Tell whether dclfw may have written a file before the ledger was begun, and has not written it since."""
        return self._read().startswith(_INCOMPLETE) and not self.knows(path)

    def names(self) -> set[str]:
        """Return the relative paths of all files that were recorded."""
        keys = {line.partition(b" ")[0] for line in self._read().splitlines() if b" " in line}
        return {os.fsdecode(unquote_to_bytes(key)) for key in keys}

    def _start_of_line(self, path: Path) -> bytes:
        key = quote(os.fsencode(path.absolute().relative_to(self._folder).as_posix()))
        return f"\n{key} ".encode()

    def _read(self) -> bytes:
        return self._file.read_bytes() if self.exists() else b""

    def _append(self, content: bytes) -> None:
        with self._file.open("ab") as file:
            file.write(content)


def digest_of(path: Path) -> str:
    """Return a short digest of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]
