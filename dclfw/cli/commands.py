"""From a command's flags to its function in ``dclfw.runs``."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

from dclfw.base.errors import UserError
from dclfw.cli import terminal
from dclfw.cli.flags import Flags, parse_flags
from dclfw.commands.configs import settings
from dclfw.commands.plugins import plugins

_OF_A_RECIPE = ("fit", "validate", "inspect", "compare")
_OF_A_MODEL = ("evaluate", "score", "export", "predict", "embed")


def run(name: str, args: Sequence[str]) -> int:
    """Run a command, print its result and return its exit status."""
    flags = parse_flags(args, switches=("teacher",) if name in _OF_A_MODEL else ("accept_changes", "halving"))
    as_json = "json" in flags.switches
    with terminal.notes(), terminal.results_only(as_json):
        result = _answer_switch(name, flags) or _call(name, flags)
    if isinstance(result, str):
        print(result.removesuffix("\n"))
    elif _is_first_rank():
        terminal.print_result(result, as_json)
    return 1 if getattr(result, "failures", None) else 0


def _answer_switch(name: str, flags: Flags) -> str | None:
    """Answer --KEY.help or --print_config."""
    for switch, value in flags.switches.items():
        if switch.endswith(".help"):
            part = value or ("Trainer" if switch == "trainer.help" else None)
            return plugins(part, [pair for pair in flags.overrides if pair[0] == "plugins"]).summary[0]  # type: ignore[return-value]
    if "print_config" not in flags.switches:
        return None
    if name not in ("fit", "validate", "inspect", "evaluate"):
        raise UserError(f"{name} does not take --print_config. See `dclfw {name} --help`.")
    return settings(flags.configs, flags.overrides, command=name).summary[0]  # type: ignore[return-value]


def _call(name: str, flags: Flags) -> Any:
    function, words = getattr(importlib.import_module(f"dclfw.commands.{name}"), name), flags.words
    if name in _OF_A_MODEL and len(words) != 1:
        given = f", not {' and '.join(words)}" if words else ""
        raise UserError(f"{name} takes one MODEL{given}: a run directory, a checkpoint, an export or a timm name.")
    if stray := words[0 if name in (*_OF_A_RECIPE, "dashboard", "doctor") else 1 :]:
        raise UserError(f"'{stray[0]}' is not a flag. Flags look like --config synthetic or --data.root DIR.")
    if name in _OF_A_RECIPE:
        return function(flags.configs, flags.overrides)
    if name in ("evaluate", "reproduce", "data"):
        return function(words[0] if words else None if name == "data" else "", flags.overrides, config=flags.configs)
    if flags.configs:
        raise UserError(f"{name} does not take --config. See `dclfw {name} --help`.")
    if name == "doctor":
        return function(flags.overrides)
    if name == "dashboard":
        return function(flags.overrides, create="json" not in flags.switches)
    return function(words[0] if words else None, flags.overrides)


def _is_first_rank() -> bool:
    run_dir = sys.modules.get("dclfw.engine.run_dir")  # a command that has not imported it has no ranks
    return run_dir is None or run_dir.is_main_process()
