"""On a GPU, every command gives what it gives on a CPU. `make test-gpu` runs these."""

import json
import math
import shutil

import numpy as np
import pytest
import torch

import dclfw
from dclfw import runs
from labelled_files import write_coco
from support import METHODS, MINIATURE, SMALL, defined, metrics

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]

DEVICES = ("cpu", "cuda")
MEASURES = ("val/loss", "pairs/alpha", "pairs/mu_k1", "features/effective_rank", "features/pcr", "probe/miou")


def fit_on_both(configs, settings):
    """Check that the start is measured alike, and that an epoch in the GPU's own precision ends near the CPU's."""
    for device in DEVICES:
        runs.fit(configs, {**settings, "trainer.accelerator": device, "trainer.benchmark": False}, device)
    on_cpu, on_gpu = map(metrics, DEVICES)
    start_on_cpu, start_on_gpu = (defined({key: run[-1][key] for key in MEASURES}) for run in (on_cpu, on_gpu))
    assert start_on_gpu == pytest.approx(start_on_cpu, rel=0.02, abs=0.03)
    assert on_gpu[0]["train/loss"] == pytest.approx(on_cpu[0]["train/loss"], rel=0.1, abs=0.1)


@pytest.mark.parametrize("name", METHODS)
def test_a_method_trains_as_on_a_cpu(masked_folder, name):
    if name == "soco":
        pytest.importorskip("cv2.ximgproc")
    fit_on_both([f"methods/{name}", "cpu"], {**MINIATURE, "data.root": masked_folder})


def test_the_synthetic_recipe_trains_as_on_a_cpu():
    fit_on_both("synthetic", SMALL)


@pytest.mark.parametrize(("name", "strategy"), [("densecl", "Across(3)"), ("pixpro", "Mix([Across(3), Distance])")])
def test_pairs_across_images_train_as_on_a_cpu(masked_folder, name, strategy):
    across = {"model.strategy": strategy, "model.memory": 64, "pictures.every_n_epochs": 1}
    fit_on_both([f"methods/{name}", "cpu"], {**MINIATURE, **across, "data.root": masked_folder})


@pytest.mark.parametrize(
    "settings", [{}, {"model.strategy": "Mix([Across(5), Neighborhood(3)])", "model.loss": "InfoNCELoss"}]
)
def test_a_frozen_head_is_fitted_as_on_a_cpu(masked_folder, models, settings):
    small = {"vars.view": [64, 80], "model.head.dim": 4, "model.head.centers": 12, "model.strategy": "Across(5)"}
    small |= {"init_from": models / "vit", "data.root": masked_folder, "trainer.max_epochs": 1}
    small |= {"wandb.mode": "disabled", "model.cache_gb": 0}  # so that each device computes the features
    on_cpu, on_gpu = (
        runs.fit("frozen", {**small, **settings, "trainer.accelerator": device}, device).metrics for device in DEVICES
    )
    for key in (*MEASURES, "train/loss", "graph/gamma_k1"):
        assert on_gpu[key] == pytest.approx(on_cpu[key], rel=0.02, abs=0.03), key
    images = torch.rand(1, 3, 56, 56)
    backbone = dclfw.load_backbone("cuda")
    expected = backbone(images)
    torch.testing.assert_close(backbone.cuda()(images.cuda()).cpu(), expected, atol=0.02, rtol=0.02)


@pytest.mark.parametrize("strategy", ["Identity", "Across(3)"])
def test_distill_trains_as_on_a_cpu(masked_folder, models, strategy):
    student = {"model.encoder.name": "test_resnet", "model.encoder.pretrained": False, "vars.view": 32, "vars.grid": 2}
    teacher = {"model.teacher.model": str(models / "vit"), "vars.teacher_patches": 20, "trainer.precision": "auto"}
    short = {"data.epoch_size": 16, "data.probe_size": [32, 32], "trainer.max_epochs": 1, "wandb.mode": "disabled"}
    fit_on_both("distill", {**student, **teacher, **short, "data.root": masked_folder, "model.strategy": strategy})


