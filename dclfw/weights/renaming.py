"""Giving another project's backbone tensors the names and shapes that the encoder's network has."""

import math
import re
from typing import Any

from timm.layers import resample_abs_pos_embed
from timm.models import adapt_input_conv
from torch import Tensor

from dclfw.weights.stored import State

# A torchvision ResNet's children, as `nn.Sequential(*resnet.children())` numbers them.
_RESNET_CHILDREN = {"0": "conv1", "1": "bn1", "4": "layer1", "5": "layer2", "6": "layer3", "7": "layer4"}


def from_dinov2(state: State) -> dict[str, Tensor]:
    """Rename the tensors of the DINOv2 repository's ViT to timm's. Any other network's stay as they are."""
    if "cls_token" not in state or "pos_embed" not in state:
        return dict(state)
    renamed = {}
    for key, value in state.items():
        key = re.sub(r"^blocks\.\d+\.(\d+)\.", r"blocks.\1.", key)  # blocks in chunks keep their own numbers
        renamed[key.replace(".mlp.w12.", ".mlp.fc1.").replace(".mlp.w3.", ".mlp.fc2.")] = value
    if "register_tokens" in renamed:  # timm then has no position for the class token
        positions = renamed["pos_embed"]
        renamed["reg_token"] = renamed.pop("register_tokens")
        renamed["cls_token"], renamed["pos_embed"] = renamed["cls_token"] + positions[:, :1], positions[:, 1:]
    return renamed


def with_resnet_names(state: State) -> State:
    """Name the numbered children of a ResNet that was wrapped in ``nn.Sequential``."""
    is_resnet = {"0.weight", "1.running_mean", "4.0.conv1.weight"} <= state.keys()
    return _renamed(state, _RESNET_CHILDREN) if is_resnet else state


def fitted_to(network: Any, state: State) -> State:
    """Return ``state`` with numbered children named after those of ``network``, and positions resized to its grid."""
    wanted = network.state_dict()
    found, own = (list(dict.fromkeys(key.partition(".")[0] for key in keys)) for keys in (state, wanted))
    if all(map(str.isdecimal, found)) and not any(map(str.isdecimal, own)):
        state = _renamed(state, dict(zip(sorted(found, key=int), own, strict=False)))
    positions, grid = state.get("pos_embed"), getattr(getattr(network, "patch_embed", None), "grid_size", None)
    if positions is None or grid is None or positions.shape[::2] != wanted.get("pos_embed", positions).shape[::2]:
        return state
    if positions.shape == wanted.get("pos_embed", positions).shape:
        return state
    extra = wanted["pos_embed"].shape[1] - grid[0] * grid[1]
    if positions.shape[1] - extra != math.isqrt(max(0, positions.shape[1] - extra)) ** 2:
        return state
    return {**state, "pos_embed": resample_abs_pos_embed(positions, list(grid), num_prefix_tokens=extra)}


def with_channels_of(network: Any, state: State, channels: int) -> State:
    """Return ``state`` with its first convolution, if that is for RGB, adapted to the images of ``network``."""
    wanted = network.state_dict()
    first = [key for key, own in wanted.items() if own.dim() == 4 and own.shape[1] == channels != 3 and key in state]
    return {**state, **{key: adapt_input_conv(channels, state[key]) for key in first if state[key].shape[1:2] == (3,)}}


def trained_size(state: State) -> int | None:
    """Return the side of the images that a ViT's position embeddings are for."""
    embedding, positions = state.get("patch_embed.proj.weight"), state.get("pos_embed")
    if embedding is None or positions is None or embedding.dim() != 4 or positions.dim() != 3:
        return None
    return math.isqrt(positions.shape[1]) * embedding.shape[2]


def _renamed(state: State, names: dict[str, str]) -> dict[str, Tensor]:
    """Rename the children in ``names``. A single layer after them is the classifier, and is left out."""
    parts = [(*key.partition("."), value) for key, value in state.items()]
    last = max(map(int, names))
    return {
        names.get(child, child) + dot + rest: value
        for child, dot, rest, value in parts
        if not (child.isdecimal() and int(child) > last and rest in ("weight", "bias"))
    }
