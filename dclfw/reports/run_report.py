"""A run's ``report.html``: what W&B shows, in one file that needs no account, network or script."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dclfw.pictures.canvas import to_pixels
from dclfw.reports import page
from dclfw.reports.answer import Answer
from dclfw.reports.formatting import health_lines, summary_table
from dclfw.reports.panels import CAPTIONS, CURVES, PICTURES
from dclfw.storage.history import History


def write_report(
    path: Path,
    history: History,
    findings: Mapping[str, str] | None,
    notes: Mapping[str, str],
    pictures: Mapping[str, np.ndarray],
    config: str,
    pretrained: bool,
    answer: Answer,
) -> None:
    """Write the answer and the faults, and below them the details."""
    parts = [page.verdict(answer.text, answer.is_better, is_headline=True)]
    parts += [page.verdict(line, not findings) for line in health_lines(findings)]
    if answer.commands:
        parts += [page.heading("What to do next"), page.commands(answer.advice, answer.commands)]
    parts += [page.heading("Before and after"), page.table(summary_table(history, pretrained))]
    parts.append(page.bullets(f"{key}: {note}" for key, note in notes.items()))
    for section, panels in CURVES.items() if len(history) > 2 else ():  # the table already shows two epochs
        if curves := list(_curves(history, panels)):
            parts += [page.heading(section), page.grid(curves)]
    for key in (key for key in PICTURES if key in pictures):
        parts += [page.heading(PICTURES[key]), page.picture(pictures[key], CAPTIONS[key])]
    page.write_page(path, path.parent.name, [*parts, page.folded("config.yaml", config)])


def _curves(history: History, panels: Mapping[str, tuple[str, ...]]) -> Iterator[str]:
    """Yield a picture of each panel that has a value, so that the page can lay them out for any width."""
    for title, keys in panels.items():
        lines = {
            key: [(at, row[key]) for at, row in sorted(history.items()) if math.isfinite(row.get(key, math.nan))]
            for key in keys
        }
        if not any(lines.values()):
            continue
        figure = Figure(figsize=(3.8, 2.5), dpi=150)
        axes = figure.add_axes((0.16, 0.18, 0.81, 0.78), xlabel="epoch (-1 is before training)")
        for key in filter(lines.get, keys):
            style: dict[str, Any] = {"color": "gray", "linestyle": ":"} if "collapsed" in key else {"marker": "."}
            axes.plot(*zip(*lines[key], strict=True), label=key, **style)
        axes.legend(frameon=False, fontsize="small")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        yield page.picture(to_pixels(figure), f"{title}. {CAPTIONS[title]}")