def test_masks_are_learned_and_taught_as_on_a_cpu(masked_folder, models):
    pytest.importorskip("segmentation_models_pytorch")
    short = {"data.root": masked_folder, "data.epoch_size": 16, "vars.view": 32, "wandb.mode": "disabled"}
    short |= {"data.piece_pixels": 48 * 64, "trainer.max_epochs": 1, "trainer.precision": "auto"}
    short |= {"model.teacher.model": str(models / "vit"), "model.teacher.patches": 48}
    large = {"init_from": models / "cnn"}
    for recipe, settings in (("segment", large), ("small", {"init_from": "segment-cuda", "data.labels": 12})):
        on_cpu, on_gpu = (
            runs.fit(recipe, {**short, **settings, "trainer.accelerator": device}, f"{recipe}-{device}").metrics
            for device in DEVICES
        )
        assert on_gpu["train/loss"] == pytest.approx(on_cpu["train/loss"], rel=0.1)
        images = masked_folder / "images/val"
        for device in DEVICES:
            written = runs.predict(
                f"{recipe}-cuda", {"trainer.accelerator": device}, images=images, out=recipe + device
            )
            assert written.metrics["masks/miou"] == pytest.approx(on_gpu["masks/miou"], abs=0.01)


def test_the_same_images_are_suggested(masked_folder, models, tmp_path):
    pool = shutil.copytree(masked_folder / "images/train", tmp_path / "pool")
    on_cpu, on_gpu = (
        runs.suggest(pool, {"model": str(models / "cnn"), "trainer.accelerator": device}, device, count=3)
        for device in DEVICES
    )
    assert on_gpu.details["images"][0] == on_cpu.details["images"][0]


def test_fine_tuning_scores_as_on_a_cpu(masked_folder, models):
    pytest.importorskip("segmentation_models_pytorch")
    settings = {"data.root": masked_folder, "finetune.steps": 2, "trainer.precision": "32-true"}
    on_cpu, on_gpu = (
        runs.evaluate(models / "cnn", {**settings, "trainer.accelerator": device}, device, task="finetune").metrics
        for device in DEVICES
    )
    assert on_gpu["finetune/miou"] == pytest.approx(on_cpu["finetune/miou"], abs=0.02)


@pytest.mark.parametrize("order", [DEVICES, DEVICES[::-1]])
def test_a_run_goes_on_on_the_other_device(masked_folder, order):
    for epochs, device in enumerate(order, 1):
        settings = {**MINIATURE, "data.root": masked_folder, "trainer.max_epochs": epochs}
        runs.fit(["methods/densecl", "cpu"], {**settings, "trainer.accelerator": device}, "run")
    assert sorted(metrics("run")) == [-1, 0, 1]
    assert math.isfinite(metrics("run")[1]["train/loss"])
    assert dclfw.load_backbone("run", checkpoint="last")(torch.rand(1, 3, 32, 32)).isfinite().all()


@pytest.mark.parametrize("command", ["linear", "knn", "cluster", "score", "predict"])
def test_a_frozen_model_scores_as_on_a_cpu(masked_folder, models, command):
    def scores(device):
        settings = {"data.root": masked_folder, "trainer.accelerator": device}
        if command == "score":
            return runs.score(models / "cnn", {**settings, "size": 64}).metrics
        if command == "predict":
            return runs.predict(models / "cnn", settings, images=masked_folder / "images/val", out=device).metrics
        return runs.evaluate(models / "cnn", settings, device, task=command).metrics

    assert scores("cuda") == pytest.approx(scores("cpu"), rel=0.01, abs=0.01)


def test_features_have_all_their_digits(masked_folder):
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 64, 4, 4), torch.nn.Conv2d(64, 64, 4, 4))
    for device in DEVICES:
        runs.embed(network, {"trainer.accelerator": device}, images=masked_folder / "images/val", out=device)
    on_cpu, on_gpu = (np.load(f"{device}/dense/0.npy") for device in DEVICES)
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-5)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
def test_a_detector_is_trained_and_scored(cli, tmp_path, precision):
    pytest.importorskip("pycocotools")
    root = write_coco(tmp_path / "coco", (("train", 3), ("val", 1)))
    sizes = ("--detection.train_sizes", "[56, 64]", "--detection.test_size", 64, "--trainer.max_steps", 2)
    flags = ("--task", "detection", *sizes, "--trainer.precision", precision, "--trainer.accelerator", "cuda")
    result = json.loads(cli("evaluate", "untrained:test_resnet", "--data.root", root, *flags, "--json").out)
    assert 0 < result["train/loss"] < math.inf
    assert 0 <= result["detection/box_ap"] <= 1
