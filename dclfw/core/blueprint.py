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
    "torch.nn.modules.",
    "torchvision.models.",
    "torchvision.ops.",
    "timm.layers.",
    "timm.models.",
    "dclfw.encoders.drop_path.",
)
_FUNCTIONS = {name: getattr(F, name) for name in ("relu", "gelu", "silu", "leaky_relu", "elu", "tanh", "sigmoid")}
_BOOKKEEPING = frozenset(vars(nn.Module()))  # the attributes that every module has, such as its hooks
_FROZEN_MARK = "frozen_by_dclfw"
_own_classes: dict[str, type[nn.Module]] = {}


def trust(cls: type[nn.Module]) -> None:
    """Let blueprints use a class that the user has handed over, as a live network or in a plugin."""
    # The libraries' layers are trusted as they are. torch's other classes are generated, or hold code.
    if not f"{cls.__module__}.".startswith((*_LIBRARIES, "torch.")):
        _own_classes[_path_of(cls)] = cls


def own_classes() -> list[type[nn.Module]]:
    """Return the classes that were given to :func:`trust`."""
    return list(_own_classes.values())


def freeze(parameter: Tensor) -> None:
    """Stop training a parameter. Unless the user has already frozen it, mark it as one that may be thawed."""
    vars(parameter)[_FROZEN_MARK] = not is_frozen_by_user(parameter)
    parameter.requires_grad_(False)


def unfreeze(parameter: Tensor) -> None:
    """Undo :func:`freeze`. A parameter that the user has frozen stays frozen."""
    parameter.requires_grad_(not is_frozen_by_user(parameter))
    vars(parameter).pop(_FROZEN_MARK, None)


def is_frozen_by_user(parameter: Tensor) -> bool:
    """Tell whether a parameter is frozen, and not by :func:`freeze`."""
    return not parameter.requires_grad and not vars(parameter).get(_FROZEN_MARK, False)


def blueprint_of(module: nn.Module) -> dict[str, Any]:
    """Describe ``module``. Hooks and attributes that are not plain data are left out, so test a rebuilt copy."""
    if "described_by" in vars(module):  # an adapter names the child that it is saved merged into
        module = module.get_submodule(vars(module)["described_by"])
    values, functions = _attributes_of(module)
    return {
        "layer": _path_of(type(module)),
        "values": values,
        "functions": functions,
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
    functions = {name: _FUNCTIONS[key] for name, key in blueprint["functions"].items()}
    for name, value in {**blueprint["values"], **functions}.items():
        if name not in _BOOKKEEPING:
            vars(module)[name] = value
    for name, tensor in blueprint["parameters"].items():
        is_trained = name not in blueprint["frozen"]
        module._parameters[name] = None if tensor is None else nn.Parameter(tensor.clone(), is_trained)
    for name, tensor in blueprint["buffers"].items():
        is_saved = name not in blueprint["unsaved"]
        module.register_buffer(name, None if tensor is None else tensor.clone(), persistent=is_saved)
    for name, child in blueprint["children"].items():
        module._modules[name] = None if child is None else from_blueprint(child)
    return module


def _path_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def _attributes_of(module: nn.Module) -> tuple[dict[str, Any], dict[str, str]]:
    """Return a module's attributes that are plain data, and the names of those that are activation functions."""
    values, functions = {}, {}
    for name, value in vars(module).items():
        if name in _BOOKKEEPING:
            continue
        plain = _plain(value)
        if plain is not NotImplemented:
            values[name] = plain
        for key, function in _FUNCTIONS.items():
            if value is function:
                functions[name] = key
    return values, functions


def _trusted_class(path: str) -> type[nn.Module]:
    """Return the class with this dotted name, if it is a library's, the running script's or one given to trust()."""
    home, _, name = path.rpartition(".")
    if path.startswith(_LIBRARIES) or home == "__main__":
        imported = _imported_class(home, name)
        if imported is not None:
            return imported
    if path in _own_classes:
        return _own_classes[path]
    # A file that was imported as a module may now be a plugin, and a script's classes may have moved into a file.
    namesakes = [cls for cls in _own_classes.values() if cls.__name__ == name]
    if _file_stem(home) != "__main__":
        namesakes = [cls for cls in namesakes if _file_stem(cls.__module__) == _file_stem(home)]
    if len(namesakes) == 1:
        return namesakes[0]
    raise UserError(
        f"The checkpoint's network uses {path}, and checkpoints never import code. If you trust that class, name its "
        "file with --plugins, or in Python give a network of the same architecture as arch=network."
    )


def _imported_class(home: str, name: str) -> type[nn.Module] | None:
    """Look for a class of the Python module ``home`` among all subclasses of ``nn.Module``."""
    pending = [nn.Module]
    while pending:
        cls = pending.pop()  # the newest first, as a notebook's cell may have been run again
        if cls.__module__ == home and cls.__name__ == name:
            return cls
        pending += cls.__subclasses__()
    return None


def _file_stem(module: str) -> str:
    """Return the name of a Python module's file, whether it was imported or loaded as a plugin."""
    return module.rpartition(".")[2].removeprefix("dclfw_plugin_")


def _plain(value: Any) -> Any:
    """Return ``value`` in a form that loads with ``weights_only=True``, or NotImplemented if it has none."""
    if isinstance(value, Tensor):
        return value.detach()
    if isinstance(value, Enum) and isinstance(value, str):  # as timm's formats are
        return value.value
    if isinstance(value, list | tuple):
        items = [_plain(item) for item in value]
        if any(item is NotImplemented for item in items):
            return NotImplemented
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        entries = _plain(list(value.items()))
        return entries if entries is NotImplemented else dict(entries)
    if value is None or type(value) in (bool, int, float, str, torch.dtype):
        return value
    return NotImplemented
