"""A run's ``report.html``: what W&B shows, in one file that needs no account, network or script."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dclfw.pictures.canvas import to_pixels
from dclfw.reports import page
from dclfw.reports.answer import Answer
from dclfw.reports.formatting import health_lines, summary_table
from dclfw.reports.panels import CAPTIONS, CURVES, PICTURES, TRADE_OFF
from dclfw.storage.history import History

_EPOCHS_IN_THE_TABLE = 2  # curves add nothing unless there are more
_FIRST_PICTURES = ("pictures/pairs", "pictures/masks", "pictures/probe")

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
    classes: Sequence[Sequence[str]] = (),
) -> None:
    """Write a first screen with the answer, any faults, the curves, the pairs and the masks. The rest is folded.

    Args:
        path: The file, in the run's directory.
        history: The run's metrics.
        findings: Each fault with its remedy, or None if the run has not been judged.
        notes: What the user was told about single metrics, by their keys.
        pictures: The latest pictures (H, W, 3), by their keys.
        config: The text of ``config.yaml``.
        pretrained: Whether the run began with trained weights.
        answer: The verdict on the run.
        classes: A table of each class's IoU, if there are masks.
    """
    parts = [page.verdict(answer.text, answer.is_better, is_headline=True)]
    if findings:
        parts += [page.verdict(line, False) for line in health_lines(findings)]
    has_curves = len(history) > _EPOCHS_IN_THE_TABLE
    parts.append(page.row(_trade_off(history, has_curves)))
    shown = {key: page.picture(pixels, _caption(PICTURES[key])) for key, pixels in pictures.items()}
    first = [shown.pop(key) for key in _FIRST_PICTURES if key in shown]
    if len(first) < 2 and "pictures/pca" in shown:  # there are no masks
        first.append(shown.pop("pictures/pca"))
    parts.append(page.side_by_side([*first, page.table(classes)] if classes else first))
    if not findings:
        parts += [page.verdict(line, True) for line in health_lines(findings)]
    if answer.commands:
        parts += [page.heading("What to do next"), page.commands(answer.advice, answer.commands)]

    remarks = page.bullets(f"{key}: {note}" for key, note in notes.items())
    parts.append(page.folded("All metrics", [page.table(summary_table(history, pretrained)), remarks]))
    for section, panels in CURVES.items():
        if has_curves and section != TRADE_OFF and (curves := _curves(history, panels)):
            parts.append(page.folded(section, [page.grid(curves)]))
    if shown:
        parts.append(page.folded("More pictures", shown.values()))
    parts.append(page.folded("config.yaml", [page.preformatted(config)]))
    page.write_page(path, path.parent.name, parts)


def _trade_off(history: History, has_curves: bool) -> list[str]:
    """Return each of the paper's five quantities: its curve or, in a short run, its first and last value."""
    pieces = []
    for title, keys in CURVES[TRADE_OFF].items():
        curve = _curves(history, {title: keys}) if has_curves else []
        key = next((key for key in keys if any(key in row for row in history.values())), keys[0])
        values = [f"{row[key]:.3f}" for _, row in sorted(history.items()) if key in row] or ["-"]
        ends = " → ".join(dict.fromkeys([values[0], values[-1]]))
        pieces += curve or [page.number(ends, f"{title}, {key}. {CAPTIONS[title]}")]
    return pieces


def _caption(title: str) -> str:
    return f"{title}. {CAPTIONS[title]}"


def _curves(history: History, panels: Mapping[str, tuple[str, ...]]) -> list[str]:
    """Return a separate picture of each panel that has a value, so that the page can lay them out for any width."""
    pictures = []
    for title, keys in panels.items():
        lines = {}
        for key in keys:
            if points := _finite_points(history, key):
                lines[key] = points
        if lines:
            pictures.append(page.picture(to_pixels(_plot(lines)), _caption(title)))
    return pictures


def _finite_points(history: History, key: str) -> Points:
    return [(epoch, row[key]) for epoch, row in sorted(history.items()) if key in row and math.isfinite(row[key])]


def _plot(lines: Mapping[str, Points]) -> Figure:
    figure = Figure(figsize=(3.2, 1.75), dpi=160)
    axes = figure.add_axes((0.18, 0.27, 0.79, 0.7), xlabel="epoch (-1 is before training)")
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
