"""A head's file, which holds only tensors and plain values."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch

from dclfw.base.errors import UserError
from dclfw.base.files import replacing
from dclfw.data.files.decode import Reading
from dclfw.features.tiles import Tiling
from dclfw.prediction.head import MaskHead
from dclfw.storage import migrate
from dclfw.storage.format import FORMAT


class SavedHead(NamedTuple):
    """A head, with all that is needed to use it without the labelled images."""

    head: MaskHead
    reading: Reading
    """How the labelled images were read. New images are read in the same way."""
    record: dict[str, Any]
    """The fingerprints of the model and the labels, the classes' names and colors, and the estimated scores."""

    def save(self, path: Path) -> None:
        reading = self.reading.record()
        text = json.dumps({"format": FORMAT, "tilings": self.head.tilings, "reading": reading, "record": self.record})
        tensors = {"weights": self.head.weights, "biases": self.head.biases, "classes": self.head.classes}
        tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
        with replacing(path) as file:
            file.write(safetensors.torch.save(tensors, {"dclfw": text}))

    @classmethod
    def load(cls, path: Path) -> "SavedHead":
        try:
            with safetensors.safe_open(path, "pt") as file:
                saved = migrate.head(json.loads(file.metadata()["dclfw"]), path)
                tilings = [Tiling(cell, (rows, cols), stride) for cell, (rows, cols), stride in saved["tilings"]]
                head = MaskHead(
                    tilings, file.get_tensor("weights"), file.get_tensor("biases"), file.get_tensor("classes")
                )
            return cls(head, Reading.of(saved["reading"]), saved["record"])
        except UserError:  # which is a ValueError too, but has the better message
            raise
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} is not a head that `dclfw predict` has saved: {error}.") from error
