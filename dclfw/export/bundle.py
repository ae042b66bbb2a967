"""Making an export: write it aside, prove it, and only then put it in place."""

import filecmp
import json
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dclfw import __version__
from dclfw.base.errors import UserError, check_choice
from dclfw.encoders.transformers import TransformersEncoder
from dclfw.export.base import Format
from dclfw.export.to_detectron2 import Detectron2
from dclfw.export.to_onnx import Onnx
from dclfw.export.to_timm import Timm
from dclfw.export.to_torchvision import Torchvision
from dclfw.export.to_transformers import Transformers
from dclfw.storage.format import FORMAT
from dclfw.weights.exports import record_path
from dclfw.weights.load import Loaded, fingerprint_of

_FORMATS: dict[str, type[Format]] = {
    cls.__name__.lower(): cls for cls in (Timm, Transformers, Torchvision, Detectron2, Onnx)
}
_TOLERANCE = 1e-4  # of a map's largest value; float32 in another order of operations differs by about 1e-6


def export(loaded: Loaded, kind: str, out: Path) -> dict[str, Any]:
    """Export into ``out``, whose files all stay as they are. Gives the record, with the files and how to load them."""
    check_choice("--format", kind, _FORMATS)
    encoder = loaded.encoder
    if not all(tensor.isfinite().all() for tensor in encoder.state_dict().values()):
        raise UserError("The weights hold NaN or infinity: training diverged. Export an earlier checkpoint.")
    target = _FORMATS[kind](loaded, out)
    existed = out.exists()
    try:
        out.mkdir(parents=True, exist_ok=True)
        # Within ``out``, so that the files can be renamed into place.
        with tempfile.TemporaryDirectory(prefix=".export", dir=out) as name:
            staging, (example, images) = Path(name), _images(target)
            target.write(staging, example)
            with torch.no_grad():
                difference = _difference(target.reload(staging, images), target.expected(images))
            if not difference <= _TOLERANCE:
                raise UserError(
                    f"The {kind} export does not compute what this encoder does (relative difference "
                    f"{difference:.2g}), so nothing was written. Its options, {encoder.options}, may have no "
                    "counterpart there. Use another --format."
                )
            record = _record(target, kind)
            record_path(staging, kind).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
            files = _move(staging, out, last=record_path(staging, kind))
    except OSError as error:
        raise UserError(f"Cannot write into {out}: {error.strerror or error}. Give another --out.") from error
    finally:
        if not existed and out.is_dir() and not any(out.iterdir()):
            out.rmdir()
    return record | {"files": files, "difference": difference, "usage": target.usage()}


def _images(target: Format) -> tuple[Tensor, Tensor]:
    """An example input, and one to compare on that differs from it in every dimension that may."""
    generator, channels = torch.Generator().manual_seed(0), target.encoder.in_channels
    first, second = ((128, 96), (96, 160)) if target.any_size else (target.size, target.size)
    return torch.rand(2, channels, *first, generator=generator), torch.rand(3, channels, *second, generator=generator)


def _difference(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest difference in any output, relative to that output's largest value."""
    if [maps.shape for maps in found] != [maps.shape for maps in expected]:
        return math.inf
    errors = [(a - b).abs().max() / b.abs().max().clamp(min=1e-12) for a, b in zip(found, expected, strict=True)]
    return float(torch.stack(errors).max())


def _record(target: Format, kind: str) -> dict[str, Any]:
    encoder, stored = target.encoder, target.loaded.stored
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
        "untrained": list(_untrained(encoder.model))
        if stored.encoder and not isinstance(encoder, TransformersEncoder)
        else [],
        "left_out": target.left_out,
        "input": {
            "channel_order": {1: "gray", 3: "RGB"}.get(encoder.in_channels, "as in training"),
            "values": encoder.values and encoder.values.record(),
            "range": [0, 1],
            "mean": target.mean,
            "std": target.std,
            "standardized_by": "the model" if target.standardizes else "the caller",
            "size": None if target.any_size else list(target.size),
        },
    }


def _untrained(module: nn.Module, prefix: str = "") -> Iterator[str]:
    """The largest submodules that no feature map depends on. The encoder has frozen those."""
    for name, child in module.named_children():
        frozen = [not parameter.requires_grad for parameter in child.parameters()]
        if frozen and all(frozen):
            yield prefix + name
        else:
            yield from _untrained(child, f"{prefix}{name}.")


def _move(staging: Path, out: Path, last: Path) -> list[str]:
    """Move the files, unless one would take the place of a different one. ``last`` is what makes them an export."""
    files = sorted(staging.iterdir(), key=lambda path: (path == last, path))
    for path in files:
        there = out / path.name
        if (there.exists() or there.is_symlink()) and not (there.is_file() and filecmp.cmp(path, there, shallow=False)):
            raise UserError(f"{there} exists, and an export never overwrites a file. Remove it, or give another --out.")
    for path in files:
        if not (out / path.name).exists():
            path.chmod(last.stat().st_mode)  # safetensors makes its file private
            path.rename(out / path.name)
    return [str(out / path.name) for path in files]
