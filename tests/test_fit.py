"""`dclfw fit` and `dclfw validate`, and the run directory."""

import json
from pathlib import Path

import filelock
import pytest
import torch

from dclfw import __version__
from support import TINY, metrics, spawn, weights, write_folder

SMALL_FOLDER = (
    *("--config", "folder", "--data.batch_size", 4, "--data.epoch_size", 4, "--trainer.max_epochs", 1),
    *("--data.probe_size", "[64, 64]", "--vars.view", 32, "--wandb.mode", "disabled"),
)

CRASH = """
from lightning import Callback

class Crash(Callback):
    def on_train_batch_end(self, trainer, *args):
        if trainer.global_step == 4:
            raise SystemExit(9)
"""


def test_a_run_has_every_key_and_file(cli):
    result = cli("fit", *TINY, "--data.val_size", 256, "--data.monitor_batch_size", 32, "--run_dir", "a")
    rows = metrics("a")
    assert list(rows) == [-1, 0]
    assert rows[0]["pairs/mu_k1"] == pytest.approx(0.5905, abs=1e-4)
    assert rows[0]["pairs/alpha"] == pytest.approx(0.14, abs=0.03)
    assert rows[0]["pairs/bound"] == pytest.approx(2 * rows[0]["pairs/alpha"] / (1 - 0.590541), abs=1e-5)
    assert (rows[0]["pairs/k"], rows[0]["pairs/per_patch"]) == pytest.approx((24, 40**2 / 196))
    assert None not in rows[0].values()
    assert [key for key, value in rows[-1].items() if value is None] == ["train/loss"]
    assert all(Path("a", name).is_file() for name in ("config.yaml", "checkpoints/last.ckpt", "report.html"))
    assert "0.5905" in result.out
    assert str(Path("a").absolute()) in result.out


def test_an_undefined_bound_is_empty_and_explained_once(cli):
    result = cli("fit", *TINY, "--model.strategy", "Identity", "--trainer.max_epochs", 2, "--json", "--run_dir", "a")
    assert [(row["pairs/alpha"], row["pairs/mu_k1"], row["pairs/bound"]) for row in metrics("a").values()] == [
        (0, 1, None)
    ] * 3
    assert result.err.count("0 / 0") == 1
    assert json.loads(result.out)["pairs/bound"] is None


def test_an_infinite_bound(cli):
    result = cli(
        "fit", *TINY, "--model.strategy", "Fixed", "--model.strategy.path", blocks(), "--json", "--run_dir", "a"
    )
    assert json.loads(result.out)["pairs/bound"] == "inf"
    assert metrics("a")[0]["pairs/bound"] == float("inf")


