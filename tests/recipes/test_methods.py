"""Every shipped YAML through the real command."""

import json
import math
from pathlib import Path

import pytest
import torch

from support import (
    METHODS,
    TINY,
    assert_bound_follows,
    assert_pcr_beats_chance,
    assert_same_runs,
    metrics,
    miniature,
    recipe,
    spawn,
    weights,
)

WITHOUT_BATCHNORM = ["adclr", "ibot", "pqcl", "selfpatch"]
SAME_REGION = ["adclr", "detcon", "dupr", "ibot", "pqcl"]  # a patch is paired with itself, so no pair joins two labels
TERM_WEIGHTS = {
    "adclr": {"main": 0.5, "image": 1},
    "densecl": {"main": 0.5, "image": 0.5},
    "dupr": {"main": 1, "patch_c4": 1, "image": 1, "image_c4": 0.7, "image_c3": 0.4, "image_c2": 0.1},
    "ibot": {"main": 1, "image": 1},
    "pqcl": {"main": 1, "masked": 1, "image": 1},
    "selfpatch": {"main": 0.1, "image": 1},
    "vicregl": {"main": 0.25, "features": 0.25, "image": 0.75},
}


def assert_diagnosed(name, row):
    """Check the row of a method's miniature against what its paper and the colored blocks imply."""
    assert math.isfinite(row["train/loss"])
    if name in TERM_WEIGHTS:
        total = sum(weight * row[f"train/{term}/loss"] for term, weight in TERM_WEIGHTS[name].items())
        assert row["train/loss"] == pytest.approx(total, rel=1e-4)
    assert (row["pairs/alpha"] == 0) == (name in SAME_REGION)
    assert_bound_follows(row)
    assert row["features/pool_size"] == 5 * 3 * 3
    assert_pcr_beats_chance(row, images=5)
    assert row["probe/miou"] > 0.8, "color alone tells the classes apart"


@pytest.mark.parametrize("name", METHODS)
def test_a_method_trains_and_is_diagnosed(cli, masked_folder, name):
    result = cli("fit", *miniature(name, masked_folder), "--run_dir", "a")
    row = metrics("a")[0]
    assert_diagnosed(name, row)
    if row["pairs/mu_k1"] is None or row["pairs/bound"] is None:
        assert "pairs/mu_k1: undefined" in result.err or "pairs/bound: undefined" in result.err


@pytest.mark.parametrize(
    ("name", "patches", "per_patch"),
    [
        ("synthetic", 7 * 14 * 14, pytest.approx(40**2 / 196)),
        # A disc of 0.7 diagonals holds 3.1 cells, and from half to all of a crop is in the other.
        ("folder", 5 * 6 * 6, pytest.approx(0.75 * 3.1, abs=0.25 * 3.1)),
        ("imagenet", 5 * 14 * 14, 1),
    ],
    ids=["synthetic", "folder", "imagenet"],
)
def test_the_overlay_fits_the_other_recipes(cli, masked_folder, name, patches, per_patch):
    data = TINY[2:6] if name == "synthetic" else ("--data.root", masked_folder, "--data.probe_size", "[32, 32]")
    short = ("--trainer.max_steps", 1, "--trainer.num_sanity_val_steps", 0, "--data.batch_size", 2, *TINY[-2:])
    result = json.loads(cli("fit", "--config", name, "--config", "cpu", *data, *short, "--json").out)
    assert (result["features/pool_size"], result["pairs/per_patch"]) == (patches, per_patch)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("strategy", ["Neighborhood", "Nearest"])
def test_swapping_the_strategy(cli, masked_folder, name, strategy):
    flags = {"model.strategy": strategy, "vars.view": 64}
    if name == "spectral_global" or (name in ("soco", "adclr", "detcon") and strategy == "Neighborhood"):
        error = cli("fit", *miniature(name, masked_folder, flags), status=2).err
        reasons = {"spectral_global": "compares whole images", "detcon": "an index is a different region"}
        assert reasons.get(name, "needs patches on a grid") in error
        return
    model, batch = recipe(name, masked_folder, flags)
    output = model.eval()(batch)
    pairs, terms = output["pairs"]["main"], TERM_WEIGHTS.get(name, {"main": model.terms["main"].weight})
    torch.testing.assert_close(output["loss"], sum(weight * output["losses"][term] for term, weight in terms.items()))
    if strategy == "Nearest":
        assert torch.equal(pairs.degrees(), pairs.anchor.valid.float())
    else:
        cells = torch.cartesian_prod(*map(torch.arange, pairs.anchor.grid))
        near = (cells[:, None] - cells).abs().amax(dim=-1) <= 1
        assert torch.equal(pairs.weights() > 0, near & pairs.anchor.valid[:, :, None] & pairs.target.valid[:, None])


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
        assert_diagnosed(name, metrics(name)[0])
    assert sum("queue" in key for key in weights("densecl")) == 2
    for name in WITHOUT_BATCHNORM:
        cli(*command(name, f"{name}-alone"))
        assert_same_runs(f"{name}-alone", name)
