"""``dclfw compare``: which of several strategies or methods to use."""

from collections.abc import Sequence
from typing import Any

from dclfw.base.errors import UserError
from dclfw.config import live
from dclfw.config.recipes import recipes
from dclfw.config.request import Configs, Overrides, PathLike, Request
from dclfw.core.component import Component
from dclfw.engine.arguments import split_options
from dclfw.engine.results import Comparison
from dclfw.engine.run_dir import RunDir
from dclfw.engine.scope import job
from dclfw.options.commands import CompareOptions
from dclfw.studies.comparison import compare_candidates


@job()
def compare(
    config: Configs = (),
    overrides: Overrides = None,
    run_dir: PathLike | None = None,
    *,
    strategies: Sequence[Any] | None = None,
    methods: Sequence[str] | None = None,
    seeds: int | None = None,
    workers: int | None = None,
    halving: bool | None = None,
) -> Comparison:
    """Train several ``strategies``, as text or live, or several ``methods``, and say which to use.

    Each gets ``seeds`` runs, of which ``workers`` run at once. The same call on the same ``run_dir`` resumes.
    With ``halving``, the worse half is dropped again and again, in about a quarter of the steps.
    """
    request = Request.of(
        config,
        overrides,
        run_dir=run_dir,
        strategies=strategies,
        methods=methods,
        seeds=seeds,
        workers=workers,
        halving=halving,
    )
    options, shared = split_options(request, CompareOptions)
    candidates = _candidates(options, shared)
    directory = RunDir(options.run_dir, "compare", (list(candidates), shared.configs, str(shared.overrides)))
    with directory.owned():
        return compare_candidates(candidates, directory.path, options.seeds, options.workers, options.halving)


def _candidates(options: CompareOptions, shared: Request) -> dict[str, Request]:
    """Return the request of each strategy or method, by its name."""
    if bool(options.strategies) == bool(options.methods):
        raise UserError('Give either --strategies, such as Identity "Neighborhood(size=3)", or --methods.')
    named = []
    for strategy in options.strategies:
        named.append((_as_text(strategy), shared.plus({"model.strategy": strategy})))
    for method in options.methods:
        recipe = f"methods/{method}" if f"methods/{method}" in recipes() else method
        named.append((method, shared.on_top_of(recipe)))

    candidates: dict[str, Request] = {}
    for name, request in named:
        if name in candidates:
            raise UserError(f"{name} is listed twice. Use --seeds for repeats.")
        candidates[name] = request
    return candidates


def _as_text(value: Any) -> str:
    """Return a strategy or one of its arguments as text. A live part is written as the call that made it."""
    if isinstance(value, Component):
        arguments = ", ".join(f"{key}={_as_text(argument)}" for key, argument in value.arguments().items())
        return f"{type(value).__name__}({arguments})" if arguments else type(value).__name__
    wrapped = live.wrapped(value)
    return str(live.record(wrapped) if isinstance(wrapped, live.Live) else wrapped)
