"""SoCo's pyramid and box head, under detectron2's names."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from dclfw.core.types import MAIN_TERM
from dclfw.encoders.fpn import FPN
from dclfw.samplers.regions import RegionSampler
from dclfw.weights.load import Loaded
from dclfw.weights.spec import build_part
from dclfw.weights.stored import State, fill, prefixed, under

_LEVELS = (2, 3, 4, 5)
_STRIDES = tuple(2**level for level in _LEVELS)
_NORM = "SyncBN"
_BOX_GRID = 7


class DetectorParts:
    """What a run has of an FPN detector besides its ResNet. Only a pyramid over P2 to P5 fits such a detector."""

    def __init__(self, loaded: Loaded) -> None:
        encoder = loaded.encoder
        stored = loaded.stored
        self.pyramid: FPN | None = None
        self.head: RegionSampler | None = None
        if encoder.pyramid is None or encoder.strides[-encoder.pyramid.levels :] != _STRIDES:
            return
        self.pyramid = encoder.pyramid
        state = under(f"terms.{MAIN_TERM}.sampler.", stored.heads)
        if stored.model and "convs.0.0.weight" in state:
            self.head = build_part(stored.model["init_args"].get("sampler"), RegionSampler, "the box head").eval()
            fill(self.head, state, f"Cannot load the box head of {stored.origin}", "Use another checkpoint.")

    def tensors(self) -> dict[str, Tensor]:
        """Return the weights under detectron2's names."""
        tensors: dict[str, Tensor] = {}
        blocks: dict[str, Any] = {}  # each begins with a convolution and its norm
        if self.pyramid is not None:
            blocks |= {f"fpn_lateral{level}": block for level, block in zip(_LEVELS, self.pyramid.lateral, strict=True)}
            blocks |= {f"fpn_output{level}": block for level, block in zip(_LEVELS, self.pyramid.output, strict=True)}
        if self.head is not None:
            blocks |= {f"box_head.conv{number}": block for number, block in enumerate(self.head.convs, 1)}
            tensors |= prefixed("box_head.fc1.", self.head.fc.state_dict())
        for name, (conv, norm, *_) in blocks.items():
            tensors |= prefixed(f"{name}.", conv.state_dict())
            tensors |= prefixed(f"{name}.norm.", norm.state_dict())
        return tensors

    def config(self) -> dict[str, Any]:
        """Return the entries for the section ``MODEL`` of detectron2's config."""
        entries = {}
        if self.pyramid is not None:
            entries["FPN"] = {"OUT_CHANNELS": self.pyramid.dim, "NORM": _NORM}
        if self.head is not None:
            convs = {"NUM_CONV": len(self.head.convs), "CONV_DIM": self.head.dim, "NORM": _NORM}
            entries["ROI_BOX_HEAD"] = convs | {"NUM_FC": 1, "FC_DIM": self.head.fc.out_features}
        return entries

    def expected(self, maps: tuple[Tensor, ...]) -> list[Tensor]:
        """Return the pyramid's levels over the backbone's maps, and the box head's output on a corner of the finest."""
        if self.pyramid is None:
            return []
        outputs = list(self.pyramid(maps))
        if self.head is not None:
            outputs.append(self.head.fc(self.head.convs(_corner(outputs[0])).flatten(1)).relu())
        return outputs

    def reload(self, tensors: State, maps: list[Tensor]) -> list[Tensor]:
        """Compute what :meth:`expected` does, but from the file's tensors, by the names that detectron2 looks for."""
        if self.pyramid is None:
            return []
        outputs: list[Tensor] = []
        merged = None
        for level in reversed(_LEVELS):
            lateral = _conv_and_norm(tensors, f"fpn_lateral{level}", maps[level - 1])
            merged = lateral if merged is None else lateral + F.interpolate(merged, scale_factor=2)
            outputs.insert(0, _conv_and_norm(tensors, f"fpn_output{level}", merged))
        if self.head is not None:
            x = _corner(outputs[0])
            for number in range(1, len(self.head.convs) + 1):
                x = _conv_and_norm(tensors, f"box_head.conv{number}", x).relu()
            outputs.append(F.linear(x.flatten(1), tensors["box_head.fc1.weight"], tensors["box_head.fc1.bias"]).relu())
        return outputs


def _conv_and_norm(tensors: State, name: str, x: Tensor) -> Tensor:
    norm = under(f"{name}.norm.", tensors)
    x = F.conv2d(x, tensors[f"{name}.weight"], padding="same")
    return F.batch_norm(x, norm["running_mean"], norm["running_var"], norm["weight"], norm["bias"])


def _corner(maps: Tensor) -> Tensor:
    """Return a part of the maps that has the size of a pooled region."""
    return maps[:, :, :_BOX_GRID, :_BOX_GRID]
