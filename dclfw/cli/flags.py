"""From a command line to config files and overrides."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dclfw.cli.recipes import parse_yaml
from dclfw.errors import UserError

_MAY_STAND_ALONE = ("print_config", "json")

CONFIG_FLAGS = """\
  --config NAME|FILE          a recipe (see `dclfw configs`) or a YAML file; several are merged, left to right
  --data.root DIR             the images, for any recipe but `synthetic`
  --data.ignore_index N       the mask value of unlabelled pixels (255)
  --data.batch_size N         images per device and step
  --model.strategy NAME       the positive pairs (see `dclfw plugins`), with arguments as --model.strategy.size 5
  --plugins FILE|MODULE       your own strategies and other parts"""

EVERY_KEY = """\
Every key of the config is a flag, Lightning's --trainer.* included. --print_config shows them all with their values,
and `dclfw plugins NAME` describes a part's arguments."""


class Flags(NamedTuple):
    configs: list[str]
    plugins: list[str]
    overrides: list[tuple[str, Any]]
    """Dotted keys and their values. Scalars stay text until their argument's type is known."""
    switches: dict[str, str]

    def take(self, key: str) -> Any:
        """Remove a flag that is the command's own and not the config's, and give its value or None."""
        values = [value for name, value in self.overrides if name == key]
        self.overrides[:] = [(name, value) for name, value in self.overrides if name != key]
        return values[-1] if values else None

    def take_count(self, key: str, default: int) -> int:
        """Likewise, for a whole number from 1 up."""
        value = self.take(key)
        if value is not None and not (str(value).isdecimal() and int(value) > 0):
            raise UserError(f"--{key} must be a whole number from 1 up, not {value}.")
        return default if value is None else int(value)

    def as_args(self) -> list[str]:
        """A command line that means the same."""
        named = [*(("config", name) for name in self.configs), *(("plugins", name) for name in self.plugins)]
        pairs = (*named, *self.overrides)
        return [f"--{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in pairs]

    def plus(self, overrides: Mapping[str, Any]) -> "Flags":
        """These flags, followed by more."""
        return self._replace(overrides=[*self.overrides, *overrides.items()])


def wants_help(args: Sequence[str]) -> bool:
    return "-h" in args or "--help" in args


def parse_flags(args: Sequence[str], lists: Sequence[str] = ()) -> Flags:
    """``lists`` names the flags that take several values, which stay as they were typed."""
    flags = Flags([], [], [], {})
    pending = list(args)
    while pending:
        token = pending.pop(0)
        if not token.startswith("--") and token != "-c":
            raise UserError(f"'{token}' is not a flag. Flags look like --config synthetic or --data.root DIR.")
        key, has_value, value = token.lstrip("-").partition("=")
        has_next = bool(pending) and not pending[0].startswith("--")
        if key in _MAY_STAND_ALONE or (key.endswith(".help") and not has_next):
            flags.switches[key] = value
            continue
        if not has_value:
            if not has_next:
                raise UserError(f"{token} needs a value.")
            value = pending.pop(0)
        if key.endswith(".help"):
            flags.switches[key] = value
        elif key in ("c", "config"):
            flags.configs.append(value)
        elif key in ("plugins", "plugins+"):
            flags.plugins.extend(listed if isinstance(listed := parse_value(value), list) else [value])
            while pending and not pending[0].startswith("-"):
                flags.plugins.append(pending.pop(0))
        elif key in lists:
            values = [*(flags.take(key) or ()), value]
            while pending and not pending[0].startswith("--"):
                values.append(pending.pop(0))
            flags.overrides.append((key, values))
        else:
            flags.overrides.append((key, parse_value(value)))
    # A class is chosen before its arguments are set, in whatever order they were typed.
    # The trainer's flags keep theirs: --trainer.callbacks.x sets an argument of the callback that was added last.
    flags.overrides.sort(key=lambda item: 0 if item[0].startswith("trainer.") else _depth(item[0]))
    return flags


def parse_value(text: str) -> Any:
    """null, a list or a mapping as YAML, and anything else as it was typed."""
    if text == "null":
        return None
    if text.startswith(("[", "{")) and text.endswith(("]", "}")):
        return parse_yaml(f"value: {text}", f"The flag value {text}")["value"]
    return text


def _depth(key: str) -> int:
    return sum(part not in ("init_args", "class_path") for part in key.split("."))
