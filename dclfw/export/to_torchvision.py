"""A state dict for torchvision's ResNets."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from dclfw.base.files import replacing
from dclfw.export.base import Format
from dclfw.export.resnet import stage_maps, torchvision_resnet
from dclfw.weights.exports import WEIGHTS
from dclfw.weights.load import Loaded

_FILE = WEIGHTS["torchvision"]


class Torchvision(Format):
    """The weights of a standard ResNet or ResNeXt, without a classifier."""

    def __init__(self, loaded: Loaded, out: Path) -> None:
        super().__init__(loaded, out)
        resnet = torchvision_resnet(self.architecture, self.weights(), "torchvision")
        self.hand_on_untrained(resnet)
        self.state = dict(resnet.state_dict())

    def write(self, directory: Path) -> None:
        with replacing(directory / _FILE, private=True) as file:
            torch.save(self.state, file)

    def reload(self, directory: Path, images: Tensor) -> Sequence[Tensor]:
        model = torchvision_resnet(self.architecture, torch.load(directory / _FILE, weights_only=True), "torchvision")
        return stage_maps(model, images, self.mean, self.std, len(self.encoder.strides))

    def usage(self) -> str:
        return (
            f"model = torchvision.models.{self.architecture}(); model.fc = torch.nn.Identity(); "
            f"model.load_state_dict(torch.load({str(self.out / _FILE)!r}))"
        )
