"""``metrics.csv``."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from dclfw.files import read_text, write_csv

KEYS = (
    *("train/loss", "val/loss"),
    *("pairs/alpha", "pairs/mu_k1", "pairs/k", "pairs/bound", "pairs/per_patch", "pairs/empty_share"),
    *("features/pcr", "features/effective_rank", "probe/accuracy", "probe/miou"),
)
"""The columns that every ``metrics.csv`` has, even if they stay empty."""

History = dict[int, dict[str, float]]


def read_metrics(path: Path) -> History:
    """The defined values of each epoch."""
    rows = csv.DictReader(io.StringIO(read_text(path)))
    return {
        int(row["epoch"]): {key.removeprefix("'"): float(cell) for key, cell in row.items() if cell and key != "epoch"}
        for row in rows
    }


class MetricsCSV(Logger):
    """Keeps one row per epoch in ``<run_dir>/metrics.csv``. An epoch that is run again replaces its row."""

    def __init__(self, run_dir: Path, resume: bool = False) -> None:
        super().__init__()
        self.path = run_dir / "metrics.csv"
        self.history: History = read_metrics(self.path) if resume and self.path.exists() else {}
        self.has_logged = False
        self._epoch = 0

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They are in ``config.yaml``."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._epoch = int(metrics.get("epoch", self._epoch))
        values = {key: float(value) for key, value in metrics.items() if key != "epoch" and not key.startswith("step/")}
        if not values:
            return
        self.history.setdefault(self._epoch, {}).update(values)
        self.has_logged = True
        # Timings stay out of the file, so that equal runs have equal files.
        logged = {key for row in self.history.values() for key in row if not key.startswith("speed/")}
        keys = [*KEYS, *sorted(logged - set(KEYS))]
        rows = [[epoch, *map(row.get, keys)] for epoch, row in sorted(self.history.items())]
        write_csv(self.path, [["epoch", *keys], *rows])
