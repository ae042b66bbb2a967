import json
from pathlib import Path

import pytest
import torch

from dclfw import DenseContrast, SyntheticData
from support import UNMEASURED, metrics


@torch.no_grad()
def spectral_loss(checkpoint, window):
    """Compute the loss on TINY's validation images: -2 times the positives' mean product, plus the mean square."""
    model, val = DenseContrast.load_from_checkpoint(checkpoint).eval(), SyntheticData(val_size=7).sources.val
    maps = model.encoder.feature_map(torch.stack([val.image(index) for index in range(7)]))
    z = model.terms["main"].projector.layers(maps.flatten(2).mT.flatten(0, 1)).view(7, 196, -1)
    cells = torch.cartesian_prod(torch.arange(14), torch.arange(14))
    dots, positive = z @ z.mT, (cells[:, None] - cells).abs().amax(dim=-1) <= window // 2
    return float(-2 * dots[:, positive].mean() + dots.square().mean())


@pytest.fixture
def validate(cli, tiny_run):
    def command(*flags, status=0):
        own = ("--config", tiny_run / "config.yaml", "--ckpt_path", tiny_run / "checkpoints/last.ckpt")
        return cli("validate", *own, *flags, status=status)

    return command


def test_it_repeats_the_last_epoch_and_files_it_under_that_epoch(validate, tiny_run):
    checkpoint = torch.load(tiny_run / "checkpoints/last.ckpt")
    torch.save({**checkpoint, "epoch": 3}, "later.ckpt")
    validate("--ckpt_path", "later.ckpt", "--run_dir", "same")
    last = {key: value for key, value in metrics(tiny_run)[0].items() if "gain" not in key}  # which needs the start
    assert metrics("same") == {3: pytest.approx({**last, "epoch": 3, "train/loss": None})}


def test_it_accepts_another_strategy_and_a_teacher(validate, tiny_run):
    flags = ("--model.strategy.size", 5, "--model.teacher.momentum", 0.9)
    other = json.loads(validate(*UNMEASURED, *flags, "--json").out)
    assert other["pairs/mu_k1"] == pytest.approx(0.176011, abs=1e-6)
    assert other["features/pcr"] == pytest.approx(metrics(tiny_run)[0]["features/pcr"])
    assert other["val/loss"] == pytest.approx(spectral_loss(tiny_run / "checkpoints/last.ckpt", window=5), rel=1e-4)


def test_another_head_has_no_loss(validate):
    result = validate(*UNMEASURED, "--data.val_size", 2, "--model.projector.dim", 5, "--json")
    assert json.loads(result.out)["val/loss"] is None
    assert "val/loss: unavailable" in result.err


def test_mistakes(validate):
    assert "does not fit the config's encoder" in validate("--model.encoder.width", 8, status=2).err
    Path("a/checkpoints").mkdir(parents=True)
    assert "holds a training run" in validate("--run_dir", "a", status=2).err
    assert "--ckpt_path" in validate("--ckpt_path", "null", status=2).err
