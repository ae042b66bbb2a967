"""Metrics and verdicts as the cells and lines that the terminal and the reports show."""

import math
from collections.abc import Mapping

from torch import Tensor

from dclfw.callbacks.base import REFERENCE_EPOCH
from dclfw.loggers.metrics_csv import KEYS
from dclfw.metrics.scores.probe import class_ious, stacked_counts
from dclfw.storage.history import History


def as_text(value: float | None) -> str:
    """Return a whole number as it is, any other with four decimals, and "-" for an undefined value."""
    if value is None or math.isnan(value):
        return "-"
    if value % 1 == 0:
        return f"{value:.0f}"
    return f"{value:.4f}"


def defined(metrics: Mapping[str, float]) -> dict[str, float | None]:
    """Return ``metrics`` with None in place of NaN."""
    return {key: None if math.isnan(value) else value for key, value in metrics.items()}


def metric_table(metrics: Mapping[str, float | None], title: str = "value") -> list[list[str]]:
    """Return a header and a row for each metric."""
    return [["metric", title], *([key, as_text(value)] for key, value in metrics.items())]


def summary_table(history: History, pretrained: bool = False) -> list[list[str]]:
    """Return a header, and a row per metric: before training, at the last epoch, and for constant features."""
    columns = {}
    if REFERENCE_EPOCH in history:
        columns["start" if pretrained else "untrained"] = history[REFERENCE_EPOCH]
    last_epoch = max(history, default=REFERENCE_EPOCH)
    if last_epoch != REFERENCE_EPOCH:
        columns[f"epoch {last_epoch}"] = history[last_epoch]
    last = history.get(last_epoch, {})
    if_collapsed = {
        "val/loss": as_text(last.get("health/collapsed_loss")),
        "features/pcr": as_text(last.get("health/collapsed_pcr")),
        "features/effective_rank": "1",
    }
    logged = {key for column in columns.values() for key in column if not key.startswith("health/")}
    table = [["metric", *columns, "if collapsed"]]
    has_pairs = "pairs/per_patch" in logged  # if not, the usual rows would all be empty
    usual = [key for key in KEYS if has_pairs or key in logged]
    for key in (*usual, *sorted(logged - set(KEYS))):
        cells = [as_text(column.get(key)) for column in columns.values()]
        table.append([key, *cells, if_collapsed.get(key, "")])
    return table


def class_table(columns: Mapping[str, Tensor], names: Mapping[int, str]) -> list[list[str]]:
    """Return a header and the IoUs of each labelled class, given counts (images, classes, 3) by a column's title."""
    if not columns:
        return []
    totals = stacked_counts([counts.cpu().sum(dim=0) for counts in columns.values()])
    ious = class_ious(totals)
    rows = [
        [f"{index} {names.get(index, '')}".strip(), *(f"{iou:.2f}" for iou in ious[:, index].tolist())]
        for index in totals[-1, :, 2].nonzero()[:, 0].tolist()
    ]
    return [["class", *columns], *rows]


def health_lines(findings: Mapping[str, str] | None) -> list[str]:
    """Return a line for each fault, one line if there is no fault, and none if the run has not been judged."""
    if findings is None:
        return []
    if not findings:
        return ["Health: no fault found."]
    return [f"Health, {name}: {text}" for name, text in findings.items()]


def printable(text: str) -> str:
    """Return a user's text without the characters that a terminal would act on."""
    return "".join(character if character.isprintable() else " " for character in text)
