"""The logger that keeps a run's history, and writes it as ``metrics.csv`` for the user."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from dclfw.base.errors import UserError
from dclfw.base.files import adopt, as_csv, keep_if_users, write_text
from dclfw.storage.history import History, read_history, write_history

KEYS = (
    *("train/loss", "val/loss"),
    *("pairs/alpha", "pairs/mu_k1", "pairs/k", "pairs/bound", "pairs/per_patch", "pairs/empty_share"),
    *("features/pcr", "features/effective_rank", "probe/accuracy", "probe/miou"),
)
"""The columns that every ``metrics.csv`` has, even if they stay empty."""


class MetricsCSV(Logger):
    """Keeps one row per epoch in a run's history and in ``metrics.csv``. A repeated epoch replaces its row.

    Args:
        run_dir: The run's directory.
        resume: Whether the run goes on from the history that the directory has.
    """

    def __init__(self, run_dir: Path, resume: bool = False) -> None:
        super().__init__()
        self.path = run_dir / "metrics.csv"
        try:
            earlier = read_history(run_dir)
        except UserError:
            if resume:
                raise
            earlier = {}
        self._earlier_table = _as_table(earlier).encode(errors="backslashreplace")
        self.history = earlier if resume else {}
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
        if not self.has_logged and self.path.is_file() and self.path.read_bytes() == self._earlier_table:
            adopt(self.path)
        self.has_logged = True
        stored = _without_timings(self.history)
        keep_if_users(self.path, "with-notes")
        write_history(self.path.parent, stored)
        write_text(self.path, _as_table(stored))


def _without_timings(history: History) -> History:
    """Leave out what differs between equal runs, so that they have equal files."""
    return {
        epoch: {key: value for key, value in row.items() if not key.startswith("speed/")}
        for epoch, row in history.items()
    }


def _as_table(history: History) -> str:
    logged = {key for row in history.values() for key in row}
    keys = [*KEYS, *sorted(logged - set(KEYS))]
    rows = [[epoch, *map(row.get, keys)] for epoch, row in sorted(history.items())]
    return as_csv([["epoch", *keys], *rows])


class CurrentEpoch(Callback):
    """Files what another callback logs at an epoch's start, as ``LearningRateMonitor`` does, under that epoch."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for logger in trainer.loggers:
            if isinstance(logger, MetricsCSV):
                logger.epoch = trainer.current_epoch

    on_train_epoch_start = on_train_start
