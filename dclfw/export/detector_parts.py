"""SoCo's pyramid and box head, under detectron2's names."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from dclfw.core.types import MAIN_TERM
from dclfw.samplers.regions import RegionSampler
from dclfw.weights.load import Loaded
from dclfw.weights.spec import build_part
from dclfw.weights.stored import State, fill, prefixed, under

_LEVELS = (2, 3, 4, 5)
_NORM = "SyncBN"


class DetectorParts:
    """What a run has of an FPN detector besides its ResNet. Only a pyramid over P2 to P5 fits such a detector."""

    def __init__(self, loaded: Loaded) -> None:
        encoder, stored = loaded.encoder, loaded.stored
        fits = encoder.pyramid and encoder.strides[-encoder.pyramid.levels :] == tuple(2**p for p in _LEVELS)
        self.pyramid = encoder.pyramid if fits else None
        self.head: RegionSampler | None = None
        state = under(f"terms.{MAIN_TERM}.sampler.", stored.heads)
        if self.pyramid and stored.model and "convs.0.0.weight" in state:
            self.head = build_part(stored.model["init_args"].get("sampler"), RegionSampler, "the box head").eval()
            fill(self.head, state, f"Cannot load the box head of {stored.origin}", "Use another checkpoint.")

    def tensors(self) -> dict[str, Tensor]:
        blocks: dict[str, Any] = {}
        if self.pyramid:
            blocks |= {f"fpn_lateral{p}": block for p, block in zip(_LEVELS, self.pyramid.lateral, strict=True)}
            blocks |= {f"fpn_output{p}": block for p, block in zip(_LEVELS, self.pyramid.output, strict=True)}
        if self.head:
            blocks |= {f"box_head.conv{k}": block for k, block in enumerate(self.head.convs, 1)}
        tensors = prefixed("box_head.fc1.", self.head.fc.state_dict()) if self.head else {}
        for name, (conv, norm, *_) in blocks.items():
            tensors |= prefixed(f"{name}.", conv.state_dict()) | prefixed(f"{name}.norm.", norm.state_dict())
        return tensors

    def config(self) -> dict[str, Any]:
        """Lines for detectron2's ``MODEL``."""
        lines: dict[str, Any] = {"FPN": {"OUT_CHANNELS": self.pyramid.dim, "NORM": _NORM}} if self.pyramid else {}
        if self.head:
            convs = {"NUM_CONV": len(self.head.convs), "CONV_DIM": self.head.dim, "NORM": _NORM}
            lines["ROI_BOX_HEAD"] = convs | {"NUM_FC": 1, "FC_DIM": self.head.fc.out_features}
        return lines

    def expected(self, maps: tuple[Tensor, ...]) -> list[Tensor]:
        """The pyramid's levels, and the box head's output on a corner of the finest."""
        outputs = list(self.pyramid(maps)) if self.pyramid else []
        if self.head:
            outputs.append(self.head.fc(self.head.convs(_corner(outputs[0])).flatten(1)).relu())
        return outputs

    def reload(self, tensors: State, maps: list[Tensor]) -> list[Tensor]:
        """The same, computed from the file's tensors by the names that detectron2 looks for."""

        def conv(name: str, x: Tensor) -> Tensor:
            norm = [tensors[f"{name}.norm.{key}"] for key in ("running_mean", "running_var", "weight", "bias")]
            return F.batch_norm(F.conv2d(x, tensors[f"{name}.weight"], padding="same"), *norm)  # type: ignore[arg-type]

        outputs: list[Tensor] = []
        merged = None
        for p in reversed(_LEVELS) if self.pyramid else ():
            lateral = conv(f"fpn_lateral{p}", maps[p - 1])
            merged = lateral if merged is None else lateral + F.interpolate(merged, scale_factor=2)
            outputs.insert(0, conv(f"fpn_output{p}", merged))
        if self.head:
            x = _corner(outputs[0])
            for k in range(len(self.head.convs)):
                x = conv(f"box_head.conv{k + 1}", x).relu()
            outputs.append(F.linear(x.flatten(1), tensors["box_head.fc1.weight"], tensors["box_head.fc1.bias"]).relu())
        return outputs


def _corner(maps: Tensor) -> Tensor:
    return maps[:, :, :7, :7]
