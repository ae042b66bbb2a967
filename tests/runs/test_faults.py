"""Signals, crashes and numbers that stop being finite."""

import os
import random
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from dclfw.cli import main
from support import TINY, TWO, assert_same_runs, metrics, miniature, spawn, weights

FAULT = """
import multiprocessing, os, subprocess, sys
from lightning import Callback

class Fault(Callback):
    def __init__(self, kind: str, step: int, rank: int = 0):
        self.kind, self.step, self.rank = kind, step, rank

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if trainer.global_step == self.step and trainer.global_rank == self.rank:
            if self.kind == "term":  # to the workers too, as a scheduler does
                pids = [os.getpid(), *(worker.pid for worker in multiprocessing.active_children())]
                subprocess.run([sys.executable, "-c", f"import os; [os.kill(pid, 15) for pid in {pids}]"])
            if self.kind == "crash":
                raise SystemExit(9)
            if self.kind == "pixel":
                batch.views[0].images[1, 0, 0, 0] = float("nan")
                print("poisoned", int(batch.ids[1]))

    def on_before_optimizer_step(self, trainer, module, optimizer):
        if self.kind == "gradient" and trainer.global_step == self.step:
            next(module.parameters()).grad.fill_(float("inf"))
"""

LONGER = ("fit", *TINY, "--data.train_size", 32, "--trainer.max_epochs", 3)  # four steps in an epoch
GENTLE_SGD = ("--model.optimizer", "SGD", "--model.optimizer.lr", 1e-3)  # Adam would magnify rounding


@pytest.fixture
def fault():
    Path("fault.py").write_text(FAULT)

    def flags(kind, step, rank=0):
        return (
            "--plugins",
            "fault.py",
            "--trainer.callbacks+",
            f"{{class_path: Fault, kind: {kind}, step: {step}, rank: {rank}}}",
        )

    return flags


def assert_identical(first, second):
    assert metrics(first) == metrics(second)
    torch.testing.assert_close(weights(first), weights(second), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("step", "saved", "flags"),
    [
        (5, 6, ("--data.num_workers", 1)),
        (7, 8, ("--trainer.max_steps", 11)),
        (2, 3, ("--trainer.accumulate_grad_batches", 2)),
    ],
)
def test_sigterm_saves_and_the_run_resumes_exactly(cli, fault, step, saved, flags):
    cli(*LONGER, *flags, "--run_dir", "whole")
    assert "Stopped by SIGTERM" in cli(*LONGER, *flags, *fault("term", step), "--run_dir", "cut", status=143).err
    assert torch.load("cut/checkpoints/last.ckpt")["global_step"] == saved
    cli(*LONGER, *flags, "--run_dir", "cut")
    assert_identical("cut", "whole")


@pytest.mark.parametrize("name", ["densecl", "ibot"])
def test_queues_centers_and_teachers_resume_within_an_epoch(cli, fault, masked_folder, name):
    command = ("fit", *miniature(name, masked_folder), "--data.epoch_size", 16, "--checkpoint_minutes", 0)
    cli(*command, "--run_dir", "whole")
    cli(*command, *fault("crash", 2), "--run_dir", "cut", status=9)
    cli(*command, "--run_dir", "cut")
    assert_identical("cut", "whole")


def test_a_non_finite_loss_names_its_step_term_and_sample(cli, fault):
    result = cli(*LONGER, *fault("pixel", 5), "--checkpoint_minutes", 0, "--run_dir", "a", status=2)
    sample = result.out.partition("poisoned ")[2].split()[0]
    assert f"not finite at step 6, in the term main, on the samples {sample}." in result.err
    assert torch.load("a/checkpoints/last.ckpt")["global_step"] == 5
    assert all(tensor.isfinite().all() for tensor in weights("a").values())


def test_where_waiting_costs_time_faults_are_seen_one_step_late(cli, fault, monkeypatch):
    monkeypatch.setattr("dclfw.callbacks.guard._would_wait", lambda module: True)
    assert "not finite at step 6," in cli(*LONGER, *fault("pixel", 5), "--run_dir", "a", status=2).err
    assert "not finite at step 8," in cli(*LONGER, *fault("pixel", 7), "--run_dir", "a", status=2).err
    assert torch.load("a/checkpoints/last.ckpt")["global_step"] == 4
    assert "SIGTERM at step 6" in cli(*LONGER, *fault("term", 4), "--run_dir", "a", status=143).err
    assert torch.load("a/checkpoints/last.ckpt")["global_step"] == 6


