"""A folder that ``transformers.AutoModel`` loads."""

import copy
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dclfw.base.errors import UserError, optional
from dclfw.encoders.pass_through import largest_parts
from dclfw.encoders.transformers import TransformersEncoder
from dclfw.export.base import Format
from dclfw.export.to_timm import Timm
from dclfw.weights.backbone import Backbone
from dclfw.weights.load import Loaded

_FOLLOW_FROM_THE_STAGES = ("stage_names", "out_features", "out_indices")


class Transformers(Format):
    """A Hugging Face model is saved as its own class. A timm model gets timm's files, which transformers wraps."""

    def __init__(self, loaded: Loaded, out: Path) -> None:
        super().__init__(loaded, out)
        self.library = optional("transformers", "transformers", "A transformers export")
        self.timm: Timm | None = None
        if isinstance(self.encoder, TransformersEncoder):
            self.model = self._without_untrained_stages(self.encoder) or copy.deepcopy(self.encoder.model)
            self.hand_on_untrained(self.model)
        else:
            self.timm = Timm(loaded, out)
            self.left_out = self.timm.left_out
            self.passes_through = self.timm.passes_through

    def _without_untrained_stages(self, encoder: TransformersEncoder) -> Any:
        """Return the model with only its trained stages, or None if it has no others or its config cannot say so."""
        count = len(encoder.config.get("depths") or ())
        kept = count - (len(encoder.all_strides) - len(encoder.strides))
        if not 0 < kept < count:
            return None
        config = {key: value for key, value in encoder.config.items() if key not in _FOLLOW_FROM_THE_STAGES}
        for key, value in config.items():
            if isinstance(value, list | tuple) and len(value) == count:
                config[key] = value[:kept]
        if "num_stages" in config:
            config["num_stages"] = kept
        try:
            shorter = TransformersEncoder(encoder.name, mean=self.mean, std=self.std, config=config)
        except (UserError, IndexError):
            return None
        # A final norm now has another width, and keeps its neutral start.
        trained = {key: value for key, value in encoder.model.state_dict().items() if key not in self.untrained}
        shorter.model.load_state_dict(trained, strict=False)
        images = self.random_images(1, self.size)
        with torch.no_grad():
            found, expected = Backbone(shorter.eval())(images), Backbone(encoder)(images)
        if found.shape != expected.shape or not torch.allclose(found, expected):  # as when that norm is applied to it
            return None
        gone = set(self.untrained) - shorter.model.state_dict().keys()
        self.left_out += largest_parts(encoder.model, gone)
        return shorter.model

    def write(self, directory: Path) -> None:
        if self.timm is not None:
            self.timm.write(directory)
            return
        self.model.save_pretrained(directory)
        settings = self.preprocessing()
        processor = {
            "image_processor_type": "ViTImageProcessor",
            "do_resize": False,  # dense features are wanted for the whole image, at the size that the caller chooses
            "do_rescale": self.is_divided_by_255,
            "do_normalize": True,
            "image_mean": settings.pop("mean"),
            "image_std": settings.pop("std"),
            **settings,
        }
        (directory / "preprocessor_config.json").write_text(json.dumps(processor, indent=2) + "\n", encoding="utf-8")

    def reload(self, directory: Path, images: Tensor) -> Sequence[Tensor]:
        if self.timm is None:
            encoder = TransformersEncoder(str(directory), pretrained=True, stride=self.encoder.strides[-1])
            return Backbone(encoder).eval().maps(images)
        wrapped = self.library.AutoModel.from_pretrained(directory).timm_model
        return self.timm.maps_of(wrapped.state_dict(), directory, images)

    def usage(self) -> str:
        return f"transformers.AutoModel.from_pretrained({str(self.out)!r})"
