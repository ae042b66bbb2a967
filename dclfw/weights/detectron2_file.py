"""detectron2's weight file: its names for a ResNet's tensors, and a pickle that can be read without running it."""

import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.weights.stored import State

# Each pair is torchvision's prefix and detectron2's. Where two prefixes could match, the first is meant.
Prefixes = Sequence[tuple[str, str]]
_STEM: Prefixes = (("bn1.", "stem.conv1.norm."), ("conv1.", "stem.conv1."))
_BLOCK: Prefixes = (
    ("bn1.", "conv1.norm."),
    ("bn2.", "conv2.norm."),
    ("bn3.", "conv3.norm."),
    ("downsample.1.", "shortcut.norm."),
    ("downsample.0.", "shortcut."),
)


def to_detectron2(resnet: State) -> dict[str, Tensor]:
    """Return a ResNet's tensors, which have torchvision's names, under detectron2's."""
    renamed = {}
    for key, value in resnet.items():
        if block := re.fullmatch(r"layer(\d)\.(\d+)\.(.*)", key):
            stage, number, name = block.groups()
            renamed[f"res{int(stage) + 1}.{number}.{_detectron2_name(name, _BLOCK)}"] = value
        else:
            renamed[_detectron2_name(key, _STEM)] = value
    return renamed


def from_detectron2(tensors: State) -> dict[str, Tensor]:
    """Return the ResNet among ``tensors``, under torchvision's names."""
    renamed = {}
    for key, value in tensors.items():
        if block := re.fullmatch(r"res(\d)\.(\d+)\.(.*)", key):
            stage, number, name = block.groups()
            renamed[f"layer{int(stage) - 1}.{number}.{_torchvision_name(name, _BLOCK)}"] = value
        elif key.startswith("stem."):
            renamed[_torchvision_name(key, _STEM)] = value
    return renamed


def write_pickle(path: Path, tensors: State) -> None:
    """Write tensors as the pickle of NumPy arrays that detectron2 loads."""
    arrays = {key: value.numpy() for key, value in tensors.items() if not key.endswith("num_batches_tracked")}
    with path.open("wb") as file:
        _Pickler(file, protocol=4).dump({"model": arrays, "__author__": "dclfw", "matching_heuristics": True})


def read_pickle(path: Path) -> dict[str, Tensor]:
    """Return the tensors in a file from :func:`write_pickle`."""
    try:
        with path.open("rb") as file:
            return {key: torch.from_numpy(array) for key, array in _Unpickler(file).load()["model"].items()}
    except Exception as error:
        raise UserError(f"Cannot read {path}: it is damaged or was changed ({error}). Export it again.") from error


def _detectron2_name(name: str, prefixes: Prefixes) -> str:
    for old, new in prefixes:
        if name.startswith(old):
            return new + name.removeprefix(old)
    return name


def _torchvision_name(name: str, prefixes: Prefixes) -> str:
    return _detectron2_name(name, [(new, old) for old, new in prefixes])


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # NumPy 2's own pickles name a module that NumPy 1 lacks, and detectron2 often runs on NumPy 1.
        if isinstance(value, np.ndarray):
            return np.ndarray, (value.shape, "<f4", bytearray(value.astype("<f4").tobytes()))
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    """Builds only what ``_Pickler`` writes, and so runs no code that a file names."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("builtins", "bytearray"):
            return bytearray
        if (module, name) == ("numpy", "ndarray"):
            return lambda shape, _, data: np.frombuffer(data, "<f4").reshape(shape)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")
