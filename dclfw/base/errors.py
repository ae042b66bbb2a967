"""Mistakes that the user can mend, and how they are worded."""

import difflib
import importlib
import logging
import math
from collections.abc import Iterable
from typing import Any

from dclfw.base.extras import how_to_install

log = logging.getLogger("dclfw")


class UserError(ValueError):
    """Bad input. The message names the cause and the remedy; the command prints it and exits with status 2."""


class UnreadableImageError(UserError):
    """One file cannot be used. Training skips it, up to a limit."""


class WriteError(OSError):
    """A file could not be written. A command reports it as it does a ``UserError``, and the cache does without."""


class Stopped(Exception):
    """A run has saved its state and stopped, because its process was sent a signal. The same call resumes it.

    Args:
        status: The exit status that the command gives for it.
        cause: What stopped it.
    """

    def __init__(self, status: int, cause: str = "SIGTERM") -> None:
        super().__init__(status, cause)
        self.status = status
        self.cause = cause

    def __str__(self) -> str:
        return f"The run was stopped by {self.cause}. Start it again with the same settings to resume."


class OutOfTime(Exception):
    """A run has saved its state, because it has used up its ``max_time``."""


def optional(module: str, extra: str, purpose: str) -> Any:
    """Import a library that is in one of dclfw's extras, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(f"{purpose} needs {module}. {how_to_install(extra)}") from error


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence that names the nearest of the ``known`` names, or all of them if none is near."""
    by_lowercase = {candidate.lower(): candidate for candidate in sorted(known)}
    nearest = difflib.get_close_matches(name.lower(), by_lowercase, n=1)
    if nearest:
        return f"Did you mean '{by_lowercase[nearest[0]]}'?"
    return f"Choose from: {', '.join(by_lowercase.values())}." if by_lowercase else "There are none to choose from."


def check_range(name: str, value: float, low: float = 0, high: float = math.inf, *, open_low: bool = False) -> None:
    """Refuse a value outside [low, high], or (low, high] with ``open_low``. NaN and infinity are always outside."""
    is_high_enough = low < value if open_low else low <= value
    if math.isfinite(value) and is_high_enough and value <= high:
        return
    lower = f"above {low:g}" if open_low else f"at least {low:g}"
    upper = "" if math.isinf(high) else f" and at most {high:g}"
    raise UserError(f"{name} must be {lower}{upper}, not {value}.")


def check_choice(name: str, value: str, choices: Iterable[str]) -> None:
    """Refuse a value that is not one of ``choices``."""
    choices = tuple(choices)
    if value not in choices:
        raise UserError(f"{name} cannot be '{value}'. Choose from: {', '.join(choices)}.")
