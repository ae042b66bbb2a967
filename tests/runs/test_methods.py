"""Every shipped YAML through the real command."""

import json
from pathlib import Path

import pytest
import torch

from support import METHODS, TINY, assert_same_runs, metrics, miniature, recipe, spawn, weights

WITHOUT_BATCHNORM = ["adclr", "ibot", "pqcl", "selfpatch"]


@pytest.mark.parametrize("name", METHODS)
def test_a_method_trains_and_is_diagnosed(cli, masked_folder, name):
    result = cli("fit", *miniature(name, masked_folder), "--run_dir", "a")
    row = metrics("a")[0]
    assert all(row[key] is not None for key in ("train/loss", "pairs/alpha", "features/pcr", "probe/miou"))
    if row["pairs/mu_k1"] is None or row["pairs/bound"] is None:
        assert "pairs/mu_k1: undefined" in result.err or "pairs/bound: undefined" in result.err


@pytest.mark.parametrize("name", ["synthetic", "folder", "imagenet"])
def test_the_overlay_fits_the_other_recipes(cli, masked_folder, name):
    data = TINY[2:6] if name == "synthetic" else ("--data.root", masked_folder, "--data.probe_size", "[32, 32]")
    short = ("--trainer.max_steps", 1, "--trainer.num_sanity_val_steps", 0, "--data.batch_size", 2, *TINY[-2:])
    assert (
        json.loads(cli("fit", "--config", name, "--config", "cpu", *data, *short, "--json").out)["pairs/per_patch"] > 0
    )


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("strategy", ["Neighborhood", "Nearest"])
def test_swapping_the_strategy(cli, masked_folder, name, strategy):
    flags = {"model.strategy": strategy, "vars.view": 64}
    if name == "spectral_global" or (name in ("soco", "adclr") and strategy == "Neighborhood"):
        error = cli("fit", *miniature(name, masked_folder, flags), status=2).err
        assert ("compares whole images" if name == "spectral_global" else "needs patches on a grid") in error
        return
    model, batch = recipe(name, masked_folder, flags)
    output = model.eval()(batch)
    degrees = output["pairs"]["main"].degrees()
    assert output["loss"].isfinite()
    assert degrees.max() == 1 if strategy == "Nearest" else degrees.max() >= 4


def test_the_papers_windows_are_one_flag(cli, masked_folder):
    command = ("inspect", *miniature("simple_pixpro", masked_folder, {"vars.view": 112}), "--json")
    results = json.loads(cli(*command, "--sweep", "model.predictor.size=1,3,5,all").out)["results"]
    for key, sign in (("pairs/per_patch", 1), ("pairs/alpha", 1), ("pairs/mu_k1", -1)):
        assert (sign * torch.tensor([row[key] for row in results]).diff() > 0).all()


@pytest.mark.slow
def test_every_method_on_two_processes(cli, masked_folder):
    """One launch runs them all. Without BatchNorm the result must be that of one process, drop path included."""

    def command(name, directory, *flags):
        sgd = ("--model.optimizer", "SGD", "--model.optimizer.lr", "0.001")  # Adam would magnify rounding
        return [
            "fit",
            *miniature(name, masked_folder),
            *sgd,
            "--trainer.accelerator",
            "cpu",
            "--run_dir",
            directory,
            *flags,
        ]

    commands = [command(name, name, "--trainer.devices", "2", "--data.batch_size", "2") for name in METHODS]
    Path("all.py").write_text(
        f"from dclfw.cli import main\nassert [main(c) for c in {commands!r}] == {[0] * len(METHODS)}"
    )
    spawn("-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2, "all.py")
    for name in METHODS:
        assert all(metrics(name)[0][key] is not None for key in ("train/loss", "pairs/alpha", "features/pcr"))
    assert sum("queue" in key for key in weights("densecl")) == 2
    for name in WITHOUT_BATCHNORM:
        cli(*command(name, f"{name}-alone"))
        assert_same_runs(f"{name}-alone", name)
