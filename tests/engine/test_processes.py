"""Two processes against one, on the CPU with gloo."""

import json
import math
from pathlib import Path

import pytest
import torch

from image_files import sharded
from support import (
    SAME_COLUMN,
    TINY,
    TWO,
    assert_pcr_beats_chance,
    assert_same_runs,
    defined,
    metrics,
    miniature,
    spawn,
    weights,
    write_folder,
)


@pytest.fixture
def files(tmp_path):
    return write_folder(tmp_path / "files", {"train": 8, "val": 3}, masks=False)


@pytest.mark.slow
def test_a_plugin_trains_alike_on_one_and_two_processes(cli):
    """With cropped views, a teacher, and three monitor batches for two ranks. test_distributed has the other losses."""
    Path("my_pairs.py").write_text(SAME_COLUMN)
    command = (
        *("fit", *TINY, "--model.negatives", "batch", "--plugins", "my_pairs.py", "--model.strategy", "SameColumn"),
        *("--data.views", "{crop: {size: 14, count: 2, color: {blur: 0.5}}}", "--model.teacher.momentum", 0.5),
        *("--model.optimizer", "SGD", "--model.optimizer.reference_batch", 8, "--model.optimizer.lr", 1e-3),
        *("--trainer.max_epochs", 2),
    )
    cli(*command, "--trainer.accelerator", "cpu", "--run_dir", "one")
    result = spawn("-m", "dclfw", *command, *TWO, "--data.batch_size", 4, "--wandb.mode", "offline", "--json")
    (two,) = Path("runs").iterdir()
    assert json.loads(result.out)["run_dir"] == str(two.absolute())
    assert len(list(two.glob("wandb/offline-run-*"))) == 1
    assert_same_runs("one", two)


@pytest.mark.slow
def test_diagnostics_with_batchnorm_a_corrupt_file_and_a_rank_without_images(cli, tmp_path):
    masked_folder = write_folder(tmp_path / "data", {"train": 8, "val": 5})
    (masked_folder / "images/train/3.jpg").write_text("corrupt")
    command = (
        *("fit", "--config", "folder", "--data.root", masked_folder, "--data.epoch_size", 8, "--trainer.max_epochs", 1),
        *("--data.probe_size", "[64, 64]", "--data.max_unreadable", 0.1, "--wandb.mode", "disabled"),
    )
    cli(*command, "--data.batch_size", 8, "--trainer.accelerator", "cpu", "--run_dir", "one")
    spawn("-m", "dclfw", *command, *TWO, "--data.batch_size", 4, "--run_dir", "two")
    assert defined(metrics("two")[-1]) == pytest.approx(defined(metrics("one")[-1]), rel=1e-5)
    assert metrics("two")[0]["data/skipped"] == 1
    check = ("validate", "--config", "two/config.yaml", "--ckpt_path", "two/checkpoints/last.ckpt")
    cli(*check, "--trainer.devices", 1, "--run_dir", "check-one")
    spawn("-m", "dclfw", *check, "--run_dir", "check-two")
    of_training = dict.fromkeys(("train/loss", "probe/gain_low", "probe/gain_high"))
    assert defined(metrics("check-one")[0]) == pytest.approx(defined(metrics("two")[0] | of_training), rel=1e-5)
    assert defined(metrics("check-two")[0]) == pytest.approx(defined(metrics("check-one")[0]), rel=1e-5)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    ("method", "flags"),
    [
        ("spectral_pixcontrast", ()),
        ("densecl", ("--trainer.precision", "16-mixed")),
        ("dupr", ("--model.sampler", "OverlapSampler(40)")),  # a sparse B
        ("ibot", ("--compile", "true")),
    ],
)
def test_mixed_precision_and_sync_batchnorm_on_gpus(masked_folder, method, flags):
    devices = min(2, torch.cuda.device_count())
    result = spawn(
        *("-m", "dclfw", "fit", "--config", f"methods/{method}", "--data.root", masked_folder, "--json", *flags),
        *("--data.batch_size", 4, "--trainer.devices", devices, "--trainer.strategy", "ddp", "--trainer.max_epochs", 2),
    )
    values = json.loads(result.out)
    assert math.isfinite(values["train/loss"]), "half precision did not overflow"
    assert values["pairs/alpha"] < 2 / 3, "which random pairs of three classes would give"
    assert_pcr_beats_chance(values, images=5)
    assert values["probe/miou"] > 0.5, "chance is 0.2"


@pytest.mark.slow
def test_shards_train_as_files_do_on_two_processes_and_resume(cli, files, tmp_path):
    def command(root, *flags):
        sgd = ("--model.optimizer", "SGD", "--model.optimizer.lr", 0.001, "--trainer.accelerator", "cpu")
        own = {"trainer.max_epochs": 2, "vars.head_norm": "none"}  # on a CPU, each rank has its own batch statistics
        return ("fit", *miniature("ibot", root, own), *sgd, *flags)

    root = sharded(files, tmp_path / "shards", "{}/{}.tar")
    cli(*command(files, "--run_dir", "from-files"))
    spawn("-m", "dclfw", *command(root, *TWO, "--data.batch_size", 2, "--data.num_workers", 1, "--run_dir", "two"))
    assert_same_runs("from-files", "two")
    cli(*command(root, "--run_dir", "cut", "--trainer.max_time", "00:00:00:00"))
    assert list(metrics("cut")) != list(metrics("from-files"))
    cli(*command(root, "--run_dir", "cut"))
    torch.testing.assert_close(weights("cut"), weights("from-files"), atol=0, rtol=0)
