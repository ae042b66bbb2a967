"""The W&B workspace, which has the panels of a run's report."""

from typing import Any

from dclfw.base.errors import optional
from dclfw.reports.panels import CURVES, PICTURES, TRADE_OFF


def workspace(entity: str, project: str) -> Any:
    """Return the workspace, without contacting the server."""
    reports = optional("wandb_workspaces.reports.v2", "dashboard", "A workspace")
    workspaces = optional("wandb_workspaces.workspaces", "dashboard", "A workspace")
    panels: dict[str, list[Any]] = {}
    for section, curves in CURVES.items():
        panels[section] = [reports.LinePlot(title=title, x="epoch", y=list(keys)) for title, keys in curves.items()]
    panels[TRADE_OFF].append(reports.ScatterPlot(title="All runs", x="pairs/mu_k1", y="pairs/alpha"))
    panels["Pictures"] = [reports.MediaBrowser(title=title, media_keys=[key]) for key, title in PICTURES.items()]
    panels["Comparisons"] = [reports.WeavePanelSummaryTable(table_name="summary/table")]
    sections = [workspaces.Section(name=name, panels=shown, is_open=True) for name, shown in panels.items()]
    return workspaces.Workspace(entity=entity, project=project, name="dclfw", sections=sections)
