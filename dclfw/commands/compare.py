"""``compare``: which of several strategies or methods to use."""

from collections.abc import Sequence
from typing import Any

from dclfw.base.errors import UserError
from dclfw.config import live
from dclfw.config.merge import as_list
from dclfw.config.recipes import recipes
from dclfw.config.request import Configs, Overrides, PathLike, Request
from dclfw.core.component import Component
from dclfw.engine.results import Comparison
from dclfw.engine.run_dir import RunDir
from dclfw.engine.scope import job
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

    Each gets ``seeds`` runs (3), of which ``workers`` (1) run at once. The same call on the same ``run_dir`` resumes.
    With ``halving``, the worse half is dropped again and again, in about a quarter of the steps.
    """
    request = Request.of(
        config, overrides, run_dir=run_dir, strategies=strategies, methods=methods, seeds=seeds, workers=workers
    )
    halving = request.take("halving", bool, halving)
    strategies, methods = as_list(request.take("strategies", Any)), as_list(request.take("methods", Any))
    names = [each if isinstance(each, str) else _as_call(each) for each in (*strategies, *methods)]
    if bool(strategies) == bool(methods):
        raise UserError('Give either --strategies, such as Identity "Neighborhood(size=3)", or --methods.')
    if len(set(names)) < len(names):
        raise UserError(f"{max(names, key=names.count)} is listed twice. Use --seeds for repeats.")
    counts = request.take_count("seeds", 3), request.take_count("workers", 1)
    directory = RunDir(request.take("run_dir", str), "compare", (names, request.configs, str(request.overrides)))
    candidates = {name: request.plus({"model.strategy": each}) for name, each in zip(names, strategies, strict=False)}
    for name in methods:
        recipe = f"methods/{name}" if f"methods/{name}" in recipes() else name
        candidates[name] = request._replace(configs=[recipe, *request.configs])
    with directory.owned():
        return compare_candidates(candidates, directory.path, *counts, bool(halving))


def _as_call(strategy: Any) -> str:
    """Name a live strategy by the call that made it."""
    if not isinstance(strategy, Component):
        return str(live.record(wrapped) if isinstance(wrapped := live.wrapped(strategy), live.Live) else wrapped)
    shown = [f"{key}={_as_call(value)}" for key, value in strategy.arguments().items()]
    return type(strategy).__name__ + (f"({', '.join(shown)})" if shown else "")
