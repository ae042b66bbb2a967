"""Reading checkpoints as plain data.

A checkpoint is Lightning's, with one more entry "dclfw" that the module writes. That entry holds:

- ``format``: the version of the stored format.
- ``model``: the module's class and arguments, as ``core.component.to_spec`` describes them.
- ``progress``: the share of the run that is done.
- ``pretrained``: whether the encoder began with trained weights, or None if that is unknown.
- ``values``: the images' value range, or None if they need none.
- ``hold_out``: the rule by which images were held out, or None if the data has no such choice.
"""

import os
import zipfile
from pathlib import Path
from typing import Any

import torch

from dclfw.base.errors import UserError
from dclfw.storage import migrate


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
    """Return a checkpoint's tensors and plain values, on the CPU and in today's format. No code in it is run."""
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
    return migrate.checkpoint(checkpoint, path)