def blocks():
    rows = torch.block_diag(*[torch.ones(2, 2)] * 98).int().tolist()
    Path("b.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    return "b.csv"


def test_a_bare_folder_says_how_to_get_alpha(cli, tmp_path, masked_folder):
    write_folder(tmp_path / "photos", {"a": 6}, masks=False)
    result = cli("fit", *SMALL_FOLDER, "--data.root", "photos", "--run_dir", "a")
    row = metrics("a")[0]
    assert [key for key, value in row.items() if value is None] == [
        "pairs/alpha",
        "pairs/bound",
        "probe/accuracy",
        "probe/miou",
    ]
    assert result.err.count("--data.monitor_root") == result.err.count("using k = 1") == 1
    cli("fit", *SMALL_FOLDER, "--data.root", "photos", "--data.monitor_root", masked_folder, "--run_dir", "b")
    assert None not in metrics("b")[0].values()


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


@pytest.mark.parametrize("workers", [0, 1])
def test_the_same_command_resumes_exactly(cli, workers):
    Path("crash.py").write_text(CRASH)
    command = ("fit", *TINY, "--trainer.max_epochs", 3, "--model.teacher.momentum", 0.9, "--data.num_workers", workers)
    cli(*command, "--run_dir", "whole")
    cli(*command, "--run_dir", "cut", "--plugins", "crash.py", "--trainer.callbacks+", "Crash", status=9)
    assert list(metrics("cut")) == [-1, 0]
    for _ in range(2):  # the second time there is nothing left to do
        assert "Resuming" in cli(*command, "--run_dir", "cut").err
        assert metrics("cut") == metrics("whole")
        torch.testing.assert_close(weights("cut"), weights("whole"), atol=0, rtol=0)


def test_resuming_refuses_another_experiment_but_takes_more_epochs(cli):
    cli("fit", *TINY, "--run_dir", "a")
    config = Path("a/config.yaml").read_text()
    error = cli(
        "fit", *TINY, "--run_dir", "a", "--model.strategy.size", 5, "--model.teacher.momentum", 0.9, status=2
    ).err
    assert "model.strategy.size: 3 -> 5" in error
    assert "model.teacher" in error
    assert Path("a/config.yaml").read_text() == config
    cli("fit", *TINY, "--run_dir", "a", "--trainer.max_epochs", 2)
    assert list(metrics("a")) == [-1, 0, 1]


def test_a_directory_in_use_or_with_the_users_config_is_left_alone(cli):
    Path("a").mkdir()
    with filelock.FileLock("a/.lock"):
        assert "Another run is using" in cli("fit", *TINY, "--run_dir", "a", status=2).err
    Path("a/config.yaml").write_text("data: {noise: 1}")
    assert "would be overwritten" in cli("fit", *TINY, "--run_dir", "a", status=2).err
    assert Path("a/config.yaml").read_text() == "data: {noise: 1}"


def test_a_failed_save_keeps_the_previous_checkpoint(cli, monkeypatch):
    def full_disk(content, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    cli("fit", *TINY, "--run_dir", "a")
    before = weights("a")
    monkeypatch.setattr(torch, "save", full_disk)
    assert "No space left" in cli("fit", *TINY, "--run_dir", "a", "--trainer.max_epochs", 2, status=2).err
    torch.testing.assert_close(weights("a"), before)
    assert sorted(path.name for path in Path("a/checkpoints").iterdir()) == ["best.ckpt", "last.ckpt"]


def test_seeds_decide_the_run(cli):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        cli("fit", *TINY, "--seed_everything", seed, "--run_dir", name)
    assert metrics("a") == metrics("b")
    assert metrics("a")[0]["train/loss"] != metrics("c")[0]["train/loss"]
    assert metrics("a")[0]["pairs/alpha"] == metrics("c")[0]["pairs/alpha"]


@pytest.mark.parametrize(
    "flags",
    [
        ("--trainer.precision", "bf16-mixed"),
        ("--trainer.precision", "64-true"),
        ("--trainer.overfit_batches", 1),
        ("--trainer.check_val_every_n_epoch", 2),
        ("--trainer.logger", "CSVLogger", "--trainer.logger.save_dir", "logs"),
        (
            "--trainer.logger",
            "false",
            "--trainer.enable_checkpointing",
            "false",
            "--trainer.enable_progress_bar",
            "false",
        ),
        ("--trainer.max_steps", 1, "--trainer.gradient_clip_val", 1, "--trainer.sync_batchnorm", "true"),
        ("--trainer.callbacks+", "EarlyStopping", "--trainer.callbacks.monitor", "probe/miou"),
    ],
)
def test_lightning_flags_work(cli, flags):
    result = json.loads(cli("fit", *TINY, *flags, "--json").out)
    assert result["pairs/mu_k1"] == pytest.approx(0.590541, abs=1e-6)
    assert result["train/loss"] is not None


def test_the_report_keeps_names_as_text(cli):
    cli("fit", *TINY, "--run_dir", "<b>a", "--wandb.group", "</pre><script>")
    page = Path("<b>a/report.html").read_text()
    assert "<h1>&lt;b&gt;a</h1>" in page
    assert "<script>" not in page
    assert "0.5905" in page


def test_help_and_version_do_not_import_torch():
    code = "from dclfw.cli import main; import sys; [main(a) for a in ([], ['--version'], ['fit', '-h'], ['configs'])]"
    out = spawn("-c", f"{code}; assert 'torch' not in sys.modules").out
    assert all(text in out for text in ("validate", __version__, "--model.strategy", "methods/spectral_pixcontrast"))


def test_an_unknown_command(cli):
    assert "Did you mean 'fit'?" in cli("fitt", status=2).err


def test_a_run_that_ended_within_an_epoch_can_be_extended(cli):
    command = ("fit", *TINY, "--trainer.max_epochs", 4, "--run_dir", "a", "--trainer.max_steps")
    for steps in (3, 3, 8):
        cli(*command, steps)
        assert torch.load("a/checkpoints/last.ckpt")["global_step"] == steps
    assert list(metrics("a")) == [-1, 0, 1, 2, 3]


def test_lightnings_late_complaints_have_no_traceback(cli):
    assert "val_check_interval" in cli("fit", *TINY, "--trainer.val_check_interval", 50, status=2).err


def test_a_fit_starts_from_other_weights_with_its_teacher(cli):
    cli("fit", *TINY, "--run_dir", "a")
    frozen = ("--model.optimizer.lr", 0, "--model.teacher.momentum", 1, "--seed_everything", 1)
    assert "Starting from" in cli("fit", *TINY, "--init_from", "a", *frozen, "--run_dir", "b").err
    key = "encoder.model.patch_embed.proj.weight"
    assert torch.equal(weights("b")[key], weights("a")[key])
    assert torch.equal(weights("b")[f"teacher_{key}"], weights("a")[key])
