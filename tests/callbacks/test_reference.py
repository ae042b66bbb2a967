"""Agreement in runs: the same everywhere, and a judge where there are no masks."""

import json
import os
from pathlib import Path

import pytest
import torch

import dclfw
from dclfw import runs
from support import MINIATURE, TWO, metrics, miniature, spawn

KEY, SMALL_RECIPE = "features/agreement", ["methods/spectral_pixcontrast", "cpu"]


def fit(root, reference="other", **more):
    settings = {"pairs.reference": root / reference, "data.probe_size": [192, 256], **more}
    return "fit", *miniature("spectral_pixcontrast", root / "images", settings)


def test_fit_validate_and_score_give_one_value_and_the_reference_runs_once(cli, unlabelled, monkeypatch):
    os.environ["DCLFW_CACHE"], calls, cluster = "cache", [], dclfw.metrics.pseudo_labels.cluster_maps
    monkeypatch.setattr(
        "dclfw.features.reference_clusters.cluster_maps", lambda *args: calls.append(args[1]) or cluster(*args)
    )
    cli(*fit(unlabelled), "--trainer.max_epochs", 2, "--run_dir", "a")
    checked = runs.validate("a/config.yaml", ckpt_path="a/checkpoints/last.ckpt")
    scored = runs.score("a", {"data.root": unlabelled / "images", "pairs.reference": unlabelled / "other", "size": 48})
    assert metrics("a")[1][KEY] == pytest.approx(checked.metrics[KEY]) == scored.metrics[KEY]
    assert (calls, metrics("a")[1][KEY] != metrics("a")[-1][KEY]) == ([16, 32], True)


@pytest.mark.slow
def test_two_processes_give_the_same_value(cli, unlabelled):
    cli(*fit(unlabelled), "--run_dir", "one")
    check = ("validate", "--config", "one/config.yaml", "--ckpt_path", "one/checkpoints/last.ckpt", "--json")
    assert json.loads(spawn("-m", "dclfw", *check, *TWO).out)[KEY] == pytest.approx(metrics("one")[0][KEY])


def scripted(monkeypatch, *values):
    scores = iter(values)
    monkeypatch.setattr("dclfw.features.reference_clusters.ReferenceLabels.agreement", lambda *_: next(scores))


def test_without_masks_it_chooses_the_best_checkpoint_and_finds_a_loss(cli, unlabelled, monkeypatch):
    scripted(monkeypatch, 0.5, 0.7, 0.6, 0.4)
    command = (*fit(unlabelled, init_from=unlabelled / "start"), "--run_dir", "a", "--trainer.max_epochs")
    assert "agreement with the reference went from 0.500 to 0.600" in " ".join(cli(*command, 2).out.split())
    assert "unreliable" in json.loads(cli(*command, 3, "--json").out)["health"]["worse than the start"]
    assert torch.load("a/checkpoints/best.ckpt")["epoch"] == 0
    warning = cli("export", "a", "--format", "timm", "--out", "out").err
    assert "agreement with the reference is 0.400" in warning
    assert all("agreement is unreliable" in text for text in (warning, Path("a/report.html").read_text()))


def test_with_masks_the_probe_still_decides(cli, unlabelled, masked_folder, monkeypatch):
    scripted(monkeypatch, 0.9, 0.1)
    flags = {"init_from": unlabelled / "start", "data.monitor_root": masked_folder}
    scores = iter((0.2, 0.3))
    monkeypatch.setattr("dclfw.metrics.probe.LinearProbe.compute", lambda _: {"miou": next(scores)})
    assert (
        "worse than the start"
        not in json.loads(cli(*fit(unlabelled, **flags), "--run_dir", "a", "--json").out)["health"]
    )
    assert torch.load("a/checkpoints/best.ckpt")["global_step"] == 2


@pytest.mark.parametrize("role", ["start", "teacher"])
def test_a_reference_that_has_a_part_in_the_run_judges_nothing(unlabelled, role, caplog):
    teacher = {"model": "MSEContrast", "model.teacher": dclfw.FrozenTeacher(unlabelled / "start", patches=12)}
    teacher |= {"model.projector": dclfw.MLP(None), "model.predictor": None}
    settings = {**MINIATURE, "data.root": unlabelled / "images", "pairs.reference": unlabelled / "start"}
    settings |= {"init_from": unlabelled / "start"} if role == "start" else teacher
    for epochs in (1, 2):
        run = runs.fit(SMALL_RECIPE, {**settings, "data.probe_size": (96, 96), "trainer.max_epochs": epochs}, "a")
    assert caplog.text.count(f"circular here, because the reference is also the {role}") == 2
    assert (run.metrics["health/circular_reference"], Path("a/checkpoints/best.ckpt").exists()) == (1, False)
    assert "worse than the start" not in run.health
