"""``dclfw configs``: the recipes that ship with dclfw. It answers without importing torch."""

from typing import TYPE_CHECKING

from dclfw.base.errors import UserError
from dclfw.base.files import read_text
from dclfw.config.recipes import find_config, recipes
from dclfw.engine.results import Result

if TYPE_CHECKING:  # because a request can hold tensors, its module imports torch
    from dclfw.config.request import Overrides


def configs(name: str | None = None, overrides: "Overrides" = None) -> Result:
    """List the recipes, each with the comment in its first line, or give the text of one."""
    flags = list(dict(overrides or {}))
    if flags:
        raise UserError(f"configs does not take --{flags[0]}. See `dclfw configs --help`.")
    summaries = {}
    for recipe, path in recipes().items():
        first_line = read_text(path).partition("\n")[0]
        summaries[recipe] = first_line.lstrip("# ")
    if name:
        return Result(None, {}, summaries, [read_text(find_config(name))])
    width = max(map(len, summaries))
    return Result(None, {}, summaries, [f"{recipe:<{width}}  {summary}" for recipe, summary in summaries.items()])
