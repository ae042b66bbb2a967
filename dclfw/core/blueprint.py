"""A user's network as plain data, so that a checkpoint can rebuild it without running any code of its own.

A blueprint holds each layer's class name, plain attributes, tensors and children. Rebuilding imports nothing and calls
no constructor that the file names. It only fills in instances of classes that are trusted.
"""

from enum import Enum
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dclfw.base.errors import UserError

_LIBRARIES = (
    *("torch.nn.modules.", "torchvision.models.", "torchvision.ops.", "timm.layers.", "timm.models."),
    "dclfw.encoders.drop_path.",
)
_FUNCTIONS = {name: getattr(F, name) for name in ("relu", "gelu", "silu", "leaky_relu", "elu", "tanh", "sigmoid")}
_BOOKKEEPING = frozenset(vars(nn.Module()))
_own_classes: dict[str, type[nn.Module]] = {}


def trust(cls: type[nn.Module]) -> None:
    """Let blueprints use a class that the user has handed over, as a live network or in a plugin."""
    if not f"{cls.__module__}.".startswith((*_LIBRARIES, "torch.")):  # torch's others are generated, or hold code
        _own_classes[f"{cls.__module__}.{cls.__name__}"] = cls


def own_classes() -> list[type[nn.Module]]:
    """Return the classes that were given to :func:`trust`."""
    return list(_own_classes.values())


def freeze(parameter: Tensor) -> None:
    """Stop training a parameter, and note that this was not the user's choice."""
    parameter.frozen_by_dclfw = parameter.requires_grad or not is_frozen_by_user(parameter)  # type: ignore[attr-defined]
    parameter.requires_grad_(False)


def is_frozen_by_user(parameter: Tensor) -> bool:
    """Tell whether a parameter is frozen, and not by :func:`freeze`."""
    return not (parameter.requires_grad or getattr(parameter, "frozen_by_dclfw", False))


def blueprint_of(module: nn.Module) -> dict[str, Any]:
    """Describe ``module``. Hooks and attributes that are not plain data are left out, so test a rebuilt copy."""
    module = getattr(module, vars(module).get("described_by", ""), module)  # an adapter is saved merged into its layer
    values = {name: _plain(value) for name, value in vars(module).items() if name not in _BOOKKEEPING}
    return {
        "layer": f"{type(module).__module__}.{type(module).__name__}",
        "values": {name: value for name, value in values.items() if value is not NotImplemented},
        "functions": {name: key for name in values for key, f in _FUNCTIONS.items() if vars(module)[name] is f},
        # These share their memory with the state dict, so a checkpoint holds them once.
        "parameters": {name: _plain(tensor) for name, tensor in module._parameters.items()},
        "frozen": [name for name, tensor in module.named_parameters(recurse=False) if is_frozen_by_user(tensor)],
        "buffers": {name: _plain(tensor) for name, tensor in module._buffers.items()},
        "unsaved": sorted(module._non_persistent_buffers_set),
        "children": {name: None if child is None else blueprint_of(child) for name, child in module._modules.items()},
    }


def from_blueprint(blueprint: dict[str, Any]) -> nn.Module:
    """Rebuild the network that :func:`blueprint_of` described, with copies of its tensors."""
    module = object.__new__(_trusted_class(str(blueprint["layer"])))
    nn.Module.__init__(module)
    values = {**blueprint["values"], **{name: _FUNCTIONS[key] for name, key in blueprint["functions"].items()}}
    vars(module).update({name: value for name, value in values.items() if name not in _BOOKKEEPING})
    for name, tensor in blueprint["parameters"].items():
        trained = name not in blueprint["frozen"]
        module._parameters[name] = None if tensor is None else nn.Parameter(tensor.clone(), trained)
    for name, tensor in blueprint["buffers"].items():
        module.register_buffer(name, None if tensor is None else tensor.clone(), name not in blueprint["unsaved"])
    for name, child in blueprint["children"].items():
        module._modules[name] = None if child is None else from_blueprint(child)
    return module


def _trusted_class(path: str) -> type[nn.Module]:
    home, _, name = path.rpartition(".")
    if path.startswith(_LIBRARIES) or home == "__main__":
        pending = [nn.Module]
        while pending:
            cls = pending.pop()  # the newest first, as a notebook's cell may have been run again
            if (cls.__module__, cls.__name__) == (home, name):
                return cls
            pending += cls.__subclasses__()
    # A file that was imported as a module may now be a plugin, and a script's classes may have moved into a file.
    stem = _file_stem(home)
    alike = [
        cls
        for cls in _own_classes.values()
        if cls.__name__ == name and stem in ("__main__", _file_stem(cls.__module__))
    ]
    if path in _own_classes or len(alike) == 1:
        return _own_classes.get(path) or alike[0]
    raise UserError(
        f"The checkpoint's network uses {path}, and checkpoints never import code. If you trust that class, name its "
        "file with --plugins, or in Python give a network of the same architecture as arch=network."
    )


def _file_stem(module: str) -> str:
    return module.rpartition(".")[2].removeprefix("dclfw_plugin_")


def _plain(value: Any) -> Any:
    """Return ``value`` in a form that loads with ``weights_only=True``, or NotImplemented if it has none."""
    if isinstance(value, Tensor):
        return value.detach()
    if isinstance(value, Enum) and isinstance(value, str):  # as timm's formats are
        return value.value
    if isinstance(value, list | tuple):
        items = [_plain(item) for item in value]
        whole = all(item is not NotImplemented for item in items)
        return (items if isinstance(value, list) else tuple(items)) if whole else NotImplemented
    if isinstance(value, dict):
        entries = _plain(list(value.items()))
        return entries if entries is NotImplemented else dict(entries)
    return value if value is None or type(value) in (bool, int, float, str, torch.dtype) else NotImplemented
