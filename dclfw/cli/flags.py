"""From a command line to its words, its configs and its overrides."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from dclfw.base.errors import UserError
from dclfw.config.merge import as_list
from dclfw.config.recipes import parse_value
from dclfw.options.description import Options, groups_of, options_in, own_config_keys


@dataclass
class Flags:
    """A parsed command line."""

    words: list[str] = field(default_factory=list)
    """The arguments that are neither a flag nor a flag's value."""
    configs: list[str] = field(default_factory=list)
    overrides: list[tuple[str, Any]] = field(default_factory=list)
    json: bool = False
    print_config: bool = False
    wants_part_help: bool = False
    """Whether there is a flag --KEY.help."""
    part: str | None = None
    """The class that --KEY.help asks about, if it names one."""


def parse_flags(args: Sequence[str], command: type[Options] = Options) -> Flags:
    """Parse ``args``. The description of the ``command`` says which flags take no value, and which take several."""
    switches = _switches_of(command)
    list_keys = {option.key for option in options_in(command) if option.takes_several}
    flags = Flags()
    lists: dict[str, list[Any]] = {}
    pending = deque(args)
    while pending:
        token = pending.popleft()
        if not token.startswith("--") and token != "-c":
            flags.words.append(token)
            continue
        key = token.lstrip("-").partition("=")[0]
        list_key = key.removesuffix("+")
        if key == "json":
            flags.json = True
        elif key == "print_config":
            flags.print_config = True
        elif key.endswith(".help"):
            flags.wants_part_help = True
            flags.part = _take_part(token, pending)
        elif key in switches and not _has_truth_value(token, pending):
            flags.overrides.append((key, True))
        elif key in ("c", "config"):
            flags.configs.append(_take_value(token, pending))
        elif list_key == "plugins":
            plugins = lists.setdefault("plugins", [])
            plugins += as_list(parse_value(_take_value(token, pending)))
            if command.word is None or flags.words:
                plugins += _take_until_flag(pending)
            else:  # any other argument could be the command's word, such as its MODEL
                plugins += _take_python_files(pending)
        elif list_key in list_keys:
            items = lists.setdefault(list_key, [])
            items.append(_take_value(token, pending))
            items += _take_until_flag(pending)
        else:
            flags.overrides.append((key, parse_value(_take_value(token, pending))))
    flags.overrides += lists.items()
    return flags


def _switches_of(command: type[Options]) -> set[str]:
    """Return the keys of the flags that need no value."""
    switches = {option.key for option in options_in(command) if option.is_switch}
    for group in groups_of(command):
        switches.update(config_key.key for config_key in own_config_keys(group) if not config_key.placeholder)
    return switches


def _has_value(token: str, pending: deque[str]) -> bool:
    if "=" in token:
        return True
    return bool(pending) and not pending[0].startswith("--")


def _has_truth_value(token: str, pending: deque[str]) -> bool:
    """Tell whether a switch is given a value after all, as in --teacher false."""
    if "=" in token:
        return True
    return bool(pending) and pending[0].lower() in ("true", "false", "yes", "no", "on", "off")


def _take_value(token: str, pending: deque[str]) -> str:
    """Return what follows a flag's equals sign, or else take the next argument from ``pending``."""
    if not _has_value(token, pending):
        raise UserError(f"{token} needs a value.")
    if "=" in token:
        return token.partition("=")[2]
    return pending.popleft()


def _take_part(token: str, pending: deque[str]) -> str | None:
    """Return the class that a flag --KEY.help asks about, or None if it asks for the list of all."""
    if _has_value(token, pending):
        return _take_value(token, pending) or None
    return "Trainer" if token == "--trainer.help" else None


def _take_until_flag(pending: deque[str]) -> list[str]:
    values = []
    while pending and not pending[0].startswith("-"):
        values.append(pending.popleft())
    return values


def _take_python_files(pending: deque[str]) -> list[str]:
    files = []
    while pending and pending[0].endswith(".py") and not pending[0].startswith("-"):
        files.append(pending.popleft())
    return files
