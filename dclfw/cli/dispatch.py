"""From a command's flags to its function, and from the function's result to the output and the exit status."""

import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

from dclfw.base.errors import UserError
from dclfw.cli import terminal
from dclfw.cli.flags import Flags, parse_flags
from dclfw.engine.results import Comparison, Diagnosis, Result
from dclfw.options.commands import COMMANDS


def run(name: str, args: Sequence[str]) -> int:
    """Run a command, print its result and return its exit status."""
    flags = parse_flags(args, COMMANDS[name])
    with terminal.notes(), terminal.results_only(flags.json):
        if flags.wants_part_help:
            result = _describe_part(flags)
        elif flags.print_config:
            result = _resolve_config(name, flags)
        else:
            result = _call(name, flags)
    if _is_first_rank():
        terminal.print_result(result, flags.json)
    if isinstance(result, Comparison | Diagnosis) and result.failures:
        return 1
    return 0


def _call(name: str, flags: Flags) -> Result:
    """Call a command's function with the arguments that its description says it takes."""
    description = COMMANDS[name]
    _check_words(name, flags.words)
    arguments: dict[str, Any] = {"overrides": flags.overrides}
    if description.takes_config:
        arguments["config"] = flags.configs
    elif flags.configs:
        raise UserError(f"{name} does not take --config. See `dclfw {name} --help`.")
    if flags.json:
        arguments.update(description.json_arguments)
    return _function_of(name)(*flags.words, **arguments)


def _check_words(name: str, words: Sequence[str]) -> None:
    """Refuse too many or too few positional arguments. A command takes at most one, such as MODEL."""
    word = COMMANDS[name].word
    if word is not None and word.is_required and len(words) != 1:
        given = f", not {' and '.join(words)}" if words else ""
        raise UserError(f"{name} takes one {word.name}{given}: {word.meaning}.")
    stray = words if word is None else words[1:]
    if stray:
        raise UserError(f"'{stray[0]}' is not a flag. Flags look like --config synthetic or --data.root DIR.")


def _function_of(name: str) -> Callable[..., Result]:
    """Import one command's function. Importing all of them would make `dclfw configs` wait for torch."""
    return getattr(importlib.import_module(f"dclfw.commands.{name}"), name)


def _describe_part(flags: Flags) -> Result:
    """Answer a flag such as ``--model.strategy.help Distance``, as ``dclfw plugins Distance`` does."""
    plugins = [(key, value) for key, value in flags.overrides if key == "plugins"]
    return _function_of("plugins")(flags.part, plugins)


def _resolve_config(name: str, flags: Flags) -> Result:
    """Answer --print_config."""
    from dclfw.engine.print_config import settings  # which imports torch

    return settings(flags.configs, flags.overrides, command=name)


def _is_first_rank() -> bool:
    # Importing that module would make every command wait for Lightning. One that has not imported it has no ranks.
    run_dir = sys.modules.get("dclfw.engine.run_dir")
    return run_dir is None or run_dir.is_main_process()
