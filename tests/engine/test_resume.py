import shutil
from pathlib import Path

import pytest
import torch
import yaml

import dclfw
from dclfw.storage.history import read_history
from support import BARE, TINY, UNMEASURED, metrics, miniature, weights, write_folder

CRASH = """
from lightning import Callback

class Crash(Callback):
    def on_train_batch_end(self, trainer, *args):
        if trainer.global_step == 4:
            raise SystemExit(9)
"""


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_the_same_command_resumes_exactly(cli, workers):
    Path("crash.py").write_text(CRASH)
    command = ("fit", *TINY, "--trainer.max_epochs", 2, "--model.teacher.momentum", 0.9, "--data.num_workers", workers)
    command += ("--probe.every_n_epochs", 0, "--data.val_size", 3)
    cli(*command, "--run_dir", "whole")
    cli(*command, "--run_dir", "cut", "--plugins", "crash.py", "--trainer.callbacks+", "Crash", status=9)
    assert list(metrics("cut")) == [-1, 0]
    for _ in range(2):  # the second time there is nothing left to do
        assert "Resuming" in cli(*command, "--run_dir", "cut").err
        assert metrics("cut") == metrics("whole")
        torch.testing.assert_close(weights("cut"), weights("whole"), atol=0, rtol=0)


def test_resuming_refuses_another_experiment_but_takes_more_epochs(cli, tiny_run):
    run = shutil.copytree(tiny_run, Path("x::y"))  # which Lightning would take for a chain of URLs
    config = (run / "config.yaml").read_text()
    others = ("--model.strategy.size", 5, "--model.teacher.momentum", 0.9, "--data.max_images", 8)
    error = cli("fit", *TINY, "--run_dir", run, *others, status=2).err
    assert "model.strategy.size: 3 -> 5" in error
    assert "model.teacher" in error
    assert "data.max_images" in error
    assert (run / "config.yaml").read_text() == config

    (run / "metrics.csv").write_text("epoch;train/loss\n0;99\n")  # the history is not read from this file
    cli("fit", *BARE, "--run_dir", run, "--trainer.max_epochs", 2)
    history = read_history(run)
    assert history == {**read_history(tiny_run), 1: history[1]}
    assert metrics(run) == {**metrics(tiny_run), 1: metrics(run)[1]}


def test_a_run_that_ended_within_an_epoch_can_be_extended(cli):
    command = ("fit", *BARE, "--data.val_size", 3, "--trainer.max_epochs", 4, "--run_dir", "a", "--trainer.max_steps")
    for steps in (1, 1, 6):
        cli(*command, steps)
        assert torch.load("a/checkpoints/last.ckpt")["global_step"] == steps
    assert list(metrics("a")) == [0, 1, 2]


def test_a_run_keeps_the_rule_by_which_it_held_out_images(cli):
    def held_out(rule):
        source = dclfw.FolderData("data", hold_out=rule).sources.val
        return {source.path(index).name for index in range(len(source))}

    def saved_rule(run):
        return yaml.safe_load(Path(run, "config.yaml").read_text())["data"]["init_args"]["hold_out"]

    write_folder(Path("data"), {"photos": 10}, masks=False)
    assert held_out("position") != held_out("name")
    flags = (*miniature("spectral_pixcontrast", "data", {"data.epoch_size": 4}), *UNMEASURED)
    cli("fit", *flags, "--data.hold_out", "position", "--run_dir", "a")
    assert "Resuming" in cli("fit", *flags, "--run_dir", "a").err
    cli("validate", *flags, "--ckpt_path", "a/checkpoints/last.ckpt", "--run_dir", "b")
    assert saved_rule("a") == saved_rule("b") == "position"
    assert metrics("b")[0]["val/loss"] == pytest.approx(metrics("a")[0]["val/loss"])
