import shutil
from pathlib import Path

import filelock
import torch

from support import BARE, TINY, weights


def test_a_directory_in_use_or_with_the_users_config_is_left_alone(cli):
    Path("a").mkdir()
    with filelock.FileLock("a/.lock"):
        assert "Another run is using" in cli("fit", *TINY, "--run_dir", "a", status=2).err
    Path("a/config.yaml").write_text("data: {noise: 1}")
    assert "would be overwritten" in cli("fit", *TINY, "--run_dir", "a", status=2).err
    assert Path("a/config.yaml").read_text() == "data: {noise: 1}"


def test_a_failed_save_keeps_the_previous_checkpoint(cli, tiny_run, monkeypatch):
    def full_disk(content, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    shutil.copytree(tiny_run, "a")
    monkeypatch.setattr(torch, "save", full_disk)
    assert "No space left" in cli("fit", *BARE, "--run_dir", "a", "--trainer.max_epochs", 2, status=2).err
    torch.testing.assert_close(weights("a"), weights(tiny_run))
    assert sorted(path.name for path in Path("a/checkpoints").iterdir()) == ["best.ckpt", "last.ckpt"]
