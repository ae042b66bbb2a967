"""Reading checkpoints as plain data."""

import os
import zipfile
from pathlib import Path
from typing import Any

import torch

from dclfw.base.errors import UserError
from dclfw.storage.format import check_format


class DamagedCheckpointError(UserError):
    """A file is not the whole of what was saved."""


def check_whole(path: Path) -> None:
    """Test a checkpoint against its own checksums, which PyTorch does not do when it loads one."""
    with path.open("rb") as file:
        try:
            whole = zipfile.ZipFile(file).testzip() is None
        except Exception:  # damage to the archive's index comes out as many kinds of error
            whole = False
    if not whole:
        raise DamagedCheckpointError(f"Cannot read {path}: it is damaged. Use another checkpoint.")


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A dclfw checkpoint's tensors and plain values, on the CPU. No code in it is run and nothing is imported."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise UserError(f"There is no checkpoint at {path}. A run keeps its own at <run_dir>/checkpoints/last.ckpt.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise UserError(
            f"Cannot read {path}: it is damaged, or it holds more than tensors and plain values "
            f"({type(error).__name__}). Use another checkpoint."
        ) from error
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("dclfw"), dict):
        raise UserError(f"{path} was not written by dclfw.")
    check_format(checkpoint["dclfw"].get("format"), path)
    return checkpoint


def began_in_first_release(checkpoint: dict[str, Any]) -> bool:
    """Tell whether the first release began a checkpoint's run. Later ones always record the answer."""
    return checkpoint["dclfw"].get("first_release", True)
