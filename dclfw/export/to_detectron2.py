"""detectron2's weight file, and the config lines without which it computes something else."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from torch import Tensor
from torchvision.models.resnet import Bottleneck

from dclfw.export.base import Format
from dclfw.export.detector_parts import DetectorParts
from dclfw.export.resnet import stage_maps, torchvision_resnet
from dclfw.weights.detectron2_file import from_detectron2, read_pickle, to_detectron2, write_pickle
from dclfw.weights.exports import WEIGHTS
from dclfw.weights.load import Loaded

_FILE = WEIGHTS["detectron2"]
_CONFIG = "detectron2.yaml"


class Detectron2(Format):
    """A ResNet, with SoCo's pyramid and box head if the run has them."""

    def __init__(self, loaded: Loaded, out: Path) -> None:
        super().__init__(loaded, out)
        self.resnet: Any = torchvision_resnet(self.architecture, self.weights(), "detectron2")
        self.hand_on_untrained(self.resnet)
        self.parts = DetectorParts(loaded)
        if self.parts.pyramid is not None:
            self.left_out.remove("pyramid")

    def write(self, directory: Path) -> None:
        write_pickle(directory / _FILE, to_detectron2(self.resnet.state_dict()) | self.parts.tensors())
        text = yaml.safe_dump(self._config(), sort_keys=False, default_flow_style=None, allow_unicode=True)
        note = "# Merge this after your detector's config. Without it the weights load but compute something else.\n"
        (directory / _CONFIG).write_text(note + text, encoding="utf-8")

    def reload(self, directory: Path, images: Tensor) -> Sequence[Tensor]:
        # detectron2 needs an environment of its own. With these config lines its ResNet is torchvision's.
        settings = yaml.safe_load((directory / _CONFIG).read_text(encoding="utf-8"))["MODEL"]
        tensors = read_pickle(directory / _FILE)
        model = torchvision_resnet(self.architecture, from_detectron2(tensors), "detectron2")
        numbers = 255 * images if self.own_numbers is None else self.as_numbers(images)
        maps = stage_maps(model, numbers, settings["PIXEL_MEAN"], settings["PIXEL_STD"], len(self.encoder.strides))
        return [*maps, *self.parts.reload(tensors, maps)]

    def expected(self, images: Tensor) -> Sequence[Tensor]:
        maps = tuple(super().expected(images))
        return [*maps, *self.parts.expected(maps)]

    def usage(self) -> str:
        return f"cfg.merge_from_file({str(self.out / _CONFIG)!r}), after your detector's own config"

    def _config(self) -> dict[str, Any]:
        blocks = [*self.resnet.layer1, *self.resnet.layer2, *self.resnet.layer3, *self.resnet.layer4]
        bottleneck = isinstance(blocks[0], Bottleneck)
        convs_per_block = 3 if bottleneck else 2
        if self.own_numbers is None:
            mean = [round(255 * value, 6) for value in self.mean]
            std = [round(255 * value, 6) for value in self.std]
        else:
            mean, std = self.own_numbers.mean, self.own_numbers.std
        model = {
            "WEIGHTS": str((self.out / _FILE).absolute()),
            "PIXEL_MEAN": mean,
            "PIXEL_STD": std,
            "BACKBONE": {"FREEZE_AT": 0},
            "RESNETS": {
                "DEPTH": len(blocks) * convs_per_block + 2,  # with the stem and the classifier
                "RES2_OUT_CHANNELS": 256 if bottleneck else 64,
                "NUM_GROUPS": self.resnet.groups,
                "WIDTH_PER_GROUP": self.resnet.base_width,
                "STRIDE_IN_1X1": False,
                "NORM": "SyncBN",
            },
        }
        return {"INPUT": {"FORMAT": "RGB"}, "MODEL": model | self.parts.config()}
