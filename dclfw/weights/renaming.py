"""Giving another project's backbone tensors the names and shapes that the encoder's network has."""

import math
import re
from typing import Any

from timm.layers import resample_abs_pos_embed
from timm.models import adapt_input_conv
from torch import Size, Tensor

from dclfw.weights.stored import State

# A torchvision ResNet's children, as `nn.Sequential(*resnet.children())` numbers them.
_RESNET_CHILDREN = {"0": "conv1", "1": "bn1", "4": "layer1", "5": "layer2", "6": "layer3", "7": "layer4"}


def from_dinov2(state: State) -> dict[str, Tensor]:
    """Rename the tensors of the DINOv2 repository's ViT to timm's. Any other network's stay as they are.

    timm's ``checkpoint_filter_fn`` cannot do this: it knows no blocks in chunks, and it needs the finished network,
    whose architecture is told from these names.
    """
    if "cls_token" not in state or "pos_embed" not in state:
        return dict(state)
    renamed = {}
    for key, value in state.items():
        key = re.sub(r"^blocks\.\d+\.(\d+)\.", r"blocks.\1.", key)  # blocks in chunks keep their own numbers
        renamed[key.replace(".mlp.w12.", ".mlp.fc1.").replace(".mlp.w3.", ".mlp.fc2.")] = value
    if "register_tokens" in renamed:  # timm then has no position for the class token
        positions = renamed["pos_embed"]
        renamed["reg_token"] = renamed.pop("register_tokens")
        renamed["cls_token"] = renamed["cls_token"] + positions[:, :1]
        renamed["pos_embed"] = positions[:, 1:]
    return renamed


def with_resnet_names(state: State) -> State:
    """Name the numbered children of a ResNet that was wrapped in ``nn.Sequential``."""
    is_resnet = {"0.weight", "1.running_mean", "4.0.conv1.weight"} <= state.keys()
    return _renamed(state, _RESNET_CHILDREN) if is_resnet else state


def fitted_to(network: Any, state: State) -> State:
    """Return ``state`` with numbered children named after those of ``network``, and positions resized to its grid."""
    wanted = network.state_dict()
    children = _children(state)
    wanted_children = _children(wanted)
    if all(map(str.isdecimal, children)) and not any(map(str.isdecimal, wanted_children)):
        state = _renamed(state, dict(zip(sorted(children, key=int), wanted_children, strict=False)))
    embedding = getattr(network, "patch_embed", None)  # timm's transformers have no common base class
    grid = getattr(embedding, "grid_size", None)
    if grid is None or "pos_embed" not in state or "pos_embed" not in wanted:
        return state
    return {**state, "pos_embed": _resized_positions(state["pos_embed"], wanted["pos_embed"].shape, grid)}


def _children(state: State) -> list[str]:
    """Return the names of the top-level modules and tensors, in order."""
    return list(dict.fromkeys(key.partition(".")[0] for key in state))


def _resized_positions(positions: Tensor, wanted: Size, grid: tuple[int, int]) -> Tensor:
    """Return the position embeddings (1, tokens, D) of a square grid for ``grid``. Any others stay as they are."""
    differs_only_in_tokens = positions.shape != wanted and positions.shape[::2] == wanted[::2]
    if not differs_only_in_tokens:
        return positions
    prefix_tokens = wanted[1] - grid[0] * grid[1]
    patches = positions.shape[1] - prefix_tokens
    if patches < 0 or math.isqrt(patches) ** 2 != patches:
        return positions
    return resample_abs_pos_embed(positions, list(grid), num_prefix_tokens=prefix_tokens)


def with_channels_of(network: Any, state: State, channels: int) -> State:
    """Return ``state`` with its first convolution, if that is for RGB, adapted to the images of ``network``."""
    if channels == 3:
        return state
    adapted = dict(state)
    for key, wanted in network.state_dict().items():
        takes_the_images = wanted.dim() == 4 and wanted.shape[1] == channels
        if takes_the_images and key in state and state[key].shape[1:2] == (3,):
            adapted[key] = adapt_input_conv(channels, state[key])
    return adapted


def trained_size(state: State) -> int | None:
    """Return the side of the images that a ViT's position embeddings are for."""
    embedding = state.get("patch_embed.proj.weight")
    positions = state.get("pos_embed")
    if embedding is None or positions is None or embedding.dim() != 4 or positions.dim() != 3:
        return None
    return math.isqrt(positions.shape[1]) * embedding.shape[2]


def _renamed(state: State, names: dict[str, str]) -> dict[str, Tensor]:
    """Rename the children in ``names``. A single layer after them is the classifier, and is left out."""
    last = max(map(int, names))
    renamed = {}
    for key, value in state.items():
        child, dot, rest = key.partition(".")
        is_classifier = child.isdecimal() and int(child) > last and rest in ("weight", "bias")
        if not is_classifier:
            renamed[names.get(child, child) + dot + rest] = value
    return renamed
