"""Lightning's flags and callbacks do in a run what they do anywhere."""

import json
from pathlib import Path

import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor

from dclfw import runs
from faults import LONGER, LONGER_BARE, assert_identical, fault, script_the_probe
from support import SMALL, SMALL_BARE, TINY, defined, metrics, weights

SHORTER = (*LONGER, "--trainer.max_epochs", 2)


def step_of(run_dir, name="last"):
    return torch.load(f"{run_dir}/checkpoints/{name}.ckpt")["global_step"]


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(3,), (0.5,), (5, "--trainer.check_val_every_n_epoch", "null")])
def test_with_any_val_check_interval_the_last_row_describes_the_last_weights(cli, flags):
    cli(*SHORTER, "--run_dir", "plain")
    cli(*SHORTER, "--trainer.val_check_interval", *flags, "--run_dir", "a")
    assert metrics("a")[1] == metrics("plain")[1]
    torch.testing.assert_close(weights("a"), weights("plain"), atol=0, rtol=0)


def test_a_validation_within_an_epoch_can_be_the_best_and_resumes_exactly(cli, monkeypatch):
    script_the_probe(monkeypatch, lambda step: 0.9 if step == 6 else 0.5)
    command = (*LONGER_BARE, "--trainer.max_epochs", 2, "--data.train_size", 16, "--data.batch_size", 4)
    command += ("--trainer.val_check_interval", 2)
    cli(*command, "--run_dir", "whole")
    cli(*command, *fault("term", 5), "--run_dir", "cut", status=143)
    assert (step_of("whole", "best"), step_of("cut", "best")) == (6, 6)
    for name in ("last", "previous"):
        Path(f"cut/checkpoints/{name}.ckpt").unlink()
    cli(*command, "--run_dir", "cut")
    assert_identical("cut", "whole")


def test_max_time_ends_with_a_checkpoint_and_the_same_command_goes_on(cli):
    command = (*LONGER_BARE, "--trainer.max_epochs", 2, "--data.train_size", 16)
    cli(*command, "--run_dir", "whole")
    for step in (1, 2, 3, 4):
        result = json.loads(cli(*command, "--trainer.max_time", "00:00:00:00", "--run_dir", "a", "--json").out)
        assert (step_of("a"), result["finished"]) == (step, step == 4)
    assert_identical("a", "whole")


@pytest.mark.parametrize(
    ("key", "more"),
    [
        ("probe/miou", {"probe.every_n_epochs": 5}),
        pytest.param(
            "train/loss", {"trainer.val_check_interval": 2, "probe.every_n_epochs": 5}, marks=pytest.mark.slow
        ),
        *(
            pytest.param(key, {"trainer.val_check_interval": interval}, marks=pytest.mark.slow)
            for interval, keys in {
                1.0: "val/loss features/pcr speed/data_share",
                4: "pairs/bound health/spread step/loss",
            }.items()
            for key in keys.split()
        ),
    ],
)
def test_early_stopping_follows_any_key_and_the_run_stays_stopped(key, more):
    settings = {**SMALL, "data.batch_size": 4, "data.val_size": 3, "data.probe_images": 1, "trainer.max_epochs": 9}
    settings["trainer.num_sanity_val_steps"] = 0

    def train(patience=1):
        stopper = EarlyStopping(key, min_delta=1e6, patience=patience)
        return runs.fit("synthetic", {**settings, **more, "trainer.callbacks": [stopper]}, "a")

    for _ in range(2):
        run = train()
        assert (list(run.history), step_of("a")) == ([0, 1], 8)
        assert run.metrics["probe/miou"] is not None
    assert list(train(patience=2).history) == [0, 1, 2]


def test_the_learning_rate_monitor_logs_the_rate_that_each_step_takes():
    rates, monitors = [], {interval: LearningRateMonitor(interval) for interval in ("step", "epoch")}

    class Watch(Callback):
        def on_train_start(self, trainer, module):
            trainer.optimizers[0].register_step_post_hook(lambda own, *_: rates.append(own.param_groups[0]["lr"]))

    settings = {**SMALL_BARE, "data.batch_size": 4, "trainer.max_epochs": 2, "trainer.log_every_n_steps": 1}
    settings["trainer.limit_val_batches"] = 0
    runs.fit("synthetic", {**settings, "trainer.callbacks": [Watch(), monitors["step"]]}, "a")
    assert (monitors["step"].lrs["lr-AdamW/pg1"], len(set(rates))) == (rates, 8)
    runs.fit("synthetic", {**settings, "trainer.callbacks": [monitors["epoch"]]}, "b")
    assert [row["lr-AdamW/pg1"] for row in metrics("b").values()] == pytest.approx([rates[0], rates[4]])
    torch.testing.assert_close(weights("a"), weights("b"), atol=0, rtol=0)


def test_diagnostics_are_the_same_at_any_precision(cli, tiny_run):
    cli("fit", *TINY, "--trainer.precision", "bf16-mixed", "--run_dir", "a")
    assert defined(metrics("a")[-1]) == defined(metrics(tiny_run)[-1])
    assert metrics("a")[0]["train/loss"] != metrics(tiny_run)[0]["train/loss"], "training itself is in half precision"
    assert metrics("a")[0]["train/loss"] == pytest.approx(metrics(tiny_run)[0]["train/loss"], rel=0.03)
