"""Figures without pyplot, so that no window opens and no global state is kept."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from dclfw.base.errors import UserError
from dclfw.base.files import place_for, replacing

# These can be told apart with any color vision.
BLUE = "#0072b2"
ORANGE = "#d55e00"
GREEN = "#009e73"
GRAY = "#888888"


def panels(count: int, width: float = 3.4, height: float = 3.4, rows: int = 1) -> tuple[Figure, Any]:
    """Return a figure and its ``count`` axes, row by row, each of this size in inches."""
    figure = Figure(figsize=(count // rows * width, rows * height), layout="constrained", dpi=110)
    axes = figure.subplots(rows, count // rows, squeeze=False).flatten()
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def to_pixels(figure: Figure) -> np.ndarray:
    """Return a figure as a picture (H, W, 3)."""
    canvas = FigureCanvasAgg(figure)
    with _any_letters():
        canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()


def save(figure: Figure, path: Path) -> Path:
    """Write a figure in the format of its suffix, and return the path, which is another if the user's file is there."""
    try:
        path = place_for(path)
        with replacing(path) as file, _any_letters(), rc_context({"pdf.fonttype": 42}):  # journals refuse Type 3
            figure.savefig(file, format=path.suffix[1:])
    except OSError as error:
        remedy = "Give another --run_dir, or for `dclfw predict` another --out."
        raise UserError(f"Cannot write {path}: {error.strerror}. {remedy}") from error
    return path


@contextmanager
def _any_letters() -> Iterator[None]:
    """Do not warn of letters that the font lacks, which the name of a file or a class may have."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield
