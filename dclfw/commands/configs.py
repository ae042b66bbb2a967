"""What can be named in a config, and what a config comes to. Listing the recipes does not import torch."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from dclfw.base.errors import UserError
from dclfw.base.files import read_text
from dclfw.config.recipes import find_config, recipes
from dclfw.engine.results import Result
from dclfw.engine.scope import job
from dclfw.storage.format import FORMAT

if TYPE_CHECKING:
    from dclfw.config.request import Configs, Overrides

# Each role's flag, and its base class. Bases that only define an interface are not listed themselves.


def configs(name: str | None = None, overrides: "Overrides" = None) -> Result:
    """List the recipes, each with the comment in its first line, or give the text of one."""
    for key in dict(overrides or {}):
        raise UserError(f"configs does not take --{key}. See `dclfw configs --help`.")
    summaries = {name: read_text(path).partition("\n")[0].lstrip("# ") for name, path in recipes().items()}
    lines = [f"{name:<{max(map(len, summaries))}}  {summary}" for name, summary in summaries.items()]
    return Result(None, {}, summaries, [read_text(find_config(name))] if name else lines)


@job()
def settings(config: "Configs" = (), overrides: "Overrides" = None, command: str = "fit") -> Result:
    """Resolve what a ``command`` would run with, as ``--print_config`` does. The result's ``details`` hold it."""
    from dclfw.config.evaluation import evaluation_settings
    from dclfw.config.experiment import Experiment, dump
    from dclfw.config.request import Request

    request = Request.of(config, overrides)
    for key in ("run_dir", "arch", "checkpoint", "teacher") if command == "evaluate" else ("sweep",):
        request.take(key, str | bool)
    found = (
        {"format": FORMAT, **asdict(evaluation_settings(request))}
        if command == "evaluate"
        else Experiment(request).resolved()
    )
    return Result(None, {}, found, [dump(found)])
