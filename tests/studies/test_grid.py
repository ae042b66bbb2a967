"""Sweeps in a comparison."""

import csv
import re
from pathlib import Path

import pytest
import torch

from dclfw import UserError, runs
from dclfw.config.merge import flat
from dclfw.config.recipes import read_config
from dclfw.studies.jobs import gpu_shares
from support import BARE, SMALL_BARE

ONE_SEED = ("--seeds", 1, "--run_dir", "c")


def settings_by_name(directory="c"):
    configs = [read_config(path) for path in Path(directory).glob("*/config.yaml")]
    return {config["wandb"]["config"]["candidate"]: flat(config) for config in configs}


def test_a_grid_crosses_its_sweeps_and_grows(cli, launched):
    strategies = ("--strategies", "Neighborhood", "Identity")
    err = cli("compare", *BARE, *strategies, "--sweep", "size=1:3:2", "--sweep", "model.mu=1e-1,2", *ONE_SEED).err
    assert "6 runs: 6 candidate(s) with 1 seed(s) each." in err
    found = {name: (own.get("model.strategy.size"), own["model.mu"]) for name, own in settings_by_name().items()}
    assert found == {
        **{f"Neighborhood model.mu={mu} size={size}": (size, mu) for mu in (0.1, 2) for size in (1, 3)},
        **{f"Identity model.mu={mu}": (None, mu) for mu in (0.1, 2)},
    }
    with Path("c/summary.csv").open() as file:
        rows = {row["candidate"]: row for row in csv.DictReader(file)}
    assert float(rows["Neighborhood model.mu=2 size=3"]["pairs/mu_k1"]) == pytest.approx(0.590541, abs=1e-5)
    assert Path("c/sweep-size.pdf").read_bytes().startswith(b"%PDF")

    launched.clear()
    err = cli("compare", *BARE, *strategies, "--sweep", "model.mu=0.1", "size=1,3,5", *ONE_SEED).err
    assert launched == ["Neighborhood model.mu=0.1 size=5, seed 0,"]
    assert re.search(r"The 1 run\(s\) that are left take about \d+ s", err)
    assert not Path("c/sweep-model.mu.png").exists()


def test_a_swept_length_is_not_made_equal(launched):
    runs.compare("synthetic", SMALL_BARE, "c", sweep="trainer.max_epochs=1,2", seeds=1)
    assert {name: own["trainer.max_epochs"] for name, own in settings_by_name().items()} == {
        "trainer.max_epochs=1": 1,
        "trainer.max_epochs=2": 2,
    }
    with pytest.raises(UserError, match="cannot sweep their length"):
        runs.compare(
            "synthetic", {**SMALL_BARE, "probe.every_n_epochs": 1}, "h", sweep="data.epoch_size=8,16", halving=True
        )


def test_a_sweep_of_the_loss_chooses_each_preset_and_keeps_its_own_arguments(launched):
    sweeps = ["model.temperature=0.5", "model.loss=SpectralLoss,InfoNCELoss,MSELoss"]
    runs.compare("synthetic", SMALL_BARE, "c", sweep=sweeps, seeds=1)
    assert {
        name: (own["model.class_path"], own.get("model.temperature")) for name, own in settings_by_name().items()
    } == {
        "model.loss=SpectralLoss": ("dclfw.SpectralContrast", None),
        "model.loss=InfoNCELoss model.temperature=0.5": ("dclfw.InfoNCEContrast", 0.5),
        "model.loss=MSELoss": ("dclfw.MSEContrast", None),
    }


def test_flags_mean_in_a_grid_what_they_mean_without_one(launched):
    flags = {**SMALL_BARE, "model.strategy.size": 7, "model.optimizer.lr": 0.02}
    sweeps = ["model.optimizer=SGD", "model.exclude_positives=true,false", "model.loss=InfoNCELoss,SpectralLoss"]
    runs.compare("synthetic", flags, "c", strategies=["Neighborhood(3)"], sweep=sweeps, seeds=1)
    found = settings_by_name().values()
    assert [(own["model.strategy.size"], own["model.optimizer.lr"]) for own in found] == [(3, 0.02)] * 3
    assert {own.get("model.exclude_positives") for own in found} == {True, False, None}


@pytest.mark.parametrize(
    ("sweeps", "message"),
    [
        (["size=1,3,4"], "Neighborhood size=4: .*odd"),
        (["sise=1,3"], "'size'"),
        (["model.mu=1,much"], "model.mu=much"),
        (["size=3,3.0"], "listed twice"),
        (["size=1", "model.strategy.size=3"], "swept twice"),
        (["model.strategy=AllPairs"], "would replace the --strategies"),
        (["seed_everything=1,2"], "Give --seeds"),
        (["size=1:99:2", "model.mu=1:99"], "9900 candidates"),
    ],
)
def test_a_mistake_in_any_cell_is_refused_before_the_first_run(launched, sweeps, message):
    with pytest.raises(UserError, match=message):
        runs.compare("synthetic", SMALL_BARE, "c", strategies=["Neighborhood", "Identity"], sweep=sweeps)
    assert not launched


@pytest.mark.parametrize(
    ("visible", "workers", "each", "shares"),
    [
        (None, 4, 1, [["0"], ["1"], ["2"], ["0"]]),
        ("7,5,GPU-a", 2, 1, [["7"], ["5"]]),
        (None, 2, 2, [["0", "1"], ["2", "0"]]),
        (None, 2, 3, [[], []]),
        (None, 2, 0, [[], []]),
        (None, 1, 1, [[]]),
    ],
)
def test_workers_take_the_visible_gpus_in_turn(monkeypatch, visible, workers, each, shares):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpu_shares(workers, each) == shares
