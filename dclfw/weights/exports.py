"""The record that goes with every export, and reading an export by it."""

import json
from pathlib import Path
from typing import Any

import torch

from dclfw.base.errors import UserError
from dclfw.base.files import read_text
from dclfw.core.pixel_values import Values, values_in
from dclfw.storage import migrate
from dclfw.weights.detectron2_file import from_detectron2, read_pickle
from dclfw.weights.spec import encoder_spec
from dclfw.weights.stored import Stored, prefixed
from dclfw.weights.torch_file import read_torch_file

WEIGHTS = {
    "timm": "model.safetensors",
    "transformers": "model.safetensors",
    "torchvision": "torchvision.pth",
    "detectron2": "detectron2.pkl",
    "onnx": "model.onnx",
}
"""Each format's weight file. Several formats can share a directory: a timm model's is the same in the first two."""


def record_path(directory: Path, kind: str) -> Path:
    """Return the path of the record of an export in one format."""
    return directory / f"dclfw_{kind}.json"


def find_export(path: Path) -> tuple[Path, str] | None:
    """Return the directory and the format of an export, given its directory or its weight file, or else None."""
    directory = path if path.is_dir() else path.parent
    kinds = [kind for kind in WEIGHTS if record_path(directory, kind).is_file()]
    if not path.is_dir():
        kinds = [kind for kind in kinds if path.name == WEIGHTS[kind]]
    fingerprints = {str(_read_record(directory, kind).get("fingerprint")) for kind in kinds}
    if len(fingerprints) > 1:
        raise UserError(f"{path} holds exports of different weights. Name one, such as {path / WEIGHTS[kinds[0]]}.")
    return (directory, kinds[0]) if kinds else None


def read_export(directory: Path, kind: str) -> Stored:
    """Return the weights of an export, with the architecture and the statistics in its record."""
    record = _read_record(directory, kind)
    path = directory / WEIGHTS[kind]
    if kind == "onnx":
        raise UserError(f"{path} is a graph for ONNX Runtime, which dclfw cannot rebuild. Give the run it came from.")
    if not path.is_file():
        raise UserError(f"The export in {directory} has lost its {path.name}. Export it again.")
    backbone = from_detectron2(read_pickle(path)) if kind == "detectron2" else read_torch_file(path)
    try:
        spec = encoder_spec(record["architecture"], stride=record["stride"], options=record["options"])
        statistics = {key: torch.tensor(record["input"][key]).float().view(-1, 1, 1) for key in ("mean", "std")}
        origin = f"the {kind} export in {directory}, of {record['source']}"
        state = statistics | prefixed("model.", backbone)
        stored = Stored(state, origin, record["network"], spec, values=values_of(directory, kind))
        return stored._replace(began_trained=not record["untrained"], left_out=tuple(record["left_out"]))
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{record_path(directory, kind)} is damaged ({error!r}). Export the model again.") from error


def stride_of(directory: Path, kind: str) -> int | None:
    """Return the stride of the coarsest map that was trained."""
    return _read_record(directory, kind).get("stride")


def values_of(directory: Path, kind: str) -> Values | None:
    """Return how the numbers of an export's images are to be read."""
    return values_in(_read_record(directory, kind).get("input", {}))


def _read_record(directory: Path, kind: str) -> dict[str, Any]:
    path = record_path(directory, kind)
    try:
        record = dict(json.loads(read_text(path)))
    except (TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged ({error}). Export the model again.") from error
    return migrate.export(record, path)
