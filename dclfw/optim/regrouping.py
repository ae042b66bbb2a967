"""Loading an optimizer's state that was saved with other parameter groups, as when a branch takes another rate."""

from typing import Any

import torch
from torch import nn

Names = list[list[str]]
"""The names of the parameters in each of an optimizer's groups."""


def names_by_group(optimizer: torch.optim.Optimizer, module: nn.Module) -> Names:
    """Return the names that an optimizer's parameters have in ``module``."""
    names = {parameter: name for name, parameter in module.named_parameters()}
    return [[names.get(parameter, "") for parameter in group["params"]] for group in optimizer.param_groups]


def regroup_on_loading(optimizer: torch.optim.Optimizer, module: nn.Module, saved_names: Names) -> None:
    """Have an optimizer keep its own groups when it loads a state of others, and each parameter get its own state."""
    names = names_by_group(optimizer, module)
    if names == saved_names:
        return

    def regrouped(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
        saved_indices = _indices(saved_names, saved["param_groups"])
        groups = optimizer.state_dict()["param_groups"]
        state = {}
        for name, index in _indices(names, groups).items():
            if saved_indices.get(name) in saved["state"]:
                state[index] = saved["state"][saved_indices[name]]
        return {"state": state, "param_groups": groups}

    optimizer.register_load_state_dict_pre_hook(regrouped)


def _indices(names: Names, groups: list[dict[str, Any]]) -> dict[str, int]:
    """Return the number under which an optimizer's stored state holds each parameter."""
    indices: dict[str, int] = {}
    for group_names, group in zip(names, groups, strict=True):
        indices.update(zip(group_names, group["params"], strict=True))
    return indices
