"""How a metric's value is shown."""

import math
from collections.abc import Mapping

from dclfw.callbacks.base import REFERENCE_EPOCH
from dclfw.loggers.metrics_csv import KEYS
from dclfw.storage.history import History


def as_text(value: float | None) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.0f}" if value % 1 == 0 else f"{value:.4f}"


def defined(metrics: Mapping[str, float]) -> dict[str, float | None]:
    """Return ``metrics`` with None in place of NaN."""
    return {key: None if math.isnan(value) else value for key, value in metrics.items()}


def metric_table(metrics: Mapping[str, float | None], title: str = "value") -> list[list[str]]:
    """Return a header and a row for each metric."""
    return [["metric", title], *([key, as_text(value)] for key, value in metrics.items())]


def summary_table(history: History, pretrained: bool = False) -> list[list[str]]:
    """Return a header, and a row per metric: before training, at the last epoch, and for constant features."""
    epochs = sorted({max(history), REFERENCE_EPOCH} & history.keys()) if history else []
    first = "start" if pretrained else "untrained"
    columns = {first if epoch == REFERENCE_EPOCH else f"epoch {epoch}": history[epoch] for epoch in epochs}
    extra = sorted({key for row in columns.values() for key in row if not key.startswith("health/")} - set(KEYS))
    rows = [[key, *(as_text(row.get(key)) for row in columns.values())] for key in (*KEYS, *extra)]
    last = history[epochs[-1]] if epochs else {}
    collapsed = {"val/loss": last.get("health/collapsed_loss"), "features/pcr": last.get("health/collapsed_pcr")}
    cells = {key: as_text(value) for key, value in {**collapsed, "features/effective_rank": 1}.items()}
    return [["metric", *columns, "if collapsed"], *([*row, cells.get(row[0], "")] for row in rows)]


def health_lines(findings: Mapping[str, str] | None) -> list[str]:
    """The verdict, or nothing if the run has not been judged."""
    if findings is None:
        return []
    return [f"Health, {name}: {text}" for name, text in findings.items()] or ["Health: no fault found."]


def printable(text: str) -> str:
    """Return a user's text without the characters that a terminal would act on."""
    return "".join(character if character.isprintable() else " " for character in text)
