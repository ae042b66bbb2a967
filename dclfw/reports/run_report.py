"""A run's ``report.html``: what W&B shows, in one file that needs no account, network or script."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dclfw.callbacks.csv_logger import History
from dclfw.pictures.canvas import to_pixels
from dclfw.reports import page
from dclfw.reports.panels import CURVES, PICTURES
from dclfw.reports.values import health_lines, start_lines, summary_table

_COLUMNS = 3


def write_report(
    path: Path,
    history: History,
    findings: Mapping[str, str] | None,
    notes: Mapping[str, str],
    pictures: Mapping[str, np.ndarray],
    config: str,
    pretrained: bool = False,
) -> None:
    parts = [page.verdict(line, not findings) for line in health_lines(findings)]
    parts += [
        page.bullets(start_lines(history, pretrained)),
        page.table(summary_table(history, pretrained)),
        page.bullets(f"{key}: {note}" for key, note in notes.items()),
    ]
    if len(history) > 2:  # the table already shows two epochs
        parts.append(page.picture(to_pixels(_curves(history)), "By epoch; -1 is before training"))
    parts += [page.picture(pictures[key], title) for key, title in PICTURES.items() if key in pictures]
    page.write_page(path, path.parent.name, [*parts, page.folded("config.yaml", config)])


def _curves(history: History) -> Figure:
    def points(key: str) -> list[tuple[int, float]]:
        return [(epoch, row[key]) for epoch, row in sorted(history.items()) if math.isfinite(row.get(key, math.nan))]

    shown = {title: keys for section in CURVES.values() for title, keys in section.items() if any(map(points, keys))}
    rows = max(1, -(-len(shown) // _COLUMNS))
    figure = Figure(figsize=(10.5, 2.6 * rows), dpi=96, layout="constrained")
    for index, (title, keys) in enumerate(shown.items(), start=1):
        axes = figure.add_subplot(rows, _COLUMNS, index)
        for key in filter(points, keys):
            style: dict[str, Any] = {"color": "gray", "linestyle": ":"} if "collapsed" in key else {"marker": "."}
            axes.plot(*zip(*points(key), strict=True), label=key, **style)
        axes.set_title(title, fontsize="medium")
        axes.legend(frameon=False, fontsize="small")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    return figure
