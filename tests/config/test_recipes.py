import pytest
import yaml

from dclfw import runs
from dclfw.config.evaluation import evaluation_settings
from dclfw.config.recipes import recipes
from dclfw.config.request import Request
from dclfw.evaluation.detector_training import lr_factor
from support import METHODS

MODEL = "untrained:test_resnet"


def protocol(name):
    return evaluation_settings(Request.of(f"detection/{name}", {}))


@pytest.mark.parametrize(
    ("name", "warmup", "drops", "steps"),
    [("voc_c4", 100, (18000, 22000), 24000), ("coco_fpn", 1000, (60000, 80000), 90000)],
)
def test_the_protocols_have_the_published_schedules(name, warmup, drops, steps):
    settings = protocol(name)
    assert (settings.trainer.max_steps, settings.detection.images_per_step) == (steps, 16)
    at = (0, warmup // 2, warmup, drops[0] - 1, drops[0], drops[1] - 1, drops[1])
    rates = [settings.detection.lr * lr_factor(step, steps, settings.detection) for step in at]
    assert rates == pytest.approx([2e-5, 0.01001, 0.02, 0.02, 0.002, 0.002, 0.0002])


def test_no_recipe_is_left_out():
    others = {name for name in recipes() if not name.startswith(("methods/", "detection/"))}
    assert others == {"adapt", "cpu", "distill", "folder", "gpu", "imagenet", "quick", "synthetic"}
    assert len(METHODS) == 14


@pytest.mark.parametrize(
    ("name", "optimizer", "batch", "peak", "epochs"),
    [
        *((name, "LARS", 1024, 4.0, 100) for name in ("pixpro", "spectral_pixcontrast")),
        ("soco", "LARS", 2048, 8.0, 100),
        ("densecl", "SGD", 256, 0.03, 200),
        ("spectral_global", "SGD", 384, 0.075, 101),
        ("ibot", "AdamW", 1024, 2e-3, 800),
        ("pqcl", "AdamW", 512, 1e-3, 100),
    ],
)
def test_published_schedules(cli, name, optimizer, batch, peak, epochs):
    config = yaml.safe_load(cli("fit", "--config", f"methods/{name}", "--print_config").out)
    found = config["model"]["init_args"]["optimizer"]
    assert (found["class_path"], config["trainer"]["max_epochs"]) == (f"dclfw.{optimizer}", epochs)
    assert found["init_args"]["lr"] * batch / found["init_args"]["reference_batch"] == pytest.approx(peak)
    assert batch / config["data"]["init_args"]["batch_size"] in (8, 16)


@pytest.mark.parametrize(
    ("given", "has_bfloat16", "chosen"),
    [("fastest", True, "bf16-mixed"), ("fastest", False, "32-true"), ("auto", True, "32-true")],
)
def test_a_cpu_gets_bfloat16_only_if_it_has_it_and_the_recipe_asks(monkeypatch, given, has_bfloat16, chosen):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"avx512_bf16": has_bfloat16})
    settings = runs.settings("synthetic", {"trainer.precision": given, "trainer.accelerator": "cpu"})
    assert settings.details["trainer"]["precision"] == chosen


@pytest.mark.parametrize(
    ("recipe", "flags", "view", "steps"),
    [
        ("folder", {}, 48, 250),
        ("folder", {"model.strategy": "Distance"}, 64, 400),
        ("folder", {"vars.view": 96}, 96, 400),
        ("distill", {}, 128, 150),
        ("adapt", {}, [112, 154], 50),
    ],
)
def test_quick_has_each_recipes_values_and_a_finer_grid_for_other_pairs(cli, masked_folder, recipe, flags, view, steps):
    given = [f"--{key}={value}" for key, value in {"data.root": masked_folder, **flags}.items()]
    config = yaml.safe_load(cli("fit", "--config", recipe, "--config", "quick", *given, "--print_config").out)
    data = config["data"]["init_args"]
    assert data["views"]["crop"]["init_args"]["size"] == view
    assert config["trainer"]["max_epochs"] * data["epoch_size"] / data["batch_size"] == steps
