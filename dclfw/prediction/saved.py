"""A head's file. It holds tensors and plain values, and all that is needed to read images as its own were read."""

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

_TENSORS = ("weights", "biases", "classes")


class SavedHead(NamedTuple):
    head: MaskHead
    reading: Reading
    record: dict[str, Any]
    """The fingerprints of the model and the labels, the classes' names and colors, and the estimated scores."""

    def save(self, path: Path) -> None:
        reading = self.reading.record()
        text = json.dumps({"format": FORMAT, "tilings": self.head.tilings, "reading": reading, "record": self.record})
        tensors = {name: getattr(self.head, name).contiguous() for name in _TENSORS}
        with replacing(path) as file:
            file.write(safetensors.torch.save(tensors, {"dclfw": text}))

    @classmethod
    def load(cls, path: Path) -> "SavedHead":
        try:
            with safetensors.safe_open(path, "pt") as file:
                found, tensors = json.loads(file.metadata()["dclfw"]), [*map(file.get_tensor, _TENSORS)]
            found = migrate.unchanged(found, path)
            tilings = [Tiling(cell, (rows, cols), stride) for cell, (rows, cols), stride in found["tilings"]]
            return cls(MaskHead(tilings, *tensors), Reading.of(found["reading"]), found["record"])
        except UserError:
            raise
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} is not a head that `dclfw predict` has saved: {error}.") from error
