"""LoRA adapters through ``peft``. A checkpoint's state dict has them merged, so every reader sees a plain network."""

from typing import Any

from torch import Tensor, nn

from dclfw.base.errors import UserError, optional
from dclfw.core.blueprint import freeze

_NAME = "dclfw"  # adapters of the user's own have another name, and are left alone


def add_adapters(network: nn.Module, follower: nn.Module | None, rank: int) -> None:
    """Give the trained linear layers and convolutions adapters, freeze all else, and make ``follower`` the same."""
    peft = optional("peft", "lora", "LoRA")
    targets = [name for name, layer in network.named_modules() if _can_adapt(layer)]
    if not targets:
        raise UserError("LoRA needs linear layers or convolutions in the blocks that train, and there are none.")
    for parameter in network.parameters():
        freeze(parameter)  # before peft does, so that it is not taken for the user's choice
    pattern = "|".join(name.replace(".", r"\.") for name in targets)
    models = [network] if follower is None else [network, follower]
    for model in models:
        peft.inject_adapter_in_model(peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=pattern), model, _NAME)
        for attention in model.modules():
            # Or else timm's EVA, BEiT and Swin V2 would read the weight of qkv, and never call it or its adapter.
            if hasattr(attention, "qkv_bias_separate"):
                vars(attention)["qkv_bias_separate"] = True
        for layer in _adapted(model).values():
            layer.described_by = "base_layer"  # so that a blueprint describes the plain network
    if follower is not None:
        follower.requires_grad_(False).load_state_dict(network.state_dict())


def merge_in(checkpoint: dict[str, Any], model: nn.Module) -> None:
    """Put merged weights into the checkpoint's state dict, and keep the unmerged ones beside it for resuming."""
    state = checkpoint["state_dict"]
    for name, layer in _adapted(model).items():
        unmerged = checkpoint.setdefault("unmerged", {})
        for key in list(state):
            if key.startswith(f"{name}."):
                unmerged[key] = state.pop(key)
        state.update({f"{name}.{key}": value for key, value in _merged(layer).items()})


def unmerge_in(checkpoint: dict[str, Any], model: nn.Module) -> None:
    """Undo :func:`merge_in` for a model that has adapters."""
    layers = _adapted(model)
    if layers:
        state = checkpoint["state_dict"]
        plain = {key: value for key, value in state.items() if key.rpartition(".")[0] not in layers}
        checkpoint["state_dict"] = {**plain, **checkpoint.get("unmerged", {})}


def remove_adapters(model: nn.Module) -> None:
    """Merge the adapters into the layers that they wrap, and put those back."""
    for name, layer in _adapted(model).items():
        layer.base_layer.load_state_dict(_merged(layer))
        model.set_submodule(name, layer.base_layer)


def _can_adapt(layer: nn.Module) -> bool:
    """Tell whether a layer is a plain linear layer or ungrouped convolution that trains."""
    if type(layer) is nn.Linear:
        return layer.weight.requires_grad
    return type(layer) is nn.Conv2d and layer.groups == 1 and layer.weight.requires_grad


def _merged(layer: Any) -> dict[str, Tensor]:
    """Return the state dict of the layer that an adapter wraps, with the adapter's change in its weight."""
    state = layer.base_layer.state_dict()
    return {**state, "weight": state["weight"] + layer.get_delta_weight(_NAME).detach()}


def _adapted(model: nn.Module) -> dict[str, Any]:
    """Return the layers that have an adapter, by name. They are known without peft, which may not be installed."""
    return {name: layer for name, layer in model.named_modules() if _NAME in getattr(layer, "lora_A", ())}
