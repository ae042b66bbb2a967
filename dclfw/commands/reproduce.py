"""``dclfw reproduce``: redoing a result of the paper."""

from dclfw.base.errors import UserError, did_you_mean
from dclfw.config.request import Configs, Overrides, PathLike, Request
from dclfw.engine.arguments import split_options
from dclfw.engine.results import Result
from dclfw.engine.run_dir import RunDir
from dclfw.engine.scope import job
from dclfw.options.commands import ReproduceOptions
from dclfw.studies.measures import guide, pairs, references
from dclfw.studies.paper import figure2, figure3, table1, table3, theorem

# The function of each study that options/studies.py describes.
_STUDIES = {
    "table1": table1.run,
    "table3": table3.run,
    "guide": guide.run,
    "pairs": pairs.run,
    "references": references.run,
    "figure2": figure2.run,
    "figure3": figure3.run,
    "theorem": theorem.run,
}


@job()
def reproduce(study: str, overrides: Overrides = None, run_dir: PathLike | None = None, config: Configs = ()) -> Result:
    """Redo one of the paper's tables or figures. The same call on the same ``run_dir`` resumes it."""
    if study not in _STUDIES:
        raise UserError(f"There is no study '{study}'. {did_you_mean(study, _STUDIES)}")
    options, request = split_options(Request.of(config, overrides, run_dir=run_dir), ReproduceOptions)
    directory = RunDir(options.run_dir or f"runs/{study}", study)
    with directory.owned():
        return _STUDIES[study](request, directory.path)
