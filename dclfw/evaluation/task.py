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


class TaskScores(NamedTuple):
    metrics: dict[str, float]
    classes: list[dict[str, Any]]
    """A row per class, with its ``index`` and ``name`` first."""
    picture: Figure
    images: int | None = None
    """How many were scored, if some may have been skipped."""


class TaskInputs(NamedTuple):
    encoder: Encoder
    data: Benchmark
    settings: Settings
    fabric: Fabric
    skipped: Skipped

    def load(self, batches: Dataset[T], requests: Iterable[BatchRequest]) -> Iterator[T]:
        """The batch for each request, in order."""
        yield from loader(batches, requests, self.settings.data.num_workers)

    def progress(self, items: Iterable[T], title: str, total: int, done: int = 0) -> Any:
        """A progress bar on rank 0. In a log file it is redrawn less often."""
        interval = 0.1 if sys.stderr.isatty() else 15
        return tqdm(items, title, total, initial=done, disable=not self.fabric.is_global_zero, mininterval=interval)


def from_all_ranks(rows: Iterable[tuple[Any, T]]) -> list[T]:
    """The values of all ranks' (key, value) rows, in the keys' order. One rank's bad file is an error on all."""
    found: list[Any]
    try:
        found = list(rows)
    except UserError as error:
        found = [error]
    found = distributed.gather_lists(found)
    for row in found:
        if isinstance(row, UserError):
            raise row
    return [value for _, value in sorted(found, key=lambda row: row[0])]


def from_rank_zero(compute: Callable[[], T]) -> T:
    """What rank 0 alone computes, on every rank."""
    return from_all_ranks((0, compute()) for _ in range(distributed.rank() == 0))[0]
