"""An ONNX graph from images to feature maps."""

import logging
import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from dclfw.base.errors import UserError, optional
from dclfw.core.pixel_values import Values, without_nodata
from dclfw.encoders.base import Encoder
from dclfw.export.base import Format
from dclfw.weights.backbone import Backbone
from dclfw.weights.exports import WEIGHTS
from dclfw.weights.load import Loaded

_FILE = WEIGHTS["onnx"]
_OVERSHOOT = 0.1  # the share of the range by which the check's numbers leave it at either end


class _AllMaps(nn.Module):
    """A backbone whose output is all of its maps, and whose value range can be traced."""

    def __init__(self, encoder: Encoder, values: Values | None) -> None:
        super().__init__()
        self.backbone = Backbone(encoder)
        self.values = values
        self.training = encoder.training

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.backbone.maps(images if self.values is None else _pixels(images, self.values))


def _pixels(numbers: Tensor, values: Values) -> Tensor:
    """Return ``values.pixels(numbers)``, without the shortcut for complete images that a graph cannot hold."""
    numbers = without_nodata(numbers, values.nodata)
    is_missing = numbers.isnan()
    pixels = numbers if values.range is None else values.scaled(numbers).clamp(0, 1)
    sums = pixels.masked_fill(is_missing, 0).sum(dim=(2, 3), keepdim=True)
    counts = (~is_missing).float().sum(dim=(2, 3), keepdim=True)
    pixels = torch.where(is_missing, sums / counts.clamp(min=1), pixels)
    if values.range is not None:
        return pixels
    is_unscaled = pixels.amax(dim=(1, 2, 3), keepdim=True) >= 2
    return torch.where(is_unscaled, pixels / values.white, pixels)


class Onnx(Format):
    """A graph that takes the same numbers as ``load_backbone``, and has one output for each trained stride."""

    standardizes = True

    def __init__(self, loaded: Loaded, out: Path) -> None:
        super().__init__(loaded, out)
        self.runtime = optional("onnxruntime", "onnx", "An ONNX export")
        for needed_by_torch in ("onnx", "onnxscript"):
            optional(needed_by_torch, "onnx", "An ONNX export")
        self.values = None if self.encoder.values == Values() else self.encoder.values  # which changes no number

    def write(self, directory: Path, images: Tensor) -> None:
        # A transformer's graph holds its position embeddings for one size.
        axes = {0: "batch", 2: "height", 3: "width"} if self.any_size else {0: "batch"}
        exporter = logging.getLogger("torch.onnx")
        level = exporter.level
        exporter.setLevel(logging.ERROR)
        try:
            with warnings.catch_warnings(action="ignore"):
                torch.onnx.export(
                    _AllMaps(self.encoder, self.values),
                    (images,),
                    directory / _FILE,
                    input_names=["images"],
                    output_names=[f"stride{stride}" for stride in self.encoder.strides],
                    dynamic_shapes=(axes,),
                    external_data=False,
                    verbose=False,
                )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise UserError(f"PyTorch cannot export {self.architecture} to ONNX: {cause} Use --format timm.") from error
        finally:
            exporter.setLevel(level)

    def reload(self, directory: Path, images: Tensor) -> Sequence[Tensor]:
        options = self.runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        try:
            session = self.runtime.InferenceSession(str(directory / _FILE), options, ["CPUExecutionProvider"])
            return [torch.from_numpy(maps) for maps in session.run(None, {"images": self._input(images).numpy()})]
        except Exception as error:  # its errors share no other base
            raise UserError(f"ONNX Runtime cannot run this {self.architecture}: {error} Use --format timm.") from error

    def expected(self, images: Tensor) -> Sequence[Tensor]:
        return Backbone(self.encoder, self.values).maps(self._input(images))

    def _input(self, images: Tensor) -> Tensor:
        """Return pixels from 0 to 1 as the graph takes them, with some to be clipped and some without data."""
        if self.values is None:
            return images
        numbers = self.as_numbers(images * (1 + 2 * _OVERSHOOT) - _OVERSHOOT)
        numbers[0, :, 0] = math.nan
        if self.values.nodata is not None:
            numbers[0, :, 1] = self.values.nodata
        return numbers

    def usage(self) -> str:
        return f"onnxruntime.InferenceSession({str(self.out / _FILE)!r}).run(None, {{'images': images}})"
