import json

import pytest

from support import TINY, metrics


def test_validate_repeats_the_last_epoch_and_accepts_other_settings(cli):
    cli("fit", *TINY, "--trainer.max_epochs", 2, "--run_dir", "a")
    command = ("validate", "--config", "a/config.yaml", "--ckpt_path", "a/checkpoints/last.ckpt")
    cli(*command, "--run_dir", "same")
    assert metrics("same") == {1: pytest.approx({**metrics("a")[1], "train/loss": None})}
    other = json.loads(cli(*command, "--model.strategy.size", 5, "--model.teacher.momentum", 0.9, "--json").out)
    assert other["pairs/mu_k1"] == pytest.approx(0.176011, abs=1e-6)
    assert other["features/pcr"] == pytest.approx(metrics("a")[1]["features/pcr"])
    assert other["val/loss"] is not None
    result = cli(*command, "--model.projector.dim", 5, "--json", "--run_dir", "head")
    assert json.loads(result.out)["val/loss"] is None
    assert "val/loss: unavailable" in result.err
    assert "does not fit the config's encoder" in cli(*command, "--model.encoder.width", 8, status=2).err
    assert "holds a training run" in cli(*command, "--run_dir", "a", status=2).err
    assert "--ckpt_path" in cli(*command[:3], status=2).err
