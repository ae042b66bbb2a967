"""``dclfw compare``: which of several strategies, methods or settings to use."""

from collections.abc import Sequence
from typing import Any

from dclfw.base.errors import UserError
from dclfw.config import live
from dclfw.config.recipes import recipes
from dclfw.config.request import Configs, Overrides, PathLike, Request
from dclfw.config.sweep import parse_sweep
from dclfw.core.component import Component
from dclfw.engine.arguments import split_options
from dclfw.engine.results import Comparison
from dclfw.engine.run_dir import RunDir
from dclfw.engine.scope import job
from dclfw.options.commands import CompareOptions
from dclfw.studies.comparison import compare_candidates
from dclfw.studies.grid import Cell, grid


@job()
def compare(
    config: Configs = (),
    overrides: Overrides = None,
    run_dir: PathLike | None = None,
    *,
    strategies: Sequence[Any] | None = None,
    methods: Sequence[str] | None = None,
    sweep: str | Sequence[str] | None = None,
    seeds: int | None = None,
    workers: int | None = None,
    halving: bool | None = None,
) -> Comparison:
    """Train several ``strategies``, as text or live, or several ``methods``, and say which to use.

    Each ``sweep``, such as "model.mu=1,10,30", multiplies them by its values, or makes the candidates by itself.
    Each gets ``seeds`` runs, of which ``workers`` run at once. The same call on the same ``run_dir`` resumes.
    With ``halving``, the worse half is dropped again and again, in about a quarter of the steps.
    """
    request = Request.of(
        config,
        overrides,
        run_dir=run_dir,
        strategies=strategies,
        methods=methods,
        sweep=sweep,
        seeds=seeds,
        workers=workers,
        halving=halving,
    )
    options, shared = split_options(request, CompareOptions)
    sweeps = [parse_sweep(text) for text in options.sweep]
    if options.strategies and any(own.key == "model.strategy" for own in sweeps):
        raise UserError("A sweep of model.strategy would replace the --strategies. Give them all as --strategies.")
    cells = grid(_bases(options, shared), sweeps)
    names = [cell.name for cell in cells]
    directory = RunDir(options.run_dir, "compare", (names, shared.configs, str(shared.overrides)))
    with directory.owned():
        return compare_candidates(cells, directory.path, options.seeds, options.workers, options.halving)


def _bases(options: CompareOptions, shared: Request) -> list[Cell]:
    """Return each strategy or method, or else the config as it is."""
    if options.sweep and not (options.strategies or options.methods):
        return [Cell("", shared)]
    if bool(options.strategies) == bool(options.methods):
        raise UserError('Give either --strategies, such as Identity "Neighborhood(3)", or --methods, or a --sweep.')
    bases = []
    for strategy in options.strategies:
        bases.append(Cell(_as_text(strategy), shared.plus({"model.strategy": strategy})))
    for method in options.methods:
        recipe = f"methods/{method}" if f"methods/{method}" in recipes() else method
        bases.append(Cell(method, shared.on_top_of(recipe)))
    return bases


def _as_text(value: Any) -> str:
    """Return a strategy or one of its arguments as text. A live part is written as the call that made it."""
    if isinstance(value, Component):
        arguments = ", ".join(f"{key}={_as_text(argument)}" for key, argument in value.arguments().items())
        return f"{type(value).__name__}({arguments})" if arguments else type(value).__name__
    wrapped = live.wrapped(value)
    return str(live.record(wrapped) if isinstance(wrapped, live.Live) else wrapped)
