"""An ONNX graph from images to feature maps."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from dclfw.base.errors import UserError, optional
from dclfw.core.pixel_values import Values, without_nodata
from dclfw.encoders.base import Encoder
from dclfw.export.base import Format
from dclfw.export.tracing import onnx_graph
from dclfw.weights.backbone import Backbone
from dclfw.weights.exports import WEIGHTS
from dclfw.weights.load import Loaded

_FILE = WEIGHTS["onnx"]
_REMEDY = "Use another --format."
_OVERSHOOT = 0.1  # the share of the range by which the check's numbers leave it at either end
_ONLY_FATAL = 4  # ONNX Runtime would log the errors that it also raises
_CELL = 32  # the coarsest stride of most networks, some of which take only its multiples


class _AllMaps(nn.Module):
    """A backbone whose output is all of its maps, and whose value range can be traced."""

    def __init__(self, encoder: Encoder, values: Values | None) -> None:
        super().__init__()
        self.backbone = Backbone(encoder)
        self.values = values
        self.training = encoder.training

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.backbone.maps(images if self.values is None else traceable_pixels(images, self.values))


def traceable_pixels(numbers: Tensor, values: Values) -> Tensor:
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
    """A graph that takes the same numbers as ``load_backbone``, and has one output for each trained stride.

    A graph holds only the branches that its example took. So one for any size is checked at sizes of several kinds, and
    if it fails at one, the graph is for the encoder's own size, and ONNX Runtime refuses all others.
    """

    standardizes = True
    holds_head = True

    def __init__(self, loaded: Loaded, out: Path) -> None:
        super().__init__(loaded, out)
        self.runtime = optional("onnxruntime", "onnx", "An ONNX export")
        for needed_by_torch in ("onnx", "onnxscript"):
            optional(needed_by_torch, "onnx", "An ONNX export")
        self.values = None if self.encoder.values == Values() else self.encoder.values  # which changes no number
        cell = _CELL if self.any_size else self.encoder.strides[-1]
        # The example is no whole number of patches if it can be, so that the graph holds the resizing of such images.
        examples = self._taken([(2, 4 * cell + 3, 3 * cell + 1), (2, 4 * cell, 3 * cell)])
        self._example = next(examples, None) if self.any_size or len(self.encoder.strides) == 1 else None
        self._other_shapes = [
            (3, 3 * cell, 5 * cell),
            (1, 7 * cell, 7 * cell),
            (1, 2 * cell + cell // 2, 6 * cell - 1),
            (1, cell, 2 * cell),
        ]
        self.any_size = self._example is not None

    def _taken(self, shapes: Sequence[tuple[int, int, int]]) -> Iterator[Tensor]:
        """Yield random images of each (count, height, width) that the encoder takes."""
        for count, *size in shapes:
            images = self.random_images(count, size)
            try:
                with torch.no_grad():
                    Backbone(self.encoder).maps(images)
            except Exception:  # each network has its own way to refuse a size
                continue
            yield images

    def images_to_check(self) -> list[Tensor]:
        others = list(self._taken(self._other_shapes)) if self.any_size else []
        return others or [self.random_images(3, self.size)]

    def settle_for_one_size(self) -> bool:
        took_any_size = self.any_size
        self.any_size = False
        self._example = None
        return took_any_size

    def traced(self) -> nn.Module:
        """Return the network that becomes the graph."""
        return _AllMaps(self.encoder, self.values)

    def outputs(self) -> list[str]:
        """Return the names of the graph's outputs."""
        return [f"stride{stride}" for stride in self.encoder.strides]

    def metadata(self) -> dict[str, str]:
        """Return the texts that the file holds besides its graph."""
        return {}

    def write(self, directory: Path) -> None:
        example = self.random_images(2, self.size) if self._example is None else self._example
        axes = {0: "batch", 2: "height", 3: "width"} if self.any_size else {0: "batch"}
        try:
            graph = onnx_graph(self.traced(), example, axes, self.outputs())
        except Exception as error:  # tracing runs the network's own code
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise UserError(f"PyTorch cannot export {self.architecture} to ONNX: {cause} {_REMEDY}") from error
        graph.model.metadata_props.update(self.metadata())
        graph.save(directory / _FILE, external_data=False)

    def reload(self, directory: Path, images: Tensor) -> Sequence[Tensor]:
        options = self.runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = _ONLY_FATAL
        try:
            session = self.runtime.InferenceSession(str(directory / _FILE), options, ["CPUExecutionProvider"])
            return [torch.from_numpy(maps) for maps in session.run(None, {"images": self._input(images).numpy()})]
        except Exception as error:  # its errors share no other base
            raise UserError(f"ONNX Runtime cannot run this {self.architecture}: {error} {_REMEDY}") from error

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
