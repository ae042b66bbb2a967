from pathlib import Path

import pytest
import torch

from support import TINY, metrics, weights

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


def test_a_run_that_ended_within_an_epoch_can_be_extended(cli):
    command = ("fit", *TINY, "--trainer.max_epochs", 4, "--run_dir", "a", "--trainer.max_steps")
    for steps in (3, 3, 8):
        cli(*command, steps)
        assert torch.load("a/checkpoints/last.ckpt")["global_step"] == steps
    assert list(metrics("a")) == [-1, 0, 1, 2, 3]


def test_a_directory_may_have_a_name_that_looks_like_a_chain_of_urls(cli):
    for epochs in (1, 2):
        cli("fit", *TINY, "--trainer.max_epochs", epochs, "--run_dir", "x::y")
    assert max(metrics("x::y")) == 1
