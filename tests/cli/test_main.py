"""What the command itself does: help, listings and exit status."""

import json
import re
import sys
from types import SimpleNamespace

import pytest

from dclfw import __version__
from dclfw.options.commands import COMMANDS
from support import BARE, REPO, spawn


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_help_the_version_and_the_recipes_do_not_import_torch():
    lines = [[], ["--version"], ["configs"], *([name, "--help"] for name in COMMANDS)]
    code = f"import sys; from dclfw.cli import main; assert not any(main(line) for line in {lines})"
    out = spawn("-c", f"{code}; assert not {{'torch', 'lightning'}} & sys.modules.keys()").out
    assert all(text in out for text in ("validate", __version__, "--model.strategy", "methods/spectral_pixcontrast"))


def test_help_lists_each_command_under_exactly_one_task(cli):
    _usage, _purpose, *tasks, _start = cli("--help").out.split("\n\n")
    assert all(re.fullmatch(r"\S.*:(\n  \w+ +\S.*)+", task) for task in tasks)
    listed = [line.split()[0] for task in tasks for line in task.splitlines()[1:]]
    assert sorted(listed) == sorted(COMMANDS)


def test_lightnings_late_complaints_have_no_traceback(cli):
    assert "val_check_interval" in cli("fit", *BARE, "--trainer.val_check_interval", 50, status=2).err


def test_plugins_lists_and_describes(cli):
    listing = cli("plugins", "--plugins", REPO / "strategies/gaussian_window.py").out
    assert all(name in listing for name in ("Circulant", "MSEContrast", "FolderData", "[gaussian_window]"))
    assert "circular = False" in cli("plugins", "Neighborhood").out
    assert "max_epochs" in cli("fit", "--trainer.help").out


def test_the_dashboard_is_saved_only_when_logged_in(cli, monkeypatch):
    assert "wandb login" in cli("dashboard", status=2).err
    assert "pairs/mu_k1" in json.loads(cli("dashboard", "--json").out)["The trade-off"]["Eigenvalue"]
    monkeypatch.setattr("dclfw.commands.dashboard.choose_mode", lambda mode: "online")
    monkeypatch.setattr("wandb_workspaces.workspaces.Workspace.save", lambda view: SimpleNamespace(url=view.entity))
    assert "at team" in cli("dashboard", "--entity", "team").out
