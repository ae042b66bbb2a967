import json

import pytest
import torch

from dclfw import DenseContrast, SyntheticData
from support import TINY, metrics


@torch.no_grad()
def spectral_loss(checkpoint, window):
    """Compute the loss on TINY's validation images: -2 times the positives' mean product, plus the mean square."""
    model, val = DenseContrast.load_from_checkpoint(checkpoint).eval(), SyntheticData(val_size=7).sources.val
    maps = model.encoder.feature_map(torch.stack([val.image(index) for index in range(7)]))
    z = model.terms["main"].projector.layers(maps.flatten(2).mT.flatten(0, 1)).view(7, 196, -1)
    cells = torch.cartesian_prod(torch.arange(14), torch.arange(14))
    dots, positive = z @ z.mT, (cells[:, None] - cells).abs().amax(dim=-1) <= window // 2
    return float(-2 * dots[:, positive].mean() + dots.square().mean())


def test_validate_repeats_the_last_epoch_and_accepts_other_settings(cli):
    cli("fit", *TINY, "--trainer.max_epochs", 2, "--run_dir", "a")
    command = ("validate", "--config", "a/config.yaml", "--ckpt_path", "a/checkpoints/last.ckpt")
    cli(*command, "--run_dir", "same")
    assert metrics("same") == {1: pytest.approx({**metrics("a")[1], "train/loss": None})}
    other = json.loads(cli(*command, "--model.strategy.size", 5, "--model.teacher.momentum", 0.9, "--json").out)
    assert other["pairs/mu_k1"] == pytest.approx(0.176011, abs=1e-6)
    assert other["features/pcr"] == pytest.approx(metrics("a")[1]["features/pcr"])
    assert other["val/loss"] == pytest.approx(spectral_loss("a/checkpoints/last.ckpt", window=5), rel=1e-4)
    result = cli(*command, "--model.projector.dim", 5, "--json", "--run_dir", "head")
    assert json.loads(result.out)["val/loss"] is None
    assert "val/loss: unavailable" in result.err
    assert "does not fit the config's encoder" in cli(*command, "--model.encoder.width", 8, status=2).err
    assert "holds a training run" in cli(*command, "--run_dir", "a", status=2).err
    assert "--ckpt_path" in cli(*command[:3], status=2).err
