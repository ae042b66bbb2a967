"""``dclfw dashboard``: a W&B workspace with the panels of a run's report."""

import wandb

from dclfw.base.errors import UserError
from dclfw.config.request import Overrides, Request
from dclfw.engine.arguments import only_options
from dclfw.engine.results import Result
from dclfw.loggers.wandb_logger import choose_mode
from dclfw.options.commands import DashboardOptions
from dclfw.reports.dashboard import workspace
from dclfw.reports.panels import CURVES, PICTURES

_TIMEOUT_SECONDS = 30


def dashboard(overrides: Overrides = None, create: bool = True) -> Result:
    """Create a workspace for the "entity" and "project" in ``overrides``, or without ``create`` list its panels."""
    options = only_options(Request.of((), overrides), DashboardOptions, "dashboard")
    sections = {**CURVES, "Pictures": {title: [key] for key, title in PICTURES.items()}}
    if not create:
        return Result(None, {}, sections, [])
    view = workspace(options.entity or "", options.project)
    if choose_mode("auto") != "online":
        raise UserError(
            "A workspace lives on the W&B server. Run `wandb login`, and unset WANDB_MODE if it is set. "
            "Without an account, open report.html in a run's directory: it has the same panels."
        )
    try:
        view.entity = options.entity or wandb.Api(timeout=_TIMEOUT_SECONDS).default_entity
        url = view.save().url
    except Exception as error:
        raise UserError(
            f"W&B did not take the workspace: {error}. Check --entity, and that the project exists."
        ) from error
    return Result(None, {}, sections, [f"The workspace is at {url}"])
