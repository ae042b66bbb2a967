"""What the command itself does: help, listings and exit status."""

import json
import sys
from types import SimpleNamespace

import pytest

from dclfw import __version__
from support import REPO, TINY, spawn


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_help_on_evaluate_does_not_import_torch():
    spawn("-c", "import sys, dclfw.cli as c; c.main(['evaluate', '--help']); assert 'torch' not in sys.modules")


def test_help_and_version_do_not_import_torch():
    code = "from dclfw.cli import main; import sys; [main(a) for a in ([], ['--version'], ['fit', '-h'], ['configs'])]"
    out = spawn("-c", f"{code}; assert 'torch' not in sys.modules").out
    assert all(text in out for text in ("validate", __version__, "--model.strategy", "methods/spectral_pixcontrast"))


def test_an_unknown_command(cli):
    assert "Did you mean 'fit'?" in cli("fitt", status=2).err


def test_lightnings_late_complaints_have_no_traceback(cli):
    assert "val_check_interval" in cli("fit", *TINY, "--trainer.val_check_interval", 50, status=2).err


def test_plugins_lists_and_describes(cli):
    listing = cli("plugins", "--plugins", REPO / "strategies/gaussian_window.py").out
    assert all(name in listing for name in ("Circulant", "MSEContrast", "FolderData", "[gaussian_window]"))
    assert "circular = False" in cli("plugins", "Neighborhood").out
    assert "max_epochs" in cli("fit", "--trainer.help").out


def test_help_on_score_and_export_does_not_import_torch():
    calls = "main(['score', '--help']); main(['export', '--help'])"
    out = spawn("-c", f"import sys; from dclfw.cli import main; {calls}; assert 'torch' not in sys.modules").out
    assert "--data.root" in out
    assert "--format" in out


def test_the_dashboard_is_saved_only_when_logged_in(cli, monkeypatch):
    assert "wandb login" in cli("dashboard", status=2).err
    assert "pairs/mu_k1" in json.loads(cli("dashboard", "--json").out)["The trade-off"]["Eigenvalue"]
    monkeypatch.setattr("dclfw.commands.dashboard.choose_mode", lambda mode: "online")
    monkeypatch.setattr("wandb_workspaces.workspaces.Workspace.save", lambda view: SimpleNamespace(url=view.entity))
    assert "at team" in cli("dashboard", "--entity", "team").out
