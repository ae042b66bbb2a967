"""Agreement in runs: the same everywhere, and a judge where there are no masks."""

import json
import os
from pathlib import Path

import pytest
import torch

import dclfw
from dclfw import runs
from support import TWO, metrics, spawn

KEY = "features/agreement"
AS_IN_SCORE = {"data.probe_size": [192, 256]}
SMALL = {"model.encoder.name": "test_resnet", "vars.view": 48, "data.batch_size": 4, "data.epoch_size": 8}
SMALL |= {"data.probe_size": [32, 32], "trainer.max_epochs": 1, "wandb.mode": "disabled", "pictures.every_n_epochs": 0}


def fit(root, **more):
    """Return the command for a small run on the images in ``root``, whose reference is the network "other"."""
    settings = {**SMALL, "data.root": root / "images", "pairs.reference": root / "other", **more}
    return "fit", "--config", "folder", *(f"--{key}={value}" for key, value in settings.items())


@pytest.mark.slow
def test_fit_validate_and_score_give_one_value_and_the_reference_runs_once(cli, unlabelled):
    os.environ["DCLFW_CACHE"] = "cache"
    cli(*fit(unlabelled, **AS_IN_SCORE), "--trainer.max_epochs", 2, "--run_dir", "a")
    (entry,) = Path("cache/clusters").glob("*.safetensors")
    first_written = entry.stat().st_mtime_ns
    checked = runs.validate("a/config.yaml", ckpt_path="a/checkpoints/last.ckpt")
    scored = runs.score("a", {"data.root": unlabelled / "images", "pairs.reference": unlabelled / "other", "size": 48})
    assert metrics("a")[1][KEY] == pytest.approx(checked.metrics[KEY]) == scored.metrics[KEY]
    assert metrics("a")[1][KEY] != metrics("a")[-1][KEY]
    assert [path.stat().st_mtime_ns for path in Path("cache/clusters").glob("*.safetensors")] == [first_written]


@pytest.mark.slow
def test_two_processes_give_the_same_value(cli, unlabelled):
    cli(*fit(unlabelled, **AS_IN_SCORE), "--run_dir", "one")
    check = ("validate", "--config", "one/config.yaml", "--ckpt_path", "one/checkpoints/last.ckpt", "--json")
    assert json.loads(spawn("-m", "dclfw", *check, *TWO).out)[KEY] == pytest.approx(metrics("one")[0][KEY])


def scripted(monkeypatch, *values):
    scores = iter(values)
    monkeypatch.setattr("dclfw.features.reference_clusters.agreement_from", lambda *_: next(scores))


def test_from_scratch_it_chooses_the_weights(cli, unlabelled, monkeypatch):
    scripted(monkeypatch, 0.5, 0.7, 0.6)
    result = cli(*fit(unlabelled), "--run_dir", "a", "--trainer.max_epochs", 2)
    assert "from 0.500 to 0.600" in " ".join(result.out.split())
    assert torch.load("a/checkpoints/best.ckpt")["epoch"] == 0
    assert metrics("a")[1]["health/agreement_gain_low"] < metrics("a")[1]["health/agreement_gain_high"]
    assert "best.ckpt" in cli("export", "a", "--format", "timm", "--out", "out").out


def test_from_trained_weights_it_chooses_nothing(cli, unlabelled, monkeypatch):
    scripted(monkeypatch, 0.5, 0.2)
    result = json.loads(cli(*fit(unlabelled, init_from=unlabelled / "start"), "--run_dir", "a", "--json").out)
    assert "worse than the start" not in result["health"]
    assert not Path("a/checkpoints/best.ckpt").exists()
    assert "last.ckpt" in cli("export", "a", "--format", "timm", "--out", "out").out


def test_with_masks_the_probe_still_decides(cli, unlabelled, masked_folder, monkeypatch):
    scripted(monkeypatch, 0.9, 0.1)
    flags = {"init_from": unlabelled / "start", "data.monitor_root": masked_folder}
    scores = iter((0.2, 0.3))
    monkeypatch.setattr("dclfw.metrics.scores.probe.LinearProbe.compute", lambda _: {"miou": next(scores)})
    result = json.loads(cli(*fit(unlabelled, **flags), "--run_dir", "a", "--json").out)
    assert "worse than the start" not in result["health"]
    assert torch.load("a/checkpoints/best.ckpt")["global_step"] == 2


@pytest.mark.parametrize("role", ["start", pytest.param("teacher", marks=pytest.mark.slow)])
def test_a_reference_that_has_a_part_in_the_run_judges_nothing(unlabelled, role, caplog):
    teacher = {"model": "MSEContrast", "model.teacher": dclfw.FrozenTeacher(unlabelled / "start", patches=12)}
    teacher |= {"model.projector": dclfw.MLP(None), "model.predictor": None}
    settings = {**SMALL, "data.root": unlabelled / "images", "pairs.reference": unlabelled / "start"}
    settings |= {"init_from": unlabelled / "start"} if role == "start" else teacher
    for epochs in (1, 2):
        run = runs.fit("folder", {**settings, "data.probe_size": (96, 96), "trainer.max_epochs": epochs}, "a")
    assert caplog.text.count(f"also the {role}") == 2
    assert (run.metrics["health/circular_reference"], Path("a/checkpoints/best.ckpt").exists()) == (1, False)
    assert "worse than the start" not in run.health
