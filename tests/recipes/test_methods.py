"""Every shipped YAML through the real command."""

import json
import math
from pathlib import Path

import pytest
import torch

from dclfw import DenseContrast
from support import (
    METHODS,
    TINY,
    UNMEASURED,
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
SWAPS = [(name, strategy) for name in METHODS for strategy in ("Neighborhood", "Nearest")]
REFUSED_SWAPS = {
    ("spectral_global", "Neighborhood"): "whole images",
    ("spectral_global", "Nearest"): "whole images",
    ("detcon", "Neighborhood"): "by index",
    ("soco", "Neighborhood"): "on a grid",
    ("adclr", "Neighborhood"): "on a grid",
}


def slow_except(quick, cases):
    """Mark all but the ``quick`` cases as slow."""
    return [
        pytest.param(*(case if isinstance(case, tuple) else [case]), marks=() if case in quick else pytest.mark.slow)
        for case in cases
    ]


def assert_diagnosed(name, run_dir):
    """Check a run of a method's miniature against what its paper and the colored blocks imply."""
    row = metrics(run_dir)[0]
    model = DenseContrast.load_from_checkpoint(Path(run_dir, "checkpoints", "last.ckpt"))
    torch.testing.assert_close(dict(model.state_dict()), dict(weights(run_dir)), rtol=0, atol=0)
    assert math.isfinite(row["train/loss"])
    if len(model.terms) > 1:
        total = sum(term.weight * row[f"train/{term_name}/loss"] for term_name, term in model.terms.items())
        assert row["train/loss"] == pytest.approx(total, rel=1e-4)
    assert (row["pairs/alpha"] == 0) == (name in SAME_REGION)
    assert_bound_follows(row)
    assert row["features/pool_size"] == 5 * 3 * 3
    assert_pcr_beats_chance(row, images=5)
    assert row["probe/miou"] > 0.8, "the features keep the colors, which alone tell the classes apart"


@pytest.mark.parametrize("name", slow_except(["detcon", "ibot"], METHODS))
def test_a_method_trains_is_diagnosed_and_loads_again(cli, masked_folder, name):
    result = cli("fit", *miniature(name, masked_folder), "--trainer.num_sanity_val_steps", 0, "--run_dir", "a")
    assert_diagnosed(name, "a")
    row = metrics("a")[0]
    if row["pairs/mu_k1"] is None or row["pairs/bound"] is None:
        assert "pairs/mu_k1: undefined" in result.err or "pairs/bound: undefined" in result.err


@pytest.mark.parametrize(
    ("name", "patches", "per_patch"),
    [
        pytest.param("synthetic", 7 * 14 * 14, pytest.approx(40**2 / 196), marks=pytest.mark.slow),
        # A disc of 0.7 diagonals holds 3.1 cells, and from half to all of a crop is in the other.
        ("folder", 5 * 6 * 6, pytest.approx(0.75 * 3.1, abs=0.25 * 3.1)),
        pytest.param("imagenet", 5 * 14 * 14, 1, marks=pytest.mark.slow),
    ],
    ids=["synthetic", "folder", "imagenet"],
)
def test_the_overlay_fits_the_other_recipes(cli, masked_folder, name, patches, per_patch):
    data = TINY[2:6] if name == "synthetic" else ("--data.root", masked_folder, "--data.probe_size", "[32, 32]")
    short = ("--trainer.max_steps", 1, "--data.batch_size", 2, "--pictures.every_n_epochs", 0, *UNMEASURED, *TINY[-2:])
    result = json.loads(cli("fit", "--config", name, "--config", "cpu", *data, *short, "--json").out)
    assert (result["features/pool_size"], result["pairs/per_patch"]) == (patches, per_patch)


@pytest.mark.parametrize(("name", "strategy"), slow_except([("adclr", "Neighborhood")], REFUSED_SWAPS))
def test_a_strategy_that_does_not_suit_a_method_is_refused(cli, masked_folder, name, strategy):
    error = cli("fit", *miniature(name, masked_folder, {"model.strategy": strategy}), status=2).err
    assert REFUSED_SWAPS[name, strategy] in error


@pytest.mark.parametrize(
    ("name", "strategy"),
    slow_except(
        [("vicregl", "Neighborhood"), ("ibot", "Nearest")], [swap for swap in SWAPS if swap not in REFUSED_SWAPS]
    ),
)
def test_swapping_the_strategy(masked_folder, name, strategy):
    model, batch = recipe(name, masked_folder, {"model.strategy": strategy, "vars.view": 64})
    output = model.eval()(batch)
    total = sum(term.weight * output["losses"][term_name] for term_name, term in model.terms.items())
    torch.testing.assert_close(output["loss"], total)
    pairs = output["pairs"]["main"]
    if strategy == "Nearest":
        assert torch.equal(pairs.degrees(), pairs.anchor.valid.float())
    else:
        cells = torch.cartesian_prod(*map(torch.arange, pairs.anchor.grid))
        near = (cells[:, None] - cells).abs().amax(dim=-1) <= 1
        assert torch.equal(pairs.weights() > 0, near & pairs.anchor.valid[:, :, None] & pairs.target.valid[:, None])


@pytest.mark.slow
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
        if name in WITHOUT_BATCHNORM:
            flags += ("--vars.head_norm", "none")  # which the cpu overlay sets to batch
        where = ("--trainer.accelerator", "cpu", "--run_dir", directory)
        return ["fit", *miniature(name, masked_folder), *sgd, *where, *flags]

    commands = [command(name, name, "--trainer.devices", "2", "--data.batch_size", "2") for name in METHODS]
    Path("all.py").write_text(
        f"from dclfw.cli import main\nassert [main(c) for c in {commands!r}] == {[0] * len(METHODS)}"
    )
    spawn("-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2, "all.py")
    for name in METHODS:
        assert_diagnosed(name, name)
    assert sum("queue" in key for key in weights("densecl")) == 2
    for name in WITHOUT_BATCHNORM:
        cli(*command(name, f"{name}-alone"))
        assert_same_runs(f"{name}-alone", name)
