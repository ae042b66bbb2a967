"""The recipes `distill` and `adapt`, which train with a frozen teacher."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from frozen_teachers import SMALL, cached, maps_of
from lightning import Callback
from PIL import Image

import dclfw
from dclfw import UserError, load_backbone, runs
from hub_models import write_model
from support import metrics, weights, write_folder

UNMEASURED = {"trainer.max_epochs": 1, "probe.every_n_epochs": 0, "trainer.num_sanity_val_steps": 0}


@pytest.fixture(params=["distill", "adapt"])
def recipe(request, models, masked_folder):
    own = {
        "distill": {"model.encoder": {"name": "test_resnet", "pretrained": False}, "init_from": models / "cnn"}
        | {"model.teacher.model": models / "vit", "vars.view": 64, "vars.grid": 4},
        "adapt": {"init_from": models / "vit", "vars.view": 42, "model.fine_tuning.last_blocks": 2},
    }
    return request.param, {**SMALL, "data.root": masked_folder, **own[request.param]}


def test_on_a_cpu_with_bfloat16_a_recipe_trains_in_it_to_nearly_the_same_loss(recipe, monkeypatch):
    name, settings = recipe
    losses = []
    for has_bfloat16 in (False, True):
        monkeypatch.setattr("torch.cpu.get_capabilities", lambda has=has_bfloat16: {"avx512_bf16": has})
        losses.append(runs.fit(name, {**settings, **UNMEASURED}, f"run-{has_bfloat16}").metrics["train/loss"])
    assert 0 < abs(losses[0] - losses[1]) < 0.05


def test_training_starts_while_the_cache_fills_and_a_full_cache_changes_nothing(models, tmp_path, monkeypatch):
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    counts = []

    class Count(Callback):
        def on_train_batch_start(self, *args):
            counts.append(len(cached()))

    settings = {**SMALL, "data.root": write_folder(Path("data"), {"train": 12, "val": 3}), "trainer.max_epochs": 1}
    settings |= {"model.encoder": {"name": "test_resnet", "pretrained": False}, "model.teacher.model": models / "vit"}
    settings |= {"vars.view": 32, "vars.grid": 2, "model.teacher.center_images": 2, "probe.every_n_epochs": 0}
    cold, warm = (runs.fit("distill", {**settings, "trainer.callbacks+": Count()}, name) for name in ("cold", "warm"))
    assert (counts[0], counts[3:]) == (2, [15] * 3)
    torch.testing.assert_close(weights("cold"), weights("warm"), rtol=0, atol=0)
    assert metrics("cold") == metrics("warm")

    # Any other strategy may read the targets, so the start is then measured with them.
    full = runs.fit("distill", {**settings, "model.strategy": "Neighborhood(1)"}, "full").history[-1]
    start = cold.history[-1]
    assert ("val/loss" in full, "val/loss" in start, "val/loss" in warm.metrics) == (True, False, True)
    assert start == pytest.approx({key: full[key] for key in start})


@pytest.mark.slow
def test_a_recipe_resumes_exactly_and_does_not_store_its_teacher(recipe):
    class Stop(Callback):
        def on_train_batch_start(self, trainer, *args):
            if trainer.global_step == 4:
                raise KeyboardInterrupt

    name, settings = recipe
    whole = runs.fit(name, settings, "whole")
    with pytest.raises(KeyboardInterrupt):
        runs.fit(name, {**settings, "checkpoint_minutes": 0, "trainer.callbacks+": Stop()}, "cut")
    shutil.rmtree(Path(os.environ["DCLFW_CACHE"], "teachers"))
    runs.fit("cut/config.yaml", {"trainer.callbacks": None}, "cut")
    torch.testing.assert_close(weights("cut"), weights("whole"), rtol=0, atol=0)
    assert metrics("cut") == metrics("whole")
    assert [whole.metrics[f"pairs/{key}"] for key in ("alpha", "mu_k1", "per_patch")] == [0, pytest.approx(1), 1]
    assert [key for key in weights("whole") if "teacher" in key] == []


def test_at_a_rate_of_zero_a_recipe_returns_its_start(recipe):
    name, settings = recipe
    run = runs.fit(
        name, {**settings, "trainer.max_epochs": 1, "model.optimizer.lr": 0, "model.strategy": "Neighborhood"}, "a"
    )
    images = torch.rand(2, 3, 56, 84)
    torch.testing.assert_close(
        *(load_backbone(model).maps(images) for model in (run, settings["init_from"])), rtol=0, atol=0
    )
    assert "worse than the start" not in run.health
    assert run.metrics["pairs/bound"] == pytest.approx(
        2 * run.metrics["pairs/alpha"] / (1 - run.metrics["pairs/mu_k1"])
    )


@pytest.mark.slow
def test_a_changed_teacher_is_refused_and_a_missing_one_is_not_needed_to_read_the_run(masked_folder):
    write_model(Path("vit"))
    settings = {**SMALL, "data.root": masked_folder, "init_from": "vit", "vars.view": 28, "trainer.max_epochs": 1}
    runs.fit("adapt", settings, "a")
    write_model(Path("vit"), seed=1)
    with pytest.raises(UserError, match="other weights"):
        runs.fit("adapt", {**settings, "trainer.max_epochs": 2}, "a")
    shutil.rmtree("vit")
    again = dclfw.DenseContrast.load_from_checkpoint("a/checkpoints/last.ckpt")
    torch.testing.assert_close(dict(again.state_dict()), dict(weights("a")), rtol=0, atol=0)


def test_gray_and_unreadable_images(models):
    root = write_folder(Path("data"), {"train": 30, "val": 2}, masks=False)
    (root / "train/0.jpg").write_bytes(b"broken")
    Image.fromarray(np.zeros((20, 90), np.uint8)).save(root / "train/1.jpg")
    settings = {**SMALL, **UNMEASURED, "data.root": root, "data.epoch_size": 32, "data.channels": 1}
    settings |= {"model.encoder": {"name": "test_resnet", "pretrained": False}, "model.teacher.model": models / "vit"}
    assert runs.fit("distill", {**settings, "vars.view": 32, "vars.grid": 2}, "a").metrics["data/skipped"] == 1


def test_max_images_limits_training_replacements_and_the_teachers_maps(models, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    caplog.set_level("INFO")
    root, seen = write_folder(Path("data"), {"train": 10, "val": 2}), set()
    (root / "images/train/4.jpg").write_bytes(b"broken")

    class Seen(Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            seen.update(batch.ids.tolist())
            assert maps_of(module, batch).flatten(1).any(dim=1).all()

    settings = {**SMALL, "data.root": root, "data.max_images": 5, "data.max_unreadable": 0.1, "vars.view": 32}
    settings |= {"model.encoder": {"name": "test_resnet", "pretrained": False}, "model.teacher.model": models / "vit"}
    settings |= {"trainer.max_epochs": 1, "probe.every_n_epochs": 0}
    runs.fit("distill", {**settings, "vars.grid": 2, "data.epoch_size": 24, "trainer.callbacks+": Seen()}, "a")
    assert (seen, len(cached())) == ({0, 2, 6, 8}, 4 + 2)
    assert "The steps use 5 of the training images" in caplog.text


@pytest.mark.slow
def test_two_processes_train_like_one(recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    name, settings = recipe
    settings |= {"model.teacher.cache_gb": int(name == "distill"), "model.optimizer": "SGD", "model.optimizer.lr": 0.01}
    settings["trainer.precision"] = "32-true"
    two = runs.fit(name, {**settings, "trainer.devices": 2, "data.batch_size": 2}, "two")
    one = runs.fit(name, settings, "one")
    torch.testing.assert_close(weights("two"), weights("one"), atol=1e-4, rtol=1e-3)
    assert two.metrics["features/pcr"] == pytest.approx(one.metrics["features/pcr"], abs=0.03)


@pytest.mark.parametrize("name", ["distill", "adapt"])
def test_the_gpu_overlay_fits(name, models):
    settings = runs.settings([name, "gpu"], {"init_from": models / "vit"}).details
    teacher = settings["model"]["init_args"]["teacher"]["init_args"]
    assert (teacher["patches"], settings["data"]["init_args"]["views"]["crop"]["init_args"]["size"]) == (3072, 224)


def test_adapt_on_a_cnn_trains_the_blocks_before_the_map_that_it_reads(models, masked_folder, caplog):
    caplog.set_level("INFO")
    settings = {
        **SMALL,
        "data.root": masked_folder,
        "init_from": models / "cnn",
        "vars.view": 32,
        "trainer.max_epochs": 1,
    }
    run = runs.fit("adapt", {**settings, **UNMEASURED, "model.fine_tuning.last_blocks": 1})
    after, before = (load_backbone(model).encoder.model.state_dict() for model in (run, models / "cnn"))
    assert {key.partition(".")[0] for key in after if not torch.equal(after[key], before[key])} == {"layer3"}
    assert "beyond stride 16" in caplog.text


def test_inspect_caches_only_what_it_measures(models, tmp_path, monkeypatch):
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("dclfw.datamodules.base.CALIBRATION_IMAGES", 2)
    settings = {
        **SMALL,
        "model.teacher.center_images": 2,
        "data.root": write_folder(Path("data"), {"train": 8, "val": 3}),
        "vars.view": 32,
        "vars.grid": 2,
    }
    settings |= {"model.encoder": {"name": "test_resnet", "pretrained": False}, "model.teacher.model": models / "vit"}
    assert (runs.inspect("distill", settings).metrics["pairs/per_patch"], len(cached())) == (1, 2 + 3)
