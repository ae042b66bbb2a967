"""A folder that timm loads by itself."""

import copy
from collections.abc import Sequence
from pathlib import Path

import timm
from torch import Tensor

from dclfw.encoders.base import Encoder
from dclfw.errors import UserError
from dclfw.export.base import Format
from dclfw.weights.backbone import Backbone
from dclfw.weights.load import Loaded
from dclfw.weights.stored import fill

# What timm knows of its own weights for the architecture, which is not true of ours.
_OF_OTHER_WEIGHTS = ("tag", "license", "origin_url", "paper_name", "paper_ids", "test_input_size", "test_crop_pct")


class Timm(Format):
    def __init__(self, loaded: Loaded, out: Path) -> None:
        super().__init__(loaded, out)
        self.model = self.encoder.model
        if type(self.encoder) is not Encoder:
            complaint = f"timm cannot rebuild this {type(self.encoder).__name__}, which differs from its models"
            remedy = "Use --format onnx, or dclfw.load_backbone in Python."
            if not timm.is_model(self.architecture):
                raise UserError(f"{complaint}. {remedy}")
            self.model = Encoder(self.architecture, options=self.encoder.options).model
            fill(self.model, self.weights(), complaint, remedy)

    def write(self, directory: Path, images: Tensor) -> None:
        model = copy.deepcopy(self.model)
        for tensor in model.parameters():
            tensor.data = tensor.data.contiguous()  # safetensors refuses channels-last
        settings = {key: value for key, value in model.pretrained_cfg.items() if key not in _OF_OTHER_WEIGHTS}
        model.pretrained_cfg = settings | {
            "mean": self.mean,
            "std": self.std,
            "input_size": (len(self.mean), *self.size),
        }
        try:
            timm.models.save_for_hf(model, str(directory), model_args=self.encoder.options, safe_serialization=True)
        except ValueError as error:
            raise UserError(f"timm cannot describe this encoder: {error} Use --format onnx.") from error

    def reload(self, directory: Path, images: Tensor) -> Sequence[Tensor]:
        # No options, mean or std are passed on: the folder must hold them.
        encoder = Encoder(f"local-dir:{directory}", pretrained=True, stride=self.encoder.strides[-1])
        return Backbone(encoder).eval().maps(images)

    def usage(self) -> str:
        return f"timm.create_model({f'local-dir:{self.out}'!r}, pretrained=True)"
