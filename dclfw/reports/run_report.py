"""A run's ``report.html``: what W&B shows, in one file that needs no account, network or script."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dclfw.pictures.canvas import to_pixels
from dclfw.reports import page
from dclfw.reports.answer import Answer
from dclfw.reports.formatting import health_lines, summary_table
from dclfw.reports.panels import CAPTIONS, CURVES, PICTURES
from dclfw.storage.history import History

_EPOCHS_IN_THE_TABLE = 2  # curves add nothing unless there are more

Points = list[tuple[int, float]]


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
    """Write the answer and the faults, and below them the details.

    Args:
        path: The file, in the run's directory.
        history: The run's metrics.
        findings: Each fault with its remedy, or None if the run has not been judged.
        notes: What the user was told about single metrics, by their keys.
        pictures: The latest pictures (H, W, 3), by their keys.
        config: The text of ``config.yaml``.
        pretrained: Whether the run began with trained weights.
        answer: The verdict on the run.
    """
    parts = [page.verdict(answer.text, answer.is_better, is_headline=True)]
    parts += [page.verdict(line, not findings) for line in health_lines(findings)]
    if answer.commands:
        parts += [page.heading("What to do next"), page.commands(answer.advice, answer.commands)]
    parts += [page.heading("Before and after"), page.table(summary_table(history, pretrained))]
    parts.append(page.bullets(f"{key}: {note}" for key, note in notes.items()))
    if len(history) > _EPOCHS_IN_THE_TABLE:
        for section, panels in CURVES.items():
            if curves := _curves(history, panels):
                parts += [page.heading(section), page.grid(curves)]
    for key, title in PICTURES.items():
        if key in pictures:
            parts += [page.heading(title), page.picture(pictures[key], CAPTIONS[title])]
    parts.append(page.folded("config.yaml", config))
    page.write_page(path, path.parent.name, parts)


def _curves(history: History, panels: Mapping[str, tuple[str, ...]]) -> list[str]:
    """Return a separate picture of each panel that has a value, so that the page can lay them out for any width."""
    pictures = []
    for title, keys in panels.items():
        lines = {}
        for key in keys:
            if points := _finite_points(history, key):
                lines[key] = points
        if lines:
            pictures.append(page.picture(to_pixels(_plot(lines)), f"{title}. {CAPTIONS[title]}"))
    return pictures


def _finite_points(history: History, key: str) -> Points:
    return [(epoch, row[key]) for epoch, row in sorted(history.items()) if key in row and math.isfinite(row[key])]


def _plot(lines: Mapping[str, Points]) -> Figure:
    figure = Figure(figsize=(3.8, 2.5), dpi=150)
    axes = figure.add_axes((0.16, 0.18, 0.81, 0.78), xlabel="epoch (-1 is before training)")
    for key, points in lines.items():
        epochs, values = zip(*points, strict=True)
        if "collapsed" in key:  # what constant features would give
            axes.plot(epochs, values, label=key, color="gray", linestyle=":")
        else:
            axes.plot(epochs, values, label=key, marker=".")
    axes.legend(frameon=False, fontsize="small")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    return figure
