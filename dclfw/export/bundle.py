"""Making an export: write it aside, prove it, and only then put it in place."""

import filecmp
import json
import math
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import torch
from safetensors import SafetensorError
from torch import Tensor

from dclfw import __version__
from dclfw.base.errors import UserError, check_choice
from dclfw.export.base import Format
from dclfw.export.masks_to_onnx import MasksOnnx
from dclfw.export.to_detectron2 import Detectron2
from dclfw.export.to_onnx import Onnx
from dclfw.export.to_timm import Timm
from dclfw.export.to_torchvision import Torchvision
from dclfw.export.to_transformers import Transformers
from dclfw.storage.format import FORMAT
from dclfw.weights.exports import record_path
from dclfw.weights.load import Loaded, fingerprint_of

_FORMATS: dict[str, type[Format]] = {
    "timm": Timm,
    "transformers": Transformers,
    "torchvision": Torchvision,
    "detectron2": Detectron2,
    "onnx": Onnx,
}
_CHANNEL_ORDERS = {1: "gray", 3: "RGB"}
_TOLERANCE = 1e-4  # of a map's largest value; float32 in another order of operations differs by about 1e-6


def export(loaded: Loaded, kind: str, out: Path) -> dict[str, Any]:
    """Export into ``out``, where no file is overwritten. Return the record, with the files and how to load them."""
    check_choice("--format", kind, _FORMATS)
    if not all(tensor.isfinite().all() for tensor in loaded.encoder.state_dict().values()):
        raise UserError("The weights hold NaN or infinity: training diverged. Export an earlier checkpoint.")
    writes_masks = kind == "onnx" and loaded.stored.masks is not None
    target = (MasksOnnx if writes_masks else _FORMATS[kind])(loaded, out)
    new_folders = [folder for folder in (out, *out.parents) if not os.path.lexists(folder)]
    try:
        out.mkdir(parents=True, exist_ok=True)
        # Within ``out``, so that the files can be renamed into place.
        with tempfile.TemporaryDirectory(prefix=".export", dir=out) as name:
            staging = Path(name)
            difference = _write_and_check(target, kind, staging)
            record = _record(target, kind)
            record_path(staging, kind).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
            files = _move(staging, out, last=record_path(staging, kind))
    except OSError as error:
        raise UserError(f"Cannot write into {out}: {error.strerror or error}. Give another --out.") from error
    except SafetensorError as error:  # which stands for the system's errors too
        raise UserError(f"Cannot write into {out}: {error}. Give another --out.") from error
    finally:
        for folder in new_folders:
            with suppress(OSError):  # which it raises unless the folder is there and empty
                folder.rmdir()
    usage = target.usage()
    preparation = None if target.standardizes or target.own_numbers is None else target.own_numbers.code()
    if writes_masks:
        record |= {key: json.loads(text) for key, text in cast(MasksOnnx, target).metadata().items()}
    return record | {"files": files, "difference": difference, "usage": usage, "preparation": preparation}


def _write_and_check(target: Format, kind: str, directory: Path) -> float:
    """Write the model's files, and return how far what they compute is from the encoder's features."""
    try:
        target.write(directory)
        return _check(target, kind, directory)
    except UserError:
        if not target.settle_for_one_size():
            raise
    return _write_and_check(target, kind, directory)


@torch.no_grad()
def _check(target: Format, kind: str, directory: Path) -> float:
    """Return the largest difference between the written model's features and the encoder's, unless it is too large."""
    largest = 0.0
    for images in target.images_to_check():
        difference = _difference(target.reload(directory, images), target.expected(images))
        if math.isnan(difference) or difference > _TOLERANCE:
            raise UserError(
                f"The {kind} export does not compute what this encoder does (relative difference {difference:.2g}), "
                f"so nothing was written. Its options, {target.encoder.options}, may have no counterpart there. Use "
                "another --format."
            )
        largest = max(largest, difference)
    return largest


def _difference(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """Return the largest difference in any output, relative to that output's largest value."""
    if [maps.shape for maps in actual] != [maps.shape for maps in expected]:
        return math.inf
    errors = [(a - b).abs().max() / b.abs().max().clamp(min=1e-12) for a, b in zip(actual, expected, strict=True)]
    return float(torch.stack(errors).max())


def _record(target: Format, kind: str) -> dict[str, Any]:
    """Return the export's record, which says where its weights are from and what input they take."""
    encoder = target.encoder
    stored = target.loaded.stored
    untrained = [] if target.loaded.trained else [name for name, _ in encoder.model.named_children()]
    takes_own_numbers = target.standardizes and target.own_numbers is not None
    return {
        "format_version": FORMAT,
        "format": kind,
        "dclfw": __version__,
        "source": stored.origin,
        "network": stored.network,
        "fingerprint": fingerprint_of(encoder, with_buffers=False),
        "architecture": target.architecture,
        "options": encoder.options,
        "stride": encoder.strides[-1],
        "untrained": untrained,
        "left_out": target.left_out,
        "passes_through": target.passes_through,
        "input": {
            "channel_order": _CHANNEL_ORDERS.get(encoder.in_channels, "as in training"),
            "values": None if encoder.values is None else encoder.values.record(),
            "own_numbers": None if target.own_numbers is None else target.own_numbers._asdict(),
            "range": None if takes_own_numbers else [0, 1],
            "mean": target.mean,
            "std": target.std,
            "standardized_by": "the model" if target.standardizes else "the caller",
            "size": None if target.any_size else list(target.size),
        },
    }


def _move(staging: Path, out: Path, last: Path) -> list[str]:
    """Move the files, unless one would take the place of a different one. ``last`` is what makes them an export."""
    files = sorted(staging.iterdir(), key=lambda path: (path == last, path))
    for path in files:
        there = out / path.name
        is_taken = there.exists() or there.is_symlink()
        is_same = there.is_file() and filecmp.cmp(path, there, shallow=False)
        if is_taken and not is_same:
            raise UserError(f"{there} exists, and an export never overwrites a file. Remove it, or give another --out.")
    moved = []
    try:
        for path in files:
            if not (out / path.name).exists():
                path.chmod(last.stat().st_mode)  # safetensors makes its file private
                moved.append(path.rename(out / path.name))
    except OSError:  # a full disk may have no room for a name
        for path in moved:
            path.unlink()
        raise
    return [str(out / path.name) for path in files]
