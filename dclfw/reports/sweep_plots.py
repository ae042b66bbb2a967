"""Each measure of a comparison against each number that it has swept."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from dclfw.pictures.canvas import BLUE, GRAY, GREEN, ORANGE
from dclfw.reports.comparison import Candidate
from dclfw.reports.summary import Summary, title_of

_COLORS = (BLUE, ORANGE, GREEN, "#cc79a7", "#e69f00", "#56b4e9", "black")
_MARKERS = "os^Dv<>pXP"
_COLUMNS = 3
_LOGARITHMIC_FROM = 20  # the ratio of the largest value to the smallest
_MOST_TICKS = 8

Line = list[tuple[float, Candidate]]
"""Candidates that differ only in one swept number, by that number."""


def sweep_figures(summary: Summary) -> dict[str, Figure]:
    """Return a figure for each swept key whose values are two numbers or more."""
    figures = {}
    for key in dict.fromkeys(key for row in summary.rows for key in row.swept):
        texts = {row.swept[key] for row in summary.rows if key in row.swept}
        if len(texts) > 1 and all(map(_is_number, texts)) and summary.keys:
            figures[key] = _figure(summary, key)
    return figures


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def _figure(summary: Summary, swept: str) -> Figure:
    lines: dict[str, Line] = {}
    for row in summary.rows:
        if swept in row.swept:
            others = [f"{key}={text}" for key, text in row.swept.items() if key != swept]
            name = " ".join(filter(None, [row.base, *others])) or "mean over seeds"
            lines.setdefault(name, []).append((float(row.swept[swept]), row))
    levels = [row for row in summary.rows if swept not in row.swept]

    columns = min(_COLUMNS, len(summary.keys))
    rows = math.ceil(len(summary.keys) / columns)
    legend_rows = math.ceil((len(lines) + len(levels)) / columns)
    figure = Figure(figsize=(3.3 * columns, 2.4 * rows + 0.25 * legend_rows), layout="constrained", dpi=110)
    legend: dict[str, Any] = {}
    style: dict[str, Any]
    for place, key in enumerate(summary.keys, start=1):
        axes = figure.add_subplot(rows, columns, place)
        factor = 100 if key in summary.scores else 1
        styles = zip(itertools.cycle(_COLORS), itertools.cycle(_MARKERS))
        for (name, line), (color, marker) in zip(lines.items(), styles, strict=False):
            values, members = zip(*sorted(line, key=lambda point: point[0]), strict=True)
            means = [factor * member.mean(key) for member in members]
            spreads = [factor * member.spread(key) for member in members]
            style = {"color": color, "marker": marker, "fillstyle": "none", "markersize": 5, "capsize": 2}
            legend[name] = axes.errorbar(values, means, spreads, **style)
        for row, (color, _) in zip(levels, styles, strict=False):
            if math.isfinite(row.mean(key)):
                style = {"color": color, "linestyle": "--"} if row.base else {"color": GRAY, "linestyle": ":"}
                legend[row.name] = axes.axhline(factor * row.mean(key), **style)
        _mark_values(axes, sorted({value for line in lines.values() for value, _ in line}))
        axes.set_xlabel(swept, parse_math=False)
        axes.set_ylabel(f"{title_of(key)} (%)" if key in summary.scores else title_of(key), parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    shown = figure.legend(legend.values(), legend, loc="outside lower center", ncols=columns, frameon=False)
    for text in shown.get_texts():
        text.set_parse_math(False)
    return figure


def _mark_values(axes: Axes, values: Sequence[float]) -> None:
    """Give the horizontal axis a scale that suits the swept values and, if they are few, a tick at each."""
    if values[0] > 0 and values[-1] >= _LOGARITHMIC_FROM * values[0]:
        axes.set_xscale("log")
    if len(values) <= _MOST_TICKS:
        axes.set_xticks(values, [f"{value:g}" for value in values])
        axes.xaxis.set_minor_locator(NullLocator())
