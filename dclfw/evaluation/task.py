"""What every task is given, what it returns, and how it shares work between processes."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from lightning import Fabric
from matplotlib.figure import Figure
from torch.utils.data import Dataset
from tqdm import tqdm

from dclfw.base import distributed
from dclfw.base.errors import UserError
from dclfw.data.files.skipped import Skipped
from dclfw.data.layouts.base import Benchmark
from dclfw.data.loading.loader import loader
from dclfw.data.loading.order import BatchRequest
from dclfw.encoders.base import Encoder
from dclfw.evaluation.settings import Settings

T = TypeVar("T")
PICTURED_IMAGES = 4
_REDRAW_SECONDS_IN_A_TERMINAL = 0.1
_REDRAW_SECONDS_IN_A_LOG = 15


class TaskScores(NamedTuple):
    """What a task returns."""

    metrics: dict[str, float]
    classes: list[dict[str, Any]]
    """A row per class, with its ``index`` and ``name`` first."""
    picture: Figure
    images: int | None = None
    """How many images were scored, if some may have been skipped."""
    notes: tuple[str, ...] = ()
    """Sentences for the summary, which say how to read the scores."""
    counts: list[list[list[int]]] | None = None
    """(images, classes, 3), each scored image's ``class_counts``, summed over the fits."""
    groups: list[int] | None = None
    """Which of those images are related."""


class TaskInputs(NamedTuple):
    """What a task is given."""

    encoder: Encoder
    data: Benchmark
    settings: Settings
    fabric: Fabric
    skipped: Skipped
    cache_gb: float = 0.0
    """The disk space that a run of ``frozen`` has for its backbone's maps."""

    def load(self, batches: Dataset[T], requests: Iterable[BatchRequest]) -> Iterator[T]:
        """Yield the batch for each request, in order."""
        yield from loader(batches, requests, self.settings.data.num_workers)

    def progress(self, items: Iterable[T], title: str, total: int, done: int = 0) -> Any:
        """Wrap ``items`` in a progress bar, which only rank 0 shows."""
        interval = _REDRAW_SECONDS_IN_A_TERMINAL if sys.stderr.isatty() else _REDRAW_SECONDS_IN_A_LOG
        return tqdm(items, title, total, initial=done, disable=not self.fabric.is_global_zero, mininterval=interval)


def from_all_ranks(rows: Iterable[tuple[Any, T]]) -> list[T]:
    """Return the values of all ranks' (key, value) rows, in the keys' order.

    A ``UserError`` that one rank meets while it makes its rows is raised on all ranks, so that none waits forever.
    """
    rows_of_rank: list[tuple[Any, T] | UserError]
    try:
        rows_of_rank = list(rows)
    except UserError as error:
        rows_of_rank = [error]
    all_rows = []
    for row in distributed.gather_lists(rows_of_rank):
        if isinstance(row, UserError):
            raise row
        all_rows.append(row)
    return [value for _, value in sorted(all_rows, key=lambda row: row[0])]


def from_rank_zero(compute: Callable[[], T]) -> T:
    """Compute a value on rank 0 alone, and return it on every rank."""

    def rows() -> Iterator[tuple[int, T]]:
        if distributed.rank() == 0:
            yield 0, compute()

    return from_all_ranks(rows())[0]
