"""The short way to name a class of ``torch.optim``, as in ``{class_path: RMSprop, alpha: 0.9}``."""

from typing import Any

from dclfw.base.errors import UserError
from dclfw.base.type_hints import check_type, parameters_of
from dclfw.config import live
from dclfw.config.objects import values
from dclfw.config.registry import classes_of
from dclfw.optim.optimizers import Optimizer
from dclfw.optim.schedule import Schedule
from dclfw.optim.torch_optim import TorchOptimizer, TorchSchedule, check_options

_WRAPPERS: dict[type, type[TorchOptimizer | TorchSchedule]] = {Optimizer: TorchOptimizer, Schedule: TorchSchedule}


def spelled_out(node: dict[str, Any], base: type, key: str) -> dict[str, Any]:
    """Rewrite a class of torch as dclfw's wrapper with a ``name`` and ``options``. Any other part stays as it is."""
    if base not in _WRAPPERS:
        return node
    wrapper = _WRAPPERS[base]
    path = node["class_path"]
    short_name = path.rpartition(".")[2]
    is_only_torchs = path in wrapper.classes and all(cls.__name__ != path for cls in classes_of(base))
    if path.startswith("torch.") or is_only_torchs:
        node = {**node, "class_path": wrapper.__name__, "name": short_name}
    elif short_name != wrapper.__name__:
        return node
    name = str(node.get("name"))
    if name not in wrapper.classes:  # which the wrapper refuses
        return node

    wrappers_keys = {"class_path", *parameters_of(wrapper)}
    check_type(f"{key}.options", node.get("options"), dict | None)
    options = dict(node.get("options") or {})
    options.update({option: value for option, value in node.items() if option not in wrappers_keys})
    typed = {option: live.unwrapped(values.parsed(value)) for option, value in options.items()}
    check_options(wrapper.classes[name], typed, f"{key}.", also_known=parameters_of(wrapper), exact=True)
    if "schedulers" in options:
        options["schedulers"] = [_inner_schedule(item, f"{key}.schedulers") for item in typed["schedulers"]]
    return {**{option: value for option, value in node.items() if option in wrappers_keys}, "options": options}


def _inner_schedule(node: dict[str, Any], key: str) -> dict[str, Any]:
    """Return the ``name`` and ``options`` of a scheduler that another one is made of."""
    if "class_path" not in node:
        return node
    inner = spelled_out({**node, "class_path": str(node["class_path"])}, Schedule, key)
    if "name" not in inner:
        raise UserError(f"{key}: {node['class_path']} is not a scheduler of torch.optim.")
    return {name: value for name, value in inner.items() if name != "class_path"}
