"""``metrics.csv``."""

import shutil
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from dclfw.base.errors import log
from dclfw.base.files import write_csv
from dclfw.loggers.metrics_file import History, read_metrics_file

KEYS = (
    *("train/loss", "val/loss"),
    *("pairs/alpha", "pairs/mu_k1", "pairs/k", "pairs/bound", "pairs/per_patch", "pairs/empty_share"),
    *("features/pcr", "features/effective_rank", "probe/accuracy", "probe/miou"),
)
"""The columns that every ``metrics.csv`` has, even if they stay empty."""


def read_metrics(path: Path) -> History:
    """The defined values of each epoch."""
    return read_metrics_file(path).history


class MetricsCSV(Logger):
    """Keeps one row per epoch in ``<run_dir>/metrics.csv``. An epoch that is run again replaces its row."""

    def __init__(self, run_dir: Path, resume: bool = False) -> None:
        super().__init__()
        self.path = run_dir / "metrics.csv"
        self.history, self._has_notes = read_metrics_file(self.path) if resume and self.path.exists() else ({}, False)
        self.has_logged = False
        self.epoch = 0
        """The row for values that do not name their epoch."""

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
        self.epoch = int(metrics.get("epoch", self.epoch))
        values = {key: float(value) for key, value in metrics.items() if key != "epoch" and not key.startswith("step/")}
        if not values:
            return
        self.history.setdefault(self.epoch, {}).update(values)
        self.has_logged = True
        # Timings stay out of the file, so that equal runs have equal files.
        logged = {key for row in self.history.values() for key in row if not key.startswith("speed/")}
        keys = [*KEYS, *sorted(logged - set(KEYS))]
        rows = [[epoch, *map(row.get, keys)] for epoch, row in sorted(self.history.items())]
        self._keep_notes()
        write_csv(self.path, [["epoch", *keys], *rows])

    def _keep_notes(self) -> None:
        if self._has_notes:
            copies = (self.path.with_name(f"metrics-with-notes-{number}.csv") for number in count(1))
            copy = shutil.copy(self.path, next(path for path in copies if not path.exists()))
            log.warning("%s is written anew, without the text that was added to it. That is in %s.", self.path, copy)
            self._has_notes = False


class CurrentEpoch(Callback):
    """Files what another callback logs at an epoch's start, as ``LearningRateMonitor`` does, under that epoch."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for logger in trainer.loggers:
            if isinstance(logger, MetricsCSV):
                logger.epoch = trainer.current_epoch

    on_train_epoch_start = on_train_start
