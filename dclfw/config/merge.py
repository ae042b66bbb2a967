"""Deep merging of configs in which some mappings describe a class.

While merging, a class is ``{"class_path": name, **arguments}``, however it was written: as a bare name, with
``init_args``, or under dotted keys. So ``${model.strategy.size}`` means what ``--model.strategy.size`` does.
"""

import copy
from collections.abc import Callable, Collection
from typing import Any

from omegaconf import MISSING, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dclfw.base.errors import UserError

Config = dict[str, Any]
KeptArguments = Callable[[str, str | None, str], Collection[str]]
"""Takes a key and the names of its old class, if it had one, and of its new one. Returns the arguments that stay."""

EMPTY: Any = ...
"""The value of a YAML key with nothing after it. It leaves a section as it is, and is null for any other key.

It is refused for a part that could be removed, as it might mean either.
"""
PARTS = ("strategy", "sampler", "projector", "predictor", "loss", "optimizer", "schedule", "teacher", "fine_tuning")
_SECTIONS = (*PARTS, "encoder", "model", "data", "callbacks", "logger", "plugins")  # which may be a name or a list
# A run always has these, so an empty one cannot mean its removal.
_NEVER_ABSENT = ("strategy", "sampler", "projector", "loss", "optimizer", "schedule", "encoder", "views")


def _keep_nothing(key: str, old_name: str | None, name: str) -> Collection[str]:
    return ()


def merge(config: Config, layer: Config, kept: KeptArguments = _keep_nothing, prefix: str = "") -> None:
    """Merge ``layer`` into ``config``. Mappings merge, lists are replaced, and ``key+`` appends.

    Naming another class drops the old one's arguments, so that none is carried over by accident. Only those that
    ``kept`` names stay. ``prefix`` is the dotted key of ``config``, with a dot at its end.
    """
    class_first = sorted(layer.items(), key=lambda item: item[0] != "class_path")
    for key, value in class_first:
        name, _, rest = str(key).partition(".")
        if rest:
            value = {rest: value}
        if name == "init_args" and isinstance(value, dict):
            merge(config, value, kept, prefix)
        elif name == "init_args" and (value is None or value is EMPTY):
            continue
        elif name == "class_path":
            if value is not EMPTY:
                _choose_class(config, str(value), kept, prefix.removesuffix("."))
        elif name.endswith("+"):
            list_name = name.removesuffix("+")
            added = _merged(None, value, kept, prefix + name)
            config[list_name] = as_list(config.get(list_name)) + as_list(added)
        else:
            config[name] = _merged(config.get(name), value, kept, prefix + name)


def resolve(config: Config) -> Config:
    """Return ``config`` with every ``${...}`` replaced."""
    if not _needs_resolving(config):  # OmegaConf is slow
        return copy.deepcopy(config)
    try:
        resolved: Any = OmegaConf.to_container(OmegaConf.create(config), resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        reason = str(error).splitlines()[0]
        raise UserError(f"Cannot resolve {error.full_key or 'the config'}: {reason}. Mend or set that key.") from error
    return resolved


def escaped(value: Any) -> Any:
    """Return ``value`` written so that :func:`resolve` gives it back."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item) for item in value]
    return value.replace("${", r"\${") if isinstance(value, str) else value


def flat(node: Any, key: str = "") -> dict[str, Any]:
    """Return settings by their dotted keys, as flags name them."""
    if isinstance(node, dict):
        settings = {}
        for name, child in node.items():
            settings.update(flat(child, f"{key}.{name}"))
        return settings
    flag = key.removeprefix(".").replace(".init_args", "")
    return {flag: node.replace(r"\${", "${") if isinstance(node, str) else node}


def as_list(value: Any) -> list[Any]:
    """Return a setting that may be nothing, one item or several, as a new list."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _needs_resolving(value: Any) -> bool:
    """Tell whether ``value`` holds a reference, OmegaConf's mark of a missing value, or an object that YAML lacks."""
    if isinstance(value, dict):
        return any(_needs_resolving(item) for item in value.values())
    if isinstance(value, list):
        return any(_needs_resolving(item) for item in value)
    if isinstance(value, str):
        return "${" in value or value == MISSING
    return not isinstance(value, int | float | None)


def _merged(old: Any, new: Any, kept: KeptArguments, key: str) -> Any:
    """Return the value of ``key`` after a layer has set it to ``new``."""
    if new is EMPTY:
        return _after_empty(old, key)
    if isinstance(new, list):
        return [_merged(None, item, kept, key) for item in new]
    if isinstance(new, str) and "${" in new:
        return new.replace(".init_args.", ".")
    if isinstance(new, str) and isinstance(old, dict):
        new = {"class_path": new}
    if not isinstance(new, dict):
        return new
    if isinstance(old, list) and old and "class_path" not in new:  # arguments for the item that was added last
        return [*old[:-1], _merged(old[-1], new, kept, key)]
    node = _as_mapping(old, new, key)
    merge(node, new, kept, f"{key}.")
    return node


def _after_empty(old: Any, key: str) -> Any:
    name = key.rpartition(".")[2]
    is_section = isinstance(old, dict) or name in _SECTIONS
    if not is_section:
        return None
    if old is not None and "." in key and name not in _NEVER_ABSENT:
        raise UserError(f"{key} is empty in a config. Write null after it to remove it, or delete the line to keep it.")
    return old


def _as_mapping(old: Any, new: Config, key: str) -> Config:
    """Return the mapping that stands for the value ``old``, so that ``new`` can be merged into it."""
    if isinstance(old, dict):
        return old
    if isinstance(old, str) and "${" in old:
        raise UserError(f"{key} is the reference {old}. Set the key that it refers to, or replace it as a whole.")
    if isinstance(old, str):
        return {"class_path": old}
    is_live = not isinstance(old, list | int | float | None)
    if is_live and "class_path" not in new:
        argument = next(iter(new), "")
        raise UserError(f"{key} is a live object, so {key}.{argument} cannot be set. Give that to its constructor.")
    return {}


def _choose_class(node: Config, name: str, kept: KeptArguments, key: str) -> None:
    is_another = str(node.get("class_path")).rpartition(".")[2] != name.rpartition(".")[2]
    if node and is_another:
        for argument in node.keys() - set(kept(key, node.get("class_path"), name)):
            del node[argument]
    node["class_path"] = name
