"""Where other projects keep the backbone in their checkpoints."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.weights.renaming import from_dinov2
from dclfw.weights.stored import Network, State, Stored, prefixed, under


class _Layout(NamedTuple):
    name: str
    student: str
    teacher: str | None = None


# Prefixes are without DistributedDataParallel's "module.". The first layout that matches is taken.
_LAYOUTS = (
    _Layout("DINO or iBOT", "student.backbone.", "teacher.backbone."),
    _Layout("PixPro or SoCo", "encoder.", "encoder_k."),
    _Layout("DenseCL", "encoder_q.0.", "encoder_k.0."),
    _Layout("MoCo", "encoder_q.", "encoder_k."),
    _Layout("backbone.*", "backbone."),
)
_NOT_BACKBONE = ("fc.", "head.fc.", "head.weight", "head.bias", "classifier.", "masked_embed", "mask_token")


def read_foreign(content: dict[str, Any], path: Path, teacher: bool) -> Stored:
    """The backbone in a file that dclfw did not write. All of these projects standardize RGB as for ImageNet."""
    tensors = _tensors(content)
    if not tensors:
        raise UserError(f"{path} has no weights at its top or under 'model', 'state_dict', 'student' or 'teacher'.")
    layout = _find_layout(tensors)
    teacher = teacher or not under(layout.student, tensors)  # DINOv2 saves its teacher alone for evaluation
    prefix = layout.teacher if teacher else layout.student
    if prefix is None or not under(prefix, tensors):
        raise UserError(f"{path} has no separate teacher. Leave out --teacher.")
    backbone = {key: value for key, value in under(prefix, tensors).items() if not key.startswith(_NOT_BACKBONE)}
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD))
    state = {"mean": mean, "std": std, **prefixed("model.", from_dinov2(backbone))}
    if layout.teacher is None:
        return Stored(state, f"{path} (a plain backbone; ImageNet's mean and std assumed)")

    network: Network = "teacher" if teacher else "student"
    heads = prefixed("projector.", under("projector_k." if teacher else "projector.", tensors))
    heads |= {key: value for key, value in tensors.items() if key.startswith("value_transform.")}
    if isinstance(gamma := getattr(content.get("opt"), "pixpro_p", None), int | float):
        heads["gamma"] = torch.tensor(gamma)
    origin = f"the {network} of {path} ({layout.name} layout; ImageNet's mean and std assumed)"
    return Stored(state, origin, network, heads=heads)


def _tensors(content: dict[str, Any]) -> dict[str, Tensor]:
    """The file's weights in one flat dict."""
    networks = {f"{name}.": content[name] for name in ("student", "teacher") if isinstance(content.get(name), dict)}
    whole = next((content[key] for key in ("state_dict", "model") if isinstance(content.get(key), dict)), content)
    return {
        prefix + str(key).removeprefix("module."): value
        for prefix, state in (networks or {"": whole}).items()
        for key, value in state.items()
        if isinstance(value, Tensor)
    }


def _find_layout(tensors: State) -> _Layout:
    # By the student if there is one, because several layouts give the teacher the same name.
    matches = [layout for layout in _LAYOUTS if under(layout.student, tensors)]
    matches += [layout for layout in _LAYOUTS if layout.teacher and under(layout.teacher, tensors)]
    return matches[0] if matches else _Layout("plain", "")
