"""Redoing a result of the paper."""

from dclfw.base.errors import UserError, did_you_mean
from dclfw.config.request import Configs, Overrides, PathLike, Request
from dclfw.engine.results import Result
from dclfw.engine.run_dir import RunDir
from dclfw.engine.scope import job
from dclfw.studies.measures import guide, references
from dclfw.studies.paper import figure2, figure3, table1, table3, theorem

# The module of each study, which has a function `run`.
_STUDIES = {
    "table1": table1,
    "table3": table3,
    "guide": guide,
    "references": references,
    "figure2": figure2,
    "figure3": figure3,
    "theorem": theorem,
}


@job()
def reproduce(study: str, overrides: Overrides = None, run_dir: PathLike | None = None, config: Configs = ()) -> Result:
    """Redo one of the paper's tables or figures. The same call on the same ``run_dir`` resumes it."""
    if study not in _STUDIES:
        raise UserError(f"reproduce needs the name of a study first, not '{study}'. {did_you_mean(study, _STUDIES)}")
    request = Request.of(config, overrides, run_dir=run_dir)
    directory = RunDir(request.take("run_dir", str, f"runs/{study}"), study)
    with directory.owned():
        return _STUDIES[study].run(request, directory.path)
