"""``--print_config``: every setting that a command would run with."""

from dataclasses import asdict

from dclfw.base.errors import UserError, check_choice
from dclfw.config.evaluation import evaluation_settings
from dclfw.config.experiment import Experiment, dump
from dclfw.config.request import Configs, Overrides, Request
from dclfw.engine.arguments import split_options
from dclfw.engine.results import Result
from dclfw.engine.scope import job
from dclfw.options.commands import COMMANDS, EvaluateOptions
from dclfw.storage.format import FORMAT


@job()
def settings(config: Configs = (), overrides: Overrides = None, command: str = "fit") -> Result:
    """Resolve what a ``command`` would run with, as ``--print_config`` does. The result's ``details`` hold it."""
    check_choice("command", command, COMMANDS)
    if not COMMANDS[command].prints_config:
        raise UserError(f"{command} does not take --print_config. See `dclfw {command} --help`.")
    options, request = split_options(Request.of(config, overrides), COMMANDS[command])
    if isinstance(options, EvaluateOptions):  # whose config is a protocol, and not a recipe
        resolved = {"format": FORMAT, **asdict(evaluation_settings(request))}
    else:
        resolved = Experiment(request).resolved()
    return Result(None, {}, resolved, [dump(resolved)])
