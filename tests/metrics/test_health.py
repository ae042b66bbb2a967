"""Each verdict on a run that is made to have that fault, and silence on a healthy one."""

import html
import json
from pathlib import Path

import pytest
import torch

from dclfw import DenseContrast
from dclfw.callbacks import speed
from dclfw.data.loading.batches import Batches
from dclfw.metrics.health import diagnose
from support import BARE, TINY, metrics

FAULTS = """
import torch
from lightning import Callback
from dclfw import PixelViT

class Blind(PixelViT):
    def create_model(self, pretrained):
        model = super().create_model(pretrained)
        model.pos_embed.data.normal_()
        return model

    def standardize(self, images):
        return torch.zeros_like(images)

class Blurred(PixelViT):
    def standardize(self, images):
        return 10 * super().standardize(images).mean(dim=(2, 3), keepdim=True).expand_as(images)

class Forget(Callback):
    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 1:
            module.encoder.std.fill_(1e9)
"""


@pytest.fixture
def health(cli):
    Path("faults.py").write_text(FAULTS)

    def findings(*flags, recipe=BARE):
        result = cli("fit", *recipe, "--plugins", "faults.py", *flags, "--json", "--run_dir", "a")
        return json.loads(result.out)["health"]

    return findings


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({}, []),
        ({"features/effective_rank": 1.4, "health/position_share": 0.95}, ["collapse"]),
        ({"health/projection_spread": 0.004}, ["collapse"]),
        ({"health/position_share": 0.95}, ["position"]),
        ({"health/image_share": 0.95}, ["image identity"]),
        ({"pairs/empty_share": 0.5, "pairs/per_patch": 0.2}, []),
        ({"pairs/empty_share": 0.8}, ["too few pairs"]),
        ({"pairs/per_patch": 0.05}, ["too few pairs"]),
        ({"probe/miou": 0.48}, []),
        ({"probe/miou": 0.46}, ["falling probe"]),
        ({"speed/data_share": 0.33, "speed/epoch_seconds": 9}, []),
        ({"speed/data_share": 0.75, "speed/epoch_seconds": 1}, []),
        ({"speed/data_share": 0.75, "speed/epoch_seconds": 9}, ["waiting for data"]),
    ],
)
def test_the_verdict_on_a_row(row, expected):
    assert list(diagnose(row, best_probe=0.5)) == expected


def test_a_tiny_healthy_run_has_no_finding(tiny_run):
    assert torch.load(tiny_run / "checkpoints/last.ckpt")["callbacks"]["HealthMonitor"]["findings"] == {}


@pytest.mark.slow
def test_a_healthy_run_is_quiet(cli):
    result = cli("fit", *TINY, "--data.train_size", 64, "--trainer.max_epochs", 3, "--run_dir", "a")
    assert "Health: no fault found." in result.out
    assert "Health" not in result.err
    assert "if collapsed" in result.out


def test_collapse(health):
    found = health("--model", "MSEContrast", "--model.optimizer.lr", 0.1, "--data.train_size", 160)
    assert list(found) == ["collapse"]
    row = metrics("a")[0]
    assert row["val/loss"] == pytest.approx(row["health/collapsed_loss"], abs=0.01)
    assert html.escape(found["collapse"]) in Path("a/report.html").read_text()


def test_features_of_position_only(health):
    assert list(health("--model.encoder", "Blind", "--model.encoder.locality", "false")) == ["position"]


@pytest.mark.slow
def test_features_of_the_image_only(health):
    assert list(health("--model.encoder", "Blurred")) == ["image identity"]


@pytest.mark.slow
def test_too_few_pairs(health):
    tiny_crops = "{crop: {size: 14, count: 2, scale: [0.01, 0.02]}}"
    assert "too few pairs" in health("--data.views", tiny_crops, "--data.size", 112, "--data.val_size", 16)


def test_a_falling_probe_and_the_best_checkpoint(health):
    flags = ("--trainer.callbacks+", "Forget", "--trainer.max_epochs", 2, "--trainer.num_sanity_val_steps", 0)
    assert "falling probe" in health(*flags, "--data.noise", 0.05, recipe=TINY)
    assert [torch.load(f"a/checkpoints/{name}.ckpt")["epoch"] for name in ("best", "last")] == [0, 1]


@pytest.mark.parametrize(
    ("loading", "expected"), [(3.0, ["waiting for data"]), pytest.param(0.5, [], marks=pytest.mark.slow)]
)
def test_waiting_for_data(health, monkeypatch, loading, expected):
    """On a clock that only loading and stepping move."""
    clock = [0.0]

    def costs(target, name, seconds):
        real = getattr(target, name)
        monkeypatch.setattr(target, name, lambda *args: clock.append(clock[-1] + seconds) or real(*args))

    monkeypatch.setattr(speed, "perf_counter", lambda: clock[-1])
    costs(Batches, "__getitem__", loading)
    costs(DenseContrast, "forward", 1.0)
    assert list(health("--data.train_size", 48)) == expected
