"""How a metric's value is shown."""

import json
import math
from collections.abc import Mapping
from typing import Any

from dclfw.callbacks.base import REFERENCE_EPOCH
from dclfw.callbacks.csv_logger import KEYS, History


def as_text(value: float | None) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.0f}" if value % 1 == 0 else f"{value:.4f}"


def as_json(result: Mapping[str, Any]) -> str:
    """One JSON object, with null for undefined and "inf" for infinite."""
    return json.dumps(_plain(result), allow_nan=False)


def summary_table(history: History) -> list[list[str]]:
    """A header, and a row per metric: untrained, at the last epoch, and as constant features would have it."""
    epochs = sorted({max(history), REFERENCE_EPOCH} & history.keys()) if history else []
    columns = {"untrained" if epoch == REFERENCE_EPOCH else f"epoch {epoch}": history[epoch] for epoch in epochs}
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


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
