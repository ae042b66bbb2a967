"""``report.html``: one file that needs no account, no network and no script."""

import base64
import io
import math
from collections.abc import Mapping
from html import escape
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from dclfw.callbacks.csv_logger import History
from dclfw.files import write_text
from dclfw.reports.values import summary_table

_CURVES = (
    *(("train/loss", "val/loss"), ("pairs/alpha", "pairs/mu_k1"), ("pairs/bound",)),
    *(("features/pcr",), ("features/effective_rank",), ("probe/accuracy", "probe/miou")),
)
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .15rem .8rem; text-align: right; border-bottom: 1px solid #ddd }
td:first-child, th:first-child { text-align: left }
img { max-width: 100% } figure { margin: 1rem 0 } figure img { border: 1px solid #ddd }
pre { background: #f5f5f5; padding: 1rem; overflow: auto }
"""


def write_report(
    path: Path, history: History, notes: Mapping[str, str], pictures: Mapping[str, np.ndarray], config: str
) -> None:
    title = escape(path.parent.name)
    header, *rows = summary_table(history)
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>',
        f"<h1>{title}</h1><table>{_row(header, 'th')}{''.join(_row(row, 'td') for row in rows)}</table><ul>",
        *(f"<li><code>{escape(key)}</code>: {escape(note)}</li>" for key, note in notes.items()),
        "</ul>",
    ]
    if len(history) > 1:
        parts.append(f"<h2>By epoch (-1 is untrained)</h2>{_image(_curves(history), 'The metrics by epoch')}")
    for key, picture in pictures.items():
        file = io.BytesIO()
        Image.fromarray(picture).save(file, "png")
        parts.append(f"<figure><figcaption><h2>{escape(key)}</h2></figcaption>{_image(file.getvalue(), key)}</figure>")
    parts.append(f"<details><summary>config.yaml</summary><pre>{escape(config)}</pre></details></html>")
    write_text(path, "\n".join(parts))


def _row(cells: list[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _image(png: bytes, description: str) -> str:
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def _curves(history: History) -> bytes:
    figure = Figure(figsize=(10, 5))
    figure.subplots_adjust(0.06, 0.07, 0.99, 0.97, 0.28, 0.22)
    for axes, keys in zip(figure.subplots(2, 3).flat, _CURVES, strict=True):
        for key in keys:
            points = [
                (epoch, row[key]) for epoch, row in sorted(history.items()) if math.isfinite(row.get(key, math.nan))
            ]
            if points:
                axes.plot(*zip(*points, strict=True), marker=".", label=key)
        if axes.lines:
            axes.legend(frameon=False, loc="best")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        else:
            axes.text(0.5, 0.5, f"{keys[0]}: no finite value", ha="center", color="gray")
            axes.set_axis_off()
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=96)
    return file.getvalue()
