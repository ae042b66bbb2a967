"""Where other projects keep the backbone in their checkpoints."""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.weights.renaming import from_dinov2
from dclfw.weights.stored import Network, State, Stored, prefixed, under


class _Layout(NamedTuple):
    """The prefixes of the student's and the teacher's backbone in one project's files."""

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
    """Return the backbone in a file that dclfw did not write. All of these projects use ImageNet's mean and std."""
    tensors = _tensors(content)
    if not tensors:
        raise UserError(f"{path} has no weights at its top or under 'model', 'state_dict', 'student' or 'teacher'.")
    layout = _find_layout(tensors)
    if not under(layout.student, tensors):  # DINOv2 saves its teacher alone for evaluation
        teacher = True
    prefix = layout.teacher if teacher else layout.student
    if prefix is None or not under(prefix, tensors):
        raise UserError(f"{path} has no separate teacher. Leave out --teacher.")
    backbone = {key: value for key, value in under(prefix, tensors).items() if not key.startswith(_NOT_BACKBONE)}
    mean = torch.tensor(IMAGENET_DEFAULT_MEAN).view(3, 1, 1)
    std = torch.tensor(IMAGENET_DEFAULT_STD).view(3, 1, 1)
    state = {"mean": mean, "std": std, **prefixed("model.", from_dinov2(backbone))}
    if layout.teacher is None:
        return Stored(state, f"{path} (a plain backbone; ImageNet's mean and std assumed)")

    network: Network = "teacher" if teacher else "student"
    origin = f"the {network} of {path} ({layout.name} layout; ImageNet's mean and std assumed)"
    return Stored(state, origin, network, heads=_pixpro_heads(content, tensors, teacher))


def _pixpro_heads(content: dict[str, Any], tensors: State, teacher: bool) -> dict[str, Tensor]:
    """Return whatever the file has of PixPro's projector, its propagation module and that module's exponent."""
    heads = prefixed("projector.", under("projector_k." if teacher else "projector.", tensors))
    heads |= {key: value for key, value in tensors.items() if key.startswith("value_transform.")}
    options = content.get("opt")
    if isinstance(options, argparse.Namespace):
        gamma = vars(options).get("pixpro_p")
        if isinstance(gamma, int | float):
            heads["gamma"] = torch.tensor(gamma)
    return heads


def _tensors(content: dict[str, Any]) -> dict[str, Tensor]:
    """Return the file's weights in one flat dict."""
    tensors = {}
    for prefix, state in _state_dicts(content).items():
        for key, value in state.items():
            if isinstance(value, Tensor):
                tensors[prefix + str(key).removeprefix("module.")] = value
    return tensors


def _state_dicts(content: dict[str, Any]) -> dict[str, dict[Any, Any]]:
    """Return the file's state dicts, by the prefix that their names are to get."""
    networks = {f"{name}.": content[name] for name in ("student", "teacher") if isinstance(content.get(name), dict)}
    if networks:
        return networks
    for key in ("state_dict", "model"):
        if isinstance(content.get(key), dict):
            return {"": content[key]}
    return {"": content}


def _find_layout(tensors: State) -> _Layout:
    # The student comes first, because several layouts give the teacher the same name.
    for layout in _LAYOUTS:
        if under(layout.student, tensors):
            return layout
    for layout in _LAYOUTS:
        if layout.teacher is not None and under(layout.teacher, tensors):
            return layout
    return _Layout("plain", "")
