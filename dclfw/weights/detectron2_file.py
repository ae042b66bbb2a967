"""detectron2's weight file: its names for a ResNet's tensors, and a pickle that can be read without running it."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.weights.stored import State

# torchvision's name and detectron2's, for the stem and within a block. Where two could match, the first is meant.
_STEM = (("bn1.", "stem.conv1.norm."), ("conv1.", "stem.conv1."))
_BLOCK = (
    *((f"bn{k}.", f"conv{k}.norm.") for k in (1, 2, 3)),
    ("downsample.1.", "shortcut.norm."),
    ("downsample.0.", "shortcut."),
)


def to_detectron2(resnet: State) -> dict[str, Tensor]:
    """A ResNet's tensors, from torchvision's names to detectron2's."""
    renamed = {}
    for key, value in resnet.items():
        if block := re.fullmatch(r"layer(\d)\.(\d+)\.(.*)", key):
            renamed[f"res{int(block[1]) + 1}.{block[2]}.{_swap(block[3], _BLOCK)}"] = value
        else:
            renamed[_swap(key, _STEM)] = value
    return renamed


def from_detectron2(tensors: State) -> dict[str, Tensor]:
    """The ResNet among ``tensors``, under torchvision's names."""
    renamed = {}
    for key, value in tensors.items():
        if block := re.fullmatch(r"res(\d)\.(\d+)\.(.*)", key):
            renamed[f"layer{int(block[1]) - 1}.{block[2]}.{_swap(block[3], _BLOCK, back=True)}"] = value
        elif key.startswith("stem."):
            renamed[_swap(key, _STEM, back=True)] = value
    return renamed


def write_pickle(path: Path, tensors: State) -> None:
    arrays = {key: value.numpy() for key, value in tensors.items() if not key.endswith("num_batches_tracked")}
    with path.open("wb") as file:
        _Pickler(file, protocol=4).dump({"model": arrays, "__author__": "dclfw", "matching_heuristics": True})


def read_pickle(path: Path) -> dict[str, Tensor]:
    """The tensors in a file from :func:`write_pickle`."""
    try:
        with path.open("rb") as file:
            return {key: torch.from_numpy(array) for key, array in _Unpickler(file).load()["model"].items()}
    except Exception as error:
        raise UserError(f"Cannot read {path}: it is damaged or was changed ({error}). Export it again.") from error


def _swap(name: str, table: tuple[tuple[str, str], ...], back: bool = False) -> str:
    pairs = (pair[::-1] if back else pair for pair in table)
    return next((new + name.removeprefix(old) for old, new in pairs if name.startswith(old)), name)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # NumPy 2's own pickles name a module that NumPy 1 lacks, and detectron2 often runs on NumPy 1.
        if isinstance(value, np.ndarray):
            return np.ndarray, (value.shape, "<f4", bytearray(value.astype("<f4").tobytes()))
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("builtins", "bytearray"):
            return bytearray
        if (module, name) == ("numpy", "ndarray"):
            return lambda shape, _, data: np.frombuffer(data, "<f4").reshape(shape)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")
