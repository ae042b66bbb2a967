"""An ONNX graph from images to feature maps."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from dclfw.base.errors import UserError, optional
from dclfw.export.base import Format
from dclfw.weights.backbone import Backbone
from dclfw.weights.exports import WEIGHTS
from dclfw.weights.load import Loaded

_FILE = WEIGHTS["onnx"]


class _AllMaps(nn.Module):
    """A backbone whose output is all of its maps."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.training = backbone.training

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.backbone.maps(images)


class Onnx(Format):
    """A graph that standardizes its input, and has one output for each stride."""

    standardizes = True

    def __init__(self, loaded: Loaded, out: Path) -> None:
        super().__init__(loaded, out)
        self.runtime = optional("onnxruntime", "onnx", "An ONNX export")
        for needed_by_torch in ("onnx", "onnxscript"):
            optional(needed_by_torch, "onnx", "An ONNX export")

    def write(self, directory: Path, images: Tensor) -> None:
        # A transformer's graph holds its position embeddings for one size.
        axes = {0: "batch", 2: "height", 3: "width"} if self.any_size else {0: "batch"}
        exporter = logging.getLogger("torch.onnx")
        level = exporter.level
        exporter.setLevel(logging.ERROR)
        try:
            with warnings.catch_warnings(action="ignore"):
                torch.onnx.export(
                    _AllMaps(Backbone(self.encoder)),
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
            return [torch.from_numpy(maps) for maps in session.run(None, {"images": images.numpy()})]
        except Exception as error:  # its errors share no other base
            raise UserError(f"ONNX Runtime cannot run this {self.architecture}: {error} Use --format timm.") from error

    def usage(self) -> str:
        return f"onnxruntime.InferenceSession({str(self.out / _FILE)!r}).run(None, {{'images': images}})"
