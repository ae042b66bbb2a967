"""Figures without pyplot, so that no window opens and no global state is kept."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from dclfw.base.errors import UserError
from dclfw.base.files import place_for, replacing

# These can be told apart with any color vision.
BLUE = "#0072b2"
ORANGE = "#d55e00"
GREEN = "#009e73"
GRAY = "#888888"


def panels(count: int, width: float = 3.4, height: float = 3.4) -> tuple[Figure, Any]:
    """Return a figure and its row of ``count`` axes, each of this size in inches."""
    figure = Figure(figsize=(count * width, height), layout="constrained", dpi=110)
    axes = figure.subplots(1, count, squeeze=False)[0]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def to_pixels(figure: Figure) -> np.ndarray:
    """Return a figure as a picture (H, W, 3)."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()


def save(figure: Figure, path: Path) -> Path:
    """Write a figure as a PNG file, and return the file's path, which is another if the user's file is in the way."""
    try:
        path = place_for(path)
        with replacing(path) as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # in the name of a file or a class
            figure.savefig(file, format="png")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Give another --run_dir.") from error
    return path
