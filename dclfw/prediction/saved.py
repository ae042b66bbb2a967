"""A head's file, which holds only tensors and plain values."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
import torch.nn.functional as F

from dclfw.base.errors import UserError
from dclfw.base.files import replacing
from dclfw.data.files.reading import Reading
from dclfw.encoders.base import Encoder
from dclfw.features.tiles import Tiling, tiled_map
from dclfw.prediction.gauge import Gauge
from dclfw.prediction.head import AnyHead, MaskHead
from dclfw.storage import migrate
from dclfw.storage.format import FORMAT

_GAUGE_TENSORS = ("weight", "quarters", "grains")
_RESPONSE_SIDE = 64
_RESPONSE_NUMBERS = 128
_RESPONSE_TOLERANCE = 0.02  # a GPU's TF32 changes features by about a tenth of this


class SavedHead(NamedTuple):
    """A head, with all that is needed to use it without the labelled images."""

    head: AnyHead
    reading: Reading
    """How the labelled images were read. New images are read in the same way."""
    record: dict[str, Any]
    """The fingerprints of the model and the labels, the classes' names and colors, and the estimated scores."""
    gauge: Gauge | None
    """What new images are compared with, if the file has it."""

    @property
    def is_of_clusters(self) -> bool:
        """Whether the head was fitted without labels. Its record then has an ``origin`` in place of ``labels``."""
        return "origin" in self.record

    @property
    def is_of_a_run(self) -> bool:
        """Whether the head is a run's own decoder, which has no file. Its record then has ``held_out`` scores."""
        return "held_out" in self.record

    def save(self, path: Path) -> None:
        assert isinstance(self.head, MaskHead)
        saved = {
            "format": FORMAT,
            "tilings": self.head.tilings,
            "follows_edges": self.head.follows_edges,
            "reading": self.reading.record(),
            "record": self.record,
        }
        tensors = {"weights": self.head.weights, "biases": self.head.biases, "classes": self.head.classes}
        if self.gauge is not None:
            numbers = self.gauge._asdict()
            tensors |= {f"gauge.{name}": numbers.pop(name) for name in _GAUGE_TENSORS}
            saved["gauge"] = numbers
        tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
        with replacing(path) as file:
            file.write(safetensors.torch.save(tensors, {"dclfw": json.dumps(saved)}))

    @classmethod
    def load(cls, path: Path) -> "SavedHead":
        try:
            with safetensors.safe_open(path, "pt") as file:
                saved = migrate.head(json.loads(file.metadata()["dclfw"]), path)
                tilings = [Tiling(cell, (rows, cols), stride) for cell, (rows, cols), stride in saved["tilings"]]
                weights, biases, classes = map(file.get_tensor, ("weights", "biases", "classes"))
                head = MaskHead(tilings, weights, biases, classes, saved.get("follows_edges", False))
                gauge = None
                if "gauge" in saved:
                    tensors = {name: file.get_tensor(f"gauge.{name}") for name in _GAUGE_TENSORS}
                    gauge = Gauge(**tensors, **saved["gauge"])
            return cls(head, Reading.of(saved["reading"]), saved["record"], gauge)
        except UserError:  # which is a ValueError too, but has the better message
            raise
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} is not a head that `dclfw predict` has saved: {error}.") from error

    def suits(self, encoder: Encoder) -> bool:
        """Tell whether an encoder computes what the head's own did, which the same weights in other code may not."""
        if "response" not in self.record:
            return True
        then, now = torch.tensor(self.record["response"]), torch.tensor(response_of(encoder))
        return bool((now - then).norm() <= _RESPONSE_TOLERANCE * then.norm())


def response_of(encoder: Encoder) -> list[float]:
    """Return some of an encoder's features of a fixed image. Unlike a digest of code, they outlast an upgrade."""
    coarse = torch.rand(1, encoder.in_channels, 8, 8, generator=torch.Generator().manual_seed(0))
    features = tiled_map(encoder, F.interpolate(coarse, _RESPONSE_SIDE)[0], Tiling(16)).flatten()
    return features[torch.linspace(0, len(features) - 1, _RESPONSE_NUMBERS).long()].tolist()
