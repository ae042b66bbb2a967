"""A folder that ``transformers.AutoModel`` loads."""

import json
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from dclfw.base.errors import optional
from dclfw.encoders.transformers import TransformersEncoder
from dclfw.export.base import Format
from dclfw.export.to_timm import Timm
from dclfw.weights.backbone import Backbone
from dclfw.weights.load import Loaded


class Transformers(Format):
    """A Hugging Face model is saved as its own class. A timm model gets timm's files, which transformers wraps."""

    def __init__(self, loaded: Loaded, out: Path) -> None:
        super().__init__(loaded, out)
        self.library = optional("transformers", "transformers", "A transformers export")
        self.timm = None if isinstance(self.encoder, TransformersEncoder) else Timm(loaded, out)

    def write(self, directory: Path, images: Tensor) -> None:
        if self.timm is not None:
            self.timm.write(directory, images)
            return
        self.encoder.model.save_pretrained(directory)
        # No resizing or cropping: dense features are wanted for the whole image, at the size that the caller chooses.
        processor = {"image_processor_type": "ViTImageProcessor", "do_resize": False, "do_rescale": True}
        processor |= {"do_normalize": True, "image_mean": self.mean, "image_std": self.std}
        (directory / "preprocessor_config.json").write_text(json.dumps(processor, indent=2) + "\n", encoding="utf-8")

    def reload(self, directory: Path, images: Tensor) -> Sequence[Tensor]:
        if self.timm is None:
            encoder = TransformersEncoder(str(directory), pretrained=True, stride=self.encoder.strides[-1])
            return Backbone(encoder).eval().maps(images)
        wrapped = self.library.AutoModel.from_pretrained(directory).timm_model
        return self.timm.maps_of(wrapped.state_dict(), directory, images)

    def usage(self) -> str:
        return f"transformers.AutoModel.from_pretrained({str(self.out)!r})"
