"""``dclfw fit``, from the flags to the files that it writes."""

import json
from pathlib import Path

import pytest
import torch
import yaml

from dclfw.storage.history import read_history
from support import BARE, TINY, metrics, weights, write_folder

SMALL_FOLDER = (
    *("--config", "folder", "--data.batch_size", 4, "--data.epoch_size", 4, "--trainer.max_epochs", 1),
    *("--data.probe_size", "[64, 64]", "--vars.view", 32, "--wandb.mode", "disabled"),
    *("--model.encoder.name", "test_resnet", "--pictures.every_n_epochs", 0, "--trainer.num_sanity_val_steps", 0),
)


def test_a_run_has_every_key_and_file(cli):
    sizes = ("--data.val_size", 64, "--data.monitor_batch_size", 32, "--data.probe_images", 2)
    result = cli("fit", *TINY, *sizes, "--features.max_patches", 1000, "--run_dir", "a")
    rows = metrics("a")
    assert list(rows) == [-1, 0]
    assert rows[0]["pairs/mu_k1"] == pytest.approx(0.5905, abs=1e-4)
    assert rows[0]["pairs/alpha"] == pytest.approx(0.14, abs=0.03)
    assert rows[0]["pairs/bound"] == pytest.approx(2 * rows[0]["pairs/alpha"] / (1 - 0.590541), abs=1e-5)
    assert (rows[0]["pairs/k"], rows[0]["pairs/per_patch"]) == pytest.approx((24, 40**2 / 196))
    assert None not in rows[0].values()
    assert [key for key, value in rows[-1].items() if value is None] == [
        "train/loss",
        "probe/gain_high",
        "probe/gain_low",
    ]
    assert yaml.safe_load(Path("a/config.yaml").read_text())["data"]["init_args"]["val_size"] == 64
    assert torch.load("a/checkpoints/last.ckpt")["global_step"] == 16 // 8
    assert read_history(Path("a"))[0]["pairs/mu_k1"] == pytest.approx(0.5905, abs=1e-4)
    assert "0.5905" in Path("a/report.html").read_text()
    assert "0.5905" in result.out
    assert str(Path("a").absolute()) in result.out


def test_an_undefined_bound_is_empty_and_explained_once(cli):
    result = cli("fit", *BARE, "--model.strategy", "Identity", "--trainer.max_epochs", 2, "--json", "--run_dir", "a")
    assert [(row["pairs/alpha"], row["pairs/mu_k1"], row["pairs/bound"]) for row in metrics("a").values()] == [
        (0, 1, None)
    ] * 2
    assert result.err.count("0 / 0") == 1
    assert json.loads(result.out)["pairs/bound"] is None


def test_an_infinite_bound(cli):
    result = cli(
        "fit", *BARE, "--model.strategy", "Fixed", "--model.strategy.path", blocks(), "--json", "--run_dir", "a"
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
    row = metrics("b")[0]
    assert row["pairs/bound"] == pytest.approx(2 * row["pairs/alpha"] / (1 - row["pairs/mu_k1"]), rel=1e-4)
    assert row["probe/miou"] > 0.8, "color alone tells the classes apart"


def test_another_seed_trains_otherwise_and_is_measured_on_the_same_pairs(cli, tiny_run):
    cli("fit", *BARE, "--seed_everything", 1, "--run_dir", "a")
    assert metrics("a")[0]["train/loss"] != metrics(tiny_run)[0]["train/loss"]
    assert metrics("a")[0]["pairs/alpha"] == metrics(tiny_run)[0]["pairs/alpha"]


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [
        ({"precision": "64-true", "overfit_batches": 1}, 0.03),
        ({"max_steps": 1, "gradient_clip_val": 1, "sync_batchnorm": "true"}, 0.03),
        ({"check_val_every_n_epoch": 2, "logger": "CSVLogger", "logger.save_dir": "logs"}, 1e-5),
        (
            {"logger": "false", "enable_checkpointing": "false", "enable_progress_bar": "false"}
            | {"callbacks+": "EarlyStopping", "callbacks.monitor": "val/loss"},
            1e-5,
        ),
    ],
)
def test_lightning_flags_work(cli, tiny_run, flags, tolerance):
    """The tolerance is wide where the flags change the steps. Where they do not, one seed must give one loss."""
    words = [word for name, value in flags.items() for word in (f"--trainer.{name}", value)]
    result = json.loads(cli("fit", *BARE, *words, "--json").out)
    assert result["pairs/mu_k1"] == pytest.approx(0.590541, abs=1e-6)
    assert result["train/loss"] == pytest.approx(metrics(tiny_run)[0]["train/loss"], rel=tolerance)


def test_a_fit_starts_from_other_weights_with_its_teacher(cli, tiny_run):
    frozen = ("--model.optimizer.lr", 0, "--model.teacher.momentum", 1, "--seed_everything", 1)
    assert "Starting from" in cli("fit", *BARE, "--init_from", tiny_run, *frozen, "--run_dir", "b").err
    key = "encoder.model.patch_embed.proj.weight"
    assert torch.equal(weights("b")[key], weights(tiny_run)[key])
    assert torch.equal(weights("b")[f"teacher_{key}"], weights(tiny_run)[key])


@pytest.mark.slow
def test_a_compiled_run_equals_a_plain_one_resumes_and_exports(cli):
    command = ("fit", *TINY, "--model.encoder.locality", "false", "--model.optimizer", "SGD")
    command += ("--model.optimizer.lr", 1e-3, "--trainer.num_sanity_val_steps", 0)
    torch._dynamo.utils.counters.clear()
    for run, flags in (("plain", ()), ("compiled", ("--compile", "true"))):
        cli(*command, *flags, "--run_dir", run)
        cli(*command, "--trainer.max_epochs", 2, "--run_dir", run)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0
    torch.testing.assert_close(weights("compiled"), weights("plain"), atol=1e-4, rtol=1e-3)
    assert metrics("compiled")[0]["val/loss"] == pytest.approx(metrics("plain")[0]["val/loss"], rel=1e-3)
    cli("export", "compiled", "--format", "timm", "--out", "out")
