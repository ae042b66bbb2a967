"""Reading anyone's PyTorch file without running it."""

import argparse
import warnings
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from dclfw.base.errors import UserError

# Training scripts save learning rates as NumPy scalars. The weights do not need them.
_SKIPPED = ("numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar")


class _Skipped:
    """Stands in for an object that the unpickler would otherwise have to build."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def read_torch_file(path: Path) -> dict[str, Any]:
    """Return the tensors and plain values in a ``torch.save`` or safetensors file, on the CPU."""
    allowed: list[Any] = [argparse.Namespace]
    for name in _SKIPPED:
        stand_in = type("_Skipped", (_Skipped,), {})  # a class of its own for each name
        allowed.append((stand_in, name))
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(allowed), warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise UserError(
            f"Cannot read {path}: it is damaged, or it holds more than tensors and plain values "
            f"({type(error).__name__}). If you trust it, load it in Python and save its state dict alone."
        ) from error
    if not isinstance(content, dict):
        raise UserError(f"{path} holds a {type(content).__name__}, not weights by name. Give a state dict.")
    return content
