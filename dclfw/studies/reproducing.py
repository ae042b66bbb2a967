"""Redoing a result of the paper."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dclfw.config.request import Configs, Overrides, PathLike, Request
from dclfw.errors import UserError, did_you_mean
from dclfw.runs.results import Result, Table
from dclfw.runs.run_dir import RunDir
from dclfw.runs.scope import job

_STUDIES = ("table1", "table3", "guide", "references", "figure2", "figure3", "theorem")  # each has a module with `run`


@job()
def reproduce(study: str, overrides: Overrides = None, run_dir: PathLike | None = None, config: Configs = ()) -> Result:
    """Redo one of the paper's tables or figures. The same call on the same ``run_dir`` resumes it."""
    if study not in _STUDIES:
        raise UserError(f"reproduce needs the name of a study first, not '{study}'. {did_you_mean(study, _STUDIES)}")
    request = Request.of(config, overrides, run_dir=run_dir)
    directory = RunDir(request.take("run_dir", str, f"runs/{study}"), study)
    with directory.owned():
        return importlib.import_module(f"dclfw.studies.{study}").run(request, directory.path)


def findings(
    tables: dict[str, Table], data: dict[str, Any], files: Sequence[Path], remarks: Sequence[str] = ()
) -> Result:
    """Return a study's result, given its tables by title, the same as data, and the files that it wrote."""
    summary = [*(part for titled in tables.items() for part in titled), *remarks, *(f"Wrote {path}" for path in files)]
    return Result(files[0].parent, data, {**data, "files": [str(path) for path in files]}, summary)
