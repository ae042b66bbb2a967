"""A file's stem, which is its name without the extension, and the shorter stems that the file may be named after."""

import re

LAST_PIECE = re.compile(r"(?P<start>.+?)[_\-. ]+(?P<piece>[^_\-. ]+)")
"""Cuts a stem at its last separator."""

_MOST_PIECES_DROPPED = 2


def stem_of(name: str) -> str:
    """Return a file's name or path without its extension."""
    return name.rpartition(".")[0]


def starts_of(stem: str) -> list[str]:
    """Return a stem, and what is left without its last piece or two. A number is part of the name, and stays."""
    starts = [stem]
    for _ in range(_MOST_PIECES_DROPPED):
        match = LAST_PIECE.fullmatch(starts[-1])
        if match is None or match["piece"].isdecimal():
            break
        starts.append(match["start"])
    return starts
