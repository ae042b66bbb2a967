"""``dclfw dashboard``."""

import argparse
import json
from collections.abc import Sequence
from typing import Any

from dclfw.errors import UserError
from dclfw.reports.panels import CURVES, PICTURES


def run(args: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("dclfw dashboard", description="Create a W&B workspace for dclfw's runs.")
    parser.add_argument("--entity", help="the user or team (yours)")
    parser.add_argument("--project", default="dclfw", help="the project (dclfw)")
    parser.add_argument("--json", action="store_true", help="print the sections and their keys, and create nothing")
    options = parser.parse_args(args)
    if options.json:
        print(json.dumps({**CURVES, "Pictures": {title: [key] for key, title in PICTURES.items()}}))
        return
    import wandb

    from dclfw.callbacks.wandb_logger import choose_mode

    view = workspace(options.entity or "", options.project)
    if choose_mode("auto") != "online":
        raise UserError(
            "A workspace lives on the W&B server. Run `wandb login`, and unset WANDB_MODE if it is set. "
            "Without an account, open report.html in a run's directory: it has the same panels."
        )
    try:
        view.entity = options.entity or wandb.Api(timeout=30).default_entity
        print(f"The workspace is at {view.save().url}")
    except Exception as error:
        raise UserError(
            f"W&B did not take the workspace: {error}. Check --entity, and that the project exists."
        ) from error


def workspace(entity: str, project: str) -> Any:
    try:
        import wandb_workspaces.reports.v2 as reports
        import wandb_workspaces.workspaces as workspaces
    except ImportError as error:
        raise UserError('This needs wandb-workspaces. In a clone of dclfw, run: pip install ".[dashboard]"') from error

    panels: dict[str, list[Any]] = {
        section: [reports.LinePlot(title=title, x="epoch", y=list(keys)) for title, keys in curves.items()]
        for section, curves in CURVES.items()
    }
    panels["The trade-off"].append(reports.ScatterPlot(title="All runs", x="pairs/mu_k1", y="pairs/alpha"))
    panels["Pictures"] = [reports.MediaBrowser(title=title, media_keys=[key]) for key, title in PICTURES.items()]
    sections = [workspaces.Section(name=name, panels=own, is_open=True) for name, own in panels.items()]
    return workspaces.Workspace(entity=entity, project=project, name="dclfw", sections=sections)
