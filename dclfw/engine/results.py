"""What the commands' functions return."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Table = list[list[str]]


@dataclass(frozen=True)
class Result:
    """What a command found. As a path, and so as a MODEL, a result stands for its directory."""

    directory: Path | None
    """Where the command's files are, if it wrote any."""
    metrics: dict[str, Any]
    """The measures by their usual keys, with None for one that is undefined."""
    details: dict[str, Any] = field(repr=False)
    """All that ``--json`` prints."""
    summary: Sequence[str | Sequence[Sequence[str]]] = field(repr=False)
    """The lines and tables that the command prints."""

    def __fspath__(self) -> str:
        return str(self.directory)


@dataclass(frozen=True)
class Run(Result):
    """A finished ``fit`` or ``validate``. Its ``metrics`` are those of the last epoch."""

    directory: Path
    history: dict[int, dict[str, float]] = field(repr=False)
    """The defined metrics of each epoch. Epoch -1 is the network before training."""
    health: dict[str, str] | None
    """Each fault with its remedy, or None if the run has not been judged."""
    unrecorded: dict[str, str]
    """The live objects that ``config.yaml`` holds only the name of, by key."""


@dataclass(frozen=True)
class Evaluation(Result):
    """A finished ``evaluate`` of one MODEL."""

    score: float
    """The task's mIoU, or a detector's box AP."""
    counts: list[list[list[int]]] | None = field(repr=False)
    """For masks, each scored image's right, predicted and labelled pixels of each class, summed over the draws."""
    groups: list[int] | None = field(repr=False)
    """A number for each of those images, which related images share."""


@dataclass(frozen=True)
class Diagnosis(Result):
    """What ``doctor`` found. Its ``metrics`` hold each trial's loss, by the trial's name."""

    failures: list[str]
    """The trials that did not run, or whose loss is not the CPU's."""


@dataclass(frozen=True)
class Comparison(Result):
    """A finished ``compare``, or its ``evaluate``. Its ``metrics`` hold the means over the seeds, by the candidate."""

    directory: Path
    winner: str | None
    """The best candidate, or None if its lead could be noise."""
    recommendation: str
    """The sentence that says which candidate to use, and why."""
    failures: list[str]
    """The runs that failed, each with its error."""
