import shutil

import pytest

from dclfw import DenseContrast
from support import REPO, metrics


def test_format_1_always_opens(cli):
    """Never regenerate tests/format1: it stands for the runs that users already have."""
    shutil.copytree(REPO / "tests/format1", "run")
    assert DenseContrast.load_from_checkpoint("run/checkpoints/last.ckpt").terms["main"].strategy.size == 3
    cli("validate", "--config", "run/config.yaml", "--ckpt_path", "run/checkpoints/last.ckpt", "--run_dir", "check")
    for key in ("val/loss", "pairs/bound", "features/effective_rank"):
        assert metrics("check")[0][key] == pytest.approx(metrics("run")[0][key], rel=1e-4)
    cli("fit", "--config", "run/config.yaml", "--trainer.max_epochs", 2, "--run_dir", "run")
    assert list(metrics("run")) == [-1, 0, 1]
