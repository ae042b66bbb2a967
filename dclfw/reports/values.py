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
    """A header, and a row per metric: untrained, and at the last epoch."""
    epochs = sorted({max(history), REFERENCE_EPOCH} & history.keys()) if history else []
    extra = sorted({key for epoch in epochs for key in history[epoch]} - set(KEYS))
    header = ["metric", *("untrained" if epoch == REFERENCE_EPOCH else f"epoch {epoch}" for epoch in epochs)]
    return [header, *([key, *(as_text(history[epoch].get(key)) for epoch in epochs)] for key in (*KEYS, *extra))]


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
