"""Making the hidden states of a Hugging Face model the outputs of its stages, at any size of the images."""

import inspect
from functools import partial
from typing import Any

from torch import nn

# What the library's own backbone classes ask of a model's stack of stages. Without them, a stage's map would come after
# the next one's downsampling, and a small image would shrink Swin's windows for good.
_AS_A_BACKBONE = {"output_hidden_states_before_downsampling": True, "always_partition": True}


def give_whole_stages(network: nn.Module) -> None:
    """Have a network's hidden states be the outputs of its stages, as those of ``AutoBackbone`` are."""
    stages: Any = dict(network.named_children()).get("encoder")
    accepted = () if stages is None else inspect.signature(stages.forward).parameters
    options = {key: value for key, value in _AS_A_BACKBONE.items() if key in accepted}
    if not options:
        return
    stages.register_forward_pre_hook(partial(_with_options, options), with_kwargs=True)
    stages.gives_whole_stages = True  # which becomes part of the names of its cached maps
    for layer in stages.modules():
        if type(layer).__name__ == "FocalNetStage":
            layer.register_forward_hook(_with_grid_before)
        elif hasattr(layer, "set_shift_and_window_size"):
            layer.register_forward_pre_hook(_shift_only_among_windows)
            layer.register_forward_hook(partial(_restore_shift, layer.shift_size), always_call=True)


def _with_options(options: dict[str, bool], stages: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
    return args, {**kwargs, **options}


def _with_grid_before(stage: nn.Module, args: Any, output: Any) -> Any:
    """Add the grid before the downsampling to a FocalNet stage's output. Its caller expects it, but it is missing."""
    after, before, grids = output
    return after, before, (*args[1], *grids[-2:])


def _shift_only_among_windows(block: Any, args: Any) -> None:
    """Do not shift a Swin block's windows on a map that is only one window high or wide. It was trained so."""
    _, grid = args[:2]
    if min(grid) <= block.window_size:
        block.shift_size = 0


def _restore_shift(shift: int, block: Any, args: Any, output: Any) -> None:
    block.shift_size = shift
