"""``dclfw fit``: training a recipe."""

from dclfw.config.request import Configs, Overrides, PathLike, Request
from dclfw.engine.results import Run
from dclfw.engine.training import carry_out


def fit(config: Configs = (), overrides: Overrides = None, run_dir: PathLike | None = None) -> Run:
    """Train a recipe. The same call on the same ``run_dir`` resumes it.

    Args:
        config: A recipe's name or a YAML file, or several, which are merged from left to right.
        overrides: Values by dotted key, as the flags name them. A value may be a live object, such as a strategy.
        run_dir: Where the run is written. By default, a new directory in ``runs``.
    """
    return carry_out(Request.of(config, overrides, run_dir=run_dir))
