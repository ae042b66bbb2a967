"""The example plugins in the top-level folders strategies/, datamodules/ and callbacks/."""

import runpy
import sys

import numpy as np
import pytest

from dclfw.testing import check_strategy
from support import BARE, REPO, TINY, grid_patches, metrics


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_workspace_strategy(cli):
    strategy = runpy.run_path(REPO / "strategies/gaussian_window.py")["GaussianWindow"](1.0)
    check_strategy(strategy)
    row = strategy(*[grid_patches((1, 5))] * 2).matrix[0]
    assert row.tolist() == pytest.approx([1, np.exp(-0.5), np.exp(-2), np.exp(-4.5), 0])
    cli("fit", "--config", REPO / "strategies/gaussian_window.yaml", *BARE[2:], "--run_dir", "a")
    assert 0.176 < metrics("a")[0]["pairs/mu_k1"] < 0.59, "between the windows of 5 and 3"


def test_workspace_datamodule(cli):
    labels = np.random.default_rng(0).integers(0, 2, (10, 1, 1)).repeat(32, 1).repeat(32, 2)
    np.save("images.npy", (labels[..., None] * [200, 0, 90]).astype(np.uint8))
    np.save("labels.npy", labels)
    command = ("fit", "--config", REPO / "datamodules/array_data.yaml", "--data.images", "images.npy", *TINY[-4:])
    small = ("--vars.view", 32, "--data.epoch_size", 4, "--data.batch_size", 4, "--data.probe_size", "[32, 32]")
    cli(*command, *small, "--data.labels", "labels.npy", "--run_dir", "a")
    assert (metrics("a")[0]["pairs/alpha"], metrics("a")[0]["probe/accuracy"]) == (0, 1)
    assert "must have the shape" in cli(*command, "--data.labels", "images.npy", status=2).err


@pytest.mark.parametrize(("min_rank", "epochs"), [(1000, [0, 1]), (1, [0, 1, 2])])
def test_workspace_callback(cli, min_rank, epochs):
    overlay = ("--config", REPO / "callbacks/stop_on_collapse.yaml", "--trainer.callbacks.min_rank", min_rank)
    cli("fit", *BARE, *overlay, "--trainer.max_epochs", 3, "--run_dir", "a")
    assert list(metrics("a")) == epochs
