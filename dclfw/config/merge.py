"""Deep merging of configs in which some mappings describe a class.

While merging, a class is ``{"class_path": name, **arguments}``, however it was written: as a bare name, with
``init_args``, or under dotted keys. So ``${model.strategy.size}`` means what ``--model.strategy.size`` does.
"""

from collections.abc import Callable, Collection
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dclfw.base.errors import UserError, log

Config = dict[str, Any]
Accepted = Callable[[str, str], Collection[str]]
"""Takes a key and the name of its new class, and returns the arguments of the old class that stay."""

EMPTY: Any = ...
"""The value of a YAML key with nothing after it. It leaves a section as it is, and is null for any other key."""
PARTS = ("strategy", "sampler", "projector", "predictor", "loss", "optimizer", "schedule", "teacher", "fine_tuning")
_SECTIONS = (*PARTS, "encoder", "model", "data", "callbacks", "logger", "plugins")  # which may be a name or a list


def merge(config: Config, layer: Config, accepted: Accepted = lambda key, name: (), prefix: str = "") -> None:
    """Merge ``layer`` into ``config``. Mappings merge, lists are replaced, and ``key+`` appends.

    Naming another class drops the old one's arguments, so that none is carried over by accident. Only those that
    ``accepted`` names are kept.
    """
    for key, value in sorted(layer.items(), key=lambda item: item[0] != "class_path"):
        name, _, rest = str(key).partition(".")
        value = {rest: value} if rest else value
        if name == "init_args" and (isinstance(value, dict | None) or value is EMPTY):
            merge(config, value if isinstance(value, dict) else {}, accepted, prefix)
        elif name == "class_path":
            if value is not EMPTY:
                _choose_class(config, str(value), accepted, prefix.removesuffix("."))
        elif name.endswith("+"):
            old, new = config.get(name[:-1]), _merged(None, value, accepted, prefix + name)
            config[name[:-1]] = [*as_list(old), *as_list(new)]
        else:
            config[name] = _merged(config.get(name), value, accepted, prefix + name)


def resolve(config: Config) -> Config:
    """Return ``config`` with every ``${...}`` replaced."""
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
    if not isinstance(node, dict):
        plain = node.replace(r"\${", "${") if isinstance(node, str) else node
        return {key.removeprefix(".").replace(".init_args", ""): plain}
    return {path: value for name, child in node.items() for path, value in flat(child, f"{key}.{name}").items()}


def _merged(old: Any, new: Any, accepted: Accepted, key: str) -> Any:
    if new is EMPTY:
        kept = old if isinstance(old, dict) or key.rpartition(".")[2] in _SECTIONS else None
        if kept is not None and "." in key:
            log.warning("%s is empty in a config, and so stays as it was. To remove it, write null.", key)
        return kept
    if isinstance(new, list):
        return [_merged(None, item, accepted, key) for item in new]
    if isinstance(new, str) and "${" in new:
        return new.replace(".init_args.", ".")
    if isinstance(new, str) and isinstance(old, dict):
        new = {"class_path": new}
    if not isinstance(new, dict):
        return new
    if isinstance(old, list) and old and "class_path" not in new:
        return [*old[:-1], _merged(old[-1], new, accepted, key)]
    if isinstance(old, str) and "${" in old:
        raise UserError(f"{key} is the reference {old}. Set the key that it refers to, or replace it as a whole.")
    if old is not None and not isinstance(old, dict | list | str | int | float) and "class_path" not in new:
        raise UserError(
            f"{key} is a live object, so {key}.{next(iter(new), '')} cannot be set. Give that to its constructor."
        )
    node = old if isinstance(old, dict) else {"class_path": old} if isinstance(old, str) else {}
    merge(node, new, accepted, f"{key}.")
    return node


def _choose_class(node: Config, name: str, accepted: Accepted, key: str) -> None:
    if str(node.get("class_path")).rpartition(".")[2] != name.rpartition(".")[2]:
        kept = accepted(key, name) if node else ()
        for argument in node.keys() - set(kept):
            del node[argument]
    node["class_path"] = name


def as_list(value: Any) -> list[Any]:
    """Return a setting that may be nothing, one item or several, as a new list."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
