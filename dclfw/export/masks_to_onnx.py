"""An ONNX graph from a file's own numbers to the logits of the classes."""

import json
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor, nn

from dclfw.core.pixel_values import EIGHT_BIT_WHITE, Values
from dclfw.export.own_numbers import OwnNumbers
from dclfw.export.to_onnx import Onnx, traceable_pixels
from dclfw.segmentation.network import LEAST_SIDE, MaskNetwork
from dclfw.segmentation.stored import network_of
from dclfw.weights.load import Loaded


class _FromNumbers(nn.Module):
    def __init__(self, network: MaskNetwork, values: Values) -> None:
        super().__init__()
        self.network = network
        self.values = values
        self.training = False

    def forward(self, images: Tensor) -> Tensor:
        return self.network(traceable_pixels(images, self.values))


class MasksOnnx(Onnx):
    """All of a run of ``segment``, for images of any size. Its metadata name the classes."""

    values: Values

    def __init__(self, loaded: Loaded, out: Path) -> None:
        super().__init__(loaded, out)
        network = network_of(loaded)
        assert network is not None
        self.network = network
        self.values = self.values or Values(white=EIGHT_BIT_WHITE)
        self.own_numbers = OwnNumbers.of(self.values, self.mean, self.std)
        self.any_size = True
        self._example = self._images(2, 4 * LEAST_SIDE + 3, 3 * LEAST_SIDE + 1)

    def images_to_check(self) -> list[Tensor]:
        return [self._images(2, 3 * LEAST_SIDE, 4 * LEAST_SIDE), self._images(1, 2 * LEAST_SIDE + 7, LEAST_SIDE - 5)]

    def settle_for_one_size(self) -> bool:
        return False

    def traced(self) -> nn.Module:
        return _FromNumbers(self.network, self.values)

    def outputs(self) -> list[str]:
        return ["logits"]

    def metadata(self) -> dict[str, str]:
        assert self.loaded.stored.masks is not None
        rows = self.loaded.stored.masks["record"]["classes"]
        names = [row["name"] or str(row["index"]) for row in rows]
        return {"class_names": json.dumps(names), "class_values": json.dumps([row["index"] for row in rows])}

    def expected(self, images: Tensor) -> Sequence[Tensor]:
        return [self.network(self.values.pixels(self._input(images)))]

    def _images(self, count: int, height: int, width: int) -> Tensor:
        """Return random images that have about this size at the network's scale."""
        return self.random_images(count, [max(2, round(side / self.network.plan.scale)) for side in (height, width)])
