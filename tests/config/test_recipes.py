"""The recipes that ship with dclfw, against the published numbers and under flags."""

import pytest

from dclfw import runs
from dclfw.config.evaluation import evaluation_settings
from dclfw.config.merge import flat
from dclfw.config.request import Request
from dclfw.evaluation.detector_training import lr_factor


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
def test_published_schedules(name, optimizer, batch, peak, epochs):
    config = runs.settings(f"methods/{name}").details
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
    ("configs", "key"),
    [
        (["folder", "quick"], "model.strategy"),
        (["methods/ibot", "cpu"], "model.optimizer.lr"),
        *((["methods/pixpro"], key) for key in ("model.teacher", "model.schedule", "data.views.first.color")),
    ],
)
def test_a_flag_with_its_resolved_value_changes_nothing(configs, key):
    resolved = runs.settings(configs).details
    values = flat(resolved)
    text = str(values[key]) if key in values else values[f"{key}.class_path"].removeprefix("dclfw.")
    assert runs.settings(configs, {key: text}).details == resolved


@pytest.mark.parametrize("configs", [["folder", "quick"], ["methods/ibot", "cpu"], ["methods/soco", "cpu"]], ids=str)
def test_all_flags_with_their_resolved_values_change_nothing(configs):
    resolved = runs.settings(configs).details
    # As on a command line, a value is text unless it is null or a list.
    flags = {
        key: value if isinstance(value, list | None) else str(value)
        for key, value in flat(resolved).items()
        if not key.startswith(("format", "model.terms.image.loss"))  # iBOT's second loss is a reference to its first
    }
    assert runs.settings(configs, flags).details == resolved


@pytest.mark.parametrize(("name", "path"), [("SGD", "dclfw.SGD"), ("RMSprop", "dclfw.TorchOptimizer")])
def test_another_optimizer_replaces_only_the_optimizer_of_a_recipes_overlay(name, path):
    configs = ["methods/ibot", "cpu"]
    expected = runs.settings(configs).details
    alone = runs.settings("synthetic", {"model.optimizer": name}).details["model"]["init_args"]["optimizer"]
    assert alone["class_path"] == path
    expected["model"]["init_args"]["optimizer"] = alone
    assert runs.settings(configs, {"model.optimizer": name}).details == expected


@pytest.mark.parametrize("recipe", ["folder", "distill", "adapt"])
def test_quick_trains_on_less_than_half_of_a_recipes_pixels(recipe):
    def pixels(*configs):
        settings = flat(runs.settings(configs, {"init_from": "untrained:test_resnet"}).details)
        size = settings["data.views.crop.size"]
        height, width = size if isinstance(size, list) else (size, size)
        return settings["trainer.max_epochs"] * settings["data.epoch_size"] * height * width

    assert pixels(recipe, "quick") < pixels(recipe) / 2