def test_non_finite_weights_never_replace_a_checkpoint(cli, fault):
    assert "not saved over" in cli(*LONGER, *fault("gradient", 7), "--run_dir", "a", status=2).err
    assert torch.load("a/checkpoints/last.ckpt")["global_step"] == 4


def test_a_changed_global_batch_keeps_the_place_in_the_schedule(cli, fault):
    cli(*LONGER, *fault("crash", 8), "--run_dir", "a", status=9)
    cli(*LONGER, "--trainer.devices", 1, "--data.batch_size", 4, "--run_dir", "a")
    checkpoint = torch.load("a/checkpoints/last.ckpt")
    assert (checkpoint["global_step"], checkpoint["dclfw"]["progress"]) == (16, 1)


@pytest.mark.slow
def test_twenty_kills_at_random_moments_lose_nothing(cli):
    """Each attempt is a fork of this process, so that the kills land in the run and not in importing torch."""
    command = [
        str(arg) for arg in (*LONGER, "--trainer.max_epochs", 50, "--checkpoint_minutes", 0, "--data.val_size", 3)
    ]
    cli(*command, "--run_dir", "whole")
    rng, last, steps = random.Random(0), Path("cut/checkpoints/last.ckpt"), [0]
    for attempt in range(20):
        before = last.stat().st_mtime_ns if last.exists() else 0
        if (child := os.fork()) == 0:
            os._exit(main([*command, "--run_dir", "cut"]))
        # Most kills come just after a save, when the next step, validation or save is under way. The rest come early.
        deadline = time.monotonic() + 60
        while (
            attempt % 5 and (last.stat().st_mtime_ns if last.exists() else 0) == before and time.monotonic() < deadline
        ):
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.1 if attempt % 5 else 0.6))
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        steps.append(torch.load(last)["global_step"] if last.exists() else 0)
    assert steps == sorted(steps)
    assert 16 <= steps[-1] < 200
    cli(*command, "--run_dir", "cut")
    assert_identical("cut", "whole")


@pytest.mark.slow
def test_sigterm_to_one_rank_saves_and_one_device_can_resume(cli, fault):
    command = (*LONGER, *GENTLE_SGD)
    cli(*command, "--run_dir", "whole")
    launch = ("-m", "dclfw", *command, *TWO, "--data.batch_size", 4, "--run_dir", "cut")
    assert "Stopped by SIGTERM at step 6" in spawn(*launch, *fault("term", 5, rank=1), status=143).err
    cli(*command, "--trainer.devices", 1, "--run_dir", "cut")
    assert_same_runs("cut", "whole")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["crash", "pixel"])
def test_a_fault_on_one_rank_ends_the_job(fault, kind):
    result = spawn("-m", "dclfw", *LONGER, *TWO, *fault(kind, 3, rank=1), "--run_dir", "a", status=None)
    assert kind == "crash" or "not finite at step 4" in result.err
    assert torch.load("a/checkpoints/last.ckpt")["global_step"] == 2


@pytest.mark.slow
def test_two_nodes_on_loopback(cli):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = (*LONGER, *GENTLE_SGD, "--trainer.accelerator", "cpu")
    nodes = ("--trainer.num_nodes", 2, "--trainer.devices", 1, "--data.batch_size", 4, "--run_dir", "two")

    def agent(node):
        place = ("--nnodes", 2, "--node-rank", node, "--master-addr", "127.0.0.1", "--master-port", port)
        return ["-m", "torch.distributed.run", *map(str, (*place, "-m", "dclfw", *command, *nodes))]

    with subprocess.Popen([sys.executable, *agent(1)], stdout=subprocess.DEVNULL) as second:
        try:
            spawn(*agent(0))
            assert second.wait(60) == 0
        finally:
            second.terminate()
    cli(*command, "--run_dir", "one")
    assert_same_runs("one", "two")
