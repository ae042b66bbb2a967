"""A strategy matrix from a file."""

import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.base.tables import read_table
from dclfw.core.types import Patches
from dclfw.strategies.base import PairStrategy

_WORDS = {"true": "1", "false": "0"}
_AMBIGUOUS_COMMA = re.compile(r"[1-9]\d{0,2},\d{3}")


class Fixed(PairStrategy):
    """Use one M x M matrix, read from a file, for every image.

    Args:
        path: A .npy file, or a .csv file of numbers without a header. Patches are in row-major order.
    """

    weights: Tensor

    def __init__(self, path: str) -> None:
        super().__init__()
        self.path = Path(path).expanduser()
        self.register_buffer("weights", _read_matrix(self.path), persistent=False)

    def matrix(self, anchor: Patches, target: Patches) -> Tensor:
        patches = anchor.valid.shape[1]
        if len(self.weights) != patches:
            grid = f" ({anchor.grid[0]} x {anchor.grid[1]})" if anchor.grid else ""
            raise UserError(
                f"{self.path} is {len(self.weights)} x {len(self.weights)}, but a view has {patches} patches{grid}. "
                f"Give a {patches} x {patches} matrix."
            )
        return self.weights


def _read_matrix(path: Path) -> Tensor:
    """Return a file's square matrix of weights, as Booleans if all are 0 or 1."""
    matrix = _read_npy(path) if path.suffix.lower() == ".npy" else _read_csv(path)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise UserError(f"{path} must hold a square matrix, but its shape is {matrix.shape}.")
    bad = np.argwhere(~np.isfinite(matrix) | (matrix < 0))
    if len(bad):
        row, col = bad[0]
        raise UserError(f"{path}, row {row + 1}, column {col + 1}: {matrix[row, col]} is not a weight of 0 or more.")
    if not matrix.any():
        raise UserError(f"{path} holds only zeros, so no patch would have a positive.")
    weights = torch.from_numpy(matrix)
    return weights.bool() if np.isin(matrix, (0, 1)).all() else weights


def _read_npy(path: Path) -> np.ndarray:
    try:
        return np.load(path, allow_pickle=False).astype(np.float32, casting="same_kind")
    except (OSError, ValueError, TypeError, EOFError, AttributeError) as error:
        raise UserError(f"Cannot read {path} as a .npy array of numbers: {error}") from error


def _read_csv(path: Path) -> np.ndarray:
    """Read a table of numbers as a spreadsheet or ``np.savetxt`` writes it."""
    rows: list[list[float]] = []
    for line, cells in read_table(path):
        if len(cells) == 1:
            cells = cells[0].split()
        if not cells:
            continue
        row = [_number(cell, f"{path}, line {line}, column {column}") for column, cell in enumerate(cells, start=1)]
        if rows and len(row) != len(rows[0]):
            raise UserError(f"{path}, line {line}: {len(row)} values, but the first row has {len(rows[0])}.")
        rows.append(row)
    if not rows:
        raise UserError(f"{path} is empty. It must hold a square matrix.")
    return np.array(rows, dtype=np.float32)


def _number(cell: str, place: str) -> float:
    """Return a cell's value. ``place`` names the cell in messages."""
    cell = cell.strip()
    if _AMBIGUOUS_COMMA.fullmatch(cell):
        raise UserError(f"{place}: '{cell}' could have a decimal or a thousands comma. Write it with a decimal point.")
    try:
        return float(_WORDS.get(cell.lower(), cell.replace(",", ".")))
    except ValueError:
        raise UserError(
            f"{place}: '{cell}' is not a number. The file must hold numbers only, with no header."
        ) from None
