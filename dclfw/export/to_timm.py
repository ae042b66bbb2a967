"""A folder that timm loads by itself."""

import copy
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.encoders.base import Encoder
from dclfw.encoders.pass_through import largest_parts
from dclfw.encoders.transformers import TransformersEncoder
from dclfw.export.base import Format
from dclfw.weights.backbone import Backbone
from dclfw.weights.load import Loaded
from dclfw.weights.stored import State, fill

# What timm knows of its own weights for the architecture, which is not true of ours.
_OF_OTHER_WEIGHTS = (
    *("tag", "license", "description", "origin_url", "paper_name", "paper_ids"),
    *("test_input_size", "test_crop_pct"),
)
# By default timm's transform cuts out the middle, and the map would not lie over the image.
_WHOLE_IMAGE = {"crop_pct": 1.0, "crop_mode": "squash"}


class Timm(Format):
    """timm's ``config.json`` and ``model.safetensors``."""

    def __init__(self, loaded: Loaded, out: Path) -> None:
        super().__init__(loaded, out)
        self.model = copy.deepcopy(self.encoder.model) if type(self.encoder) is Encoder else self._plain_model()
        self.model_args = dict(self.encoder.options)
        if isinstance(self.model, timm.models.ResNet):
            self._leave_out_stages()
        self.hand_on_untrained(self.model)

    def _leave_out_stages(self) -> None:
        """Replace a ResNet by one whose untrained stages have no blocks, which no other family of timm allows."""
        names = [level["module"] for level in self.model.feature_info[1:]]  # the first level is the stem
        unwanted = [name for name in names if name in largest_parts(self.model, self.untrained)]
        kept = len(names) - len(unwanted)
        if not unwanted or kept == 0:
            return
        stages = [self.model.get_submodule(name) for name in names]
        # timm takes the width of the features from the last stage, even if that is empty.
        widths = [*self.encoder.channels[1:], *[self.encoder.channels[-1]] * len(unwanted)]
        arguments = self.model_args | {
            "layers": [*map(len, stages[:kept]), *[0] * len(unwanted)],
            "channels": [width // stage[0].expansion for width, stage in zip(widths, stages, strict=True)],
        }
        try:
            shorter = Encoder(self.architecture, options=arguments).model
        except UserError:  # timm cannot build a ResNet of one block
            return
        shorter.load_state_dict({key: self.model.state_dict()[key] for key in shorter.state_dict()})
        self.model = shorter
        self.model_args = arguments
        self.left_out += unwanted

    def _plain_model(self) -> Any:
        """Return timm's own network with the weights of an ``Encoder`` subclass, if they fit it."""
        complaint = f"timm cannot rebuild this {type(self.encoder).__name__}, which differs from its models"
        if isinstance(self.encoder, TransformersEncoder):
            raise UserError(f"{complaint}. Use --format transformers, or dclfw.load_backbone in Python.")
        remedy = "Use --format onnx, or dclfw.load_backbone in Python."
        if not timm.is_model(self.architecture):
            raise UserError(f"{complaint}. {remedy}")
        model = Encoder(self.architecture, options=self.encoder.options).model
        fill(model, self.weights(), complaint, remedy)
        return model

    def write(self, directory: Path) -> None:
        model = self.model
        for tensor in model.parameters():
            tensor.data = tensor.data.contiguous()  # safetensors refuses channels-last
        settings = {key: value for key, value in model.pretrained_cfg.items() if key not in _OF_OTHER_WEIGHTS}
        settings |= _WHOLE_IMAGE | self.preprocessing()
        model.pretrained_cfg = settings | {"input_size": (len(self.mean), *self.size)}
        try:
            timm.models.save_for_hf(model, str(directory), model_args=self.model_args, safe_serialization=True)
        except ValueError as error:
            raise UserError(f"timm cannot describe this encoder: {error} Use --format onnx.") from error
        # transformers passes num_classes to timm itself, and fails if it is among these. The config's root has it too.
        config = json.loads((directory / "config.json").read_text(encoding="utf-8"))
        config.get("model_args", {}).pop("num_classes", None)
        (directory / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")

    def reload(self, directory: Path, images: Tensor) -> Sequence[Tensor]:
        return self.maps_of(None, directory, images)

    def maps_of(self, state: State | None, directory: Path, images: Tensor) -> Sequence[Tensor]:
        """Compute with the architecture in ``directory``, and with ``state`` or else the weights there."""
        # No options, mean or std are passed on: the folder must hold them.
        encoder = Encoder(f"local-dir:{directory}", pretrained=state is None, stride=self.encoder.strides[-1])
        if state is not None:
            fill(encoder.model, state, "transformers has built another network from this export")
        return Backbone(encoder).eval().maps(images)

    def usage(self) -> str:
        return f"timm.create_model({f'local-dir:{self.out}'!r}, pretrained=True)"
