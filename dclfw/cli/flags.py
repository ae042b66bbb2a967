"""From a command line to configs and overrides."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from dclfw.base.errors import UserError
from dclfw.config.recipes import parse_yaml

_OF_THE_OUTPUT = ("print_config", "json")
_LISTS = ("plugins", "strategies", "methods")


class Flags(NamedTuple):
    words: list[str]
    """The arguments that are neither a flag nor a flag's value."""
    configs: list[str]
    overrides: list[tuple[str, Any]]
    switches: dict[str, str]
    """The flags that choose what is printed."""


def parse_flags(args: Sequence[str], switches: Collection[str] = ()) -> Flags:
    """Parse ``args``. The flags in ``switches`` take no value, and set their key to True."""
    flags, pending, lists = Flags([], [], [], {}), list(args), dict[str, list[Any]]()
    while pending:
        token = pending.pop(0)
        key, has_value, value = token.lstrip("-").partition("=")
        has_next = bool(pending) and not pending[0].startswith("--")
        if not token.startswith("--") and token != "-c":
            flags.words.append(token)
        elif key in switches and not has_value and not (has_next and pending[0].lower() in ("true", "false")):
            flags.overrides.append((key, True))
        elif key in _OF_THE_OUTPUT or key.endswith(".help"):
            flags.switches[key] = pending.pop(0) if key.endswith(".help") and has_next and not has_value else value
        elif not (has_value or has_next):
            raise UserError(f"{token} needs a value.")
        elif key in ("c", "config"):
            flags.configs.append(value if has_value else pending.pop(0))
        elif key.removesuffix("+") in _LISTS:
            value, items = value if has_value else pending.pop(0), lists.setdefault(key.removesuffix("+"), [])
            items += (
                listed if key.startswith("plugins") and isinstance(listed := _parse_value(value), list) else [value]
            )
            while pending and not pending[0].startswith("-"):
                items.append(pending.pop(0))
        else:
            flags.overrides.append((key, _parse_value(value if has_value else pending.pop(0))))
    return flags._replace(overrides=[*flags.overrides, *lists.items()])


def _parse_value(text: str) -> Any:
    """Read null, a list or a mapping as YAML, and leave anything else as it was typed."""
    if text in ("null", "None"):
        return None
    if text.startswith(("[", "{")) and text.endswith(("]", "}")):
        return _with_nulls(parse_yaml(f"value: {text}", f"The flag value {text}")["value"])
    return text


def _with_nulls(value: Any) -> Any:
    """Read None as null, because a sweep's agent writes its values as Python does."""
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    return [*map(_with_nulls, value)] if isinstance(value, list) else None if value == "None" else value
