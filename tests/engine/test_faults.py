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
from faults import GENTLE_SGD, LONGER, LONGER_BARE, assert_identical, fault
from support import SMALL, TWO, assert_same_runs, miniature, spawn, weights


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "saved", "flags"),
    [
        (5, 6, ("--data.num_workers", 1)),
        (7, 8, ("--trainer.max_steps", 11)),
        (2, 3, ("--trainer.accumulate_grad_batches", 2)),
    ],
)
def test_sigterm_saves_and_the_run_resumes_exactly(cli, step, saved, flags):
    cli(*LONGER, *flags, "--run_dir", "whole")
    assert "Stopped by SIGTERM" in cli(*LONGER, *flags, *fault("term", step), "--run_dir", "cut", status=143).err
    assert torch.load("cut/checkpoints/last.ckpt")["global_step"] == saved
    cli(*LONGER, *flags, "--run_dir", "cut")
    assert_identical("cut", "whole")


@pytest.mark.slow
def test_ctrl_c_saves_too(cli):
    command = (*LONGER, "--data.num_workers", 1, "--trainer.max_epochs", 2)
    cli(*command, "--run_dir", "whole")
    assert "Stopped by SIGINT at step 6" in cli(*command, *fault("interrupt", 5), "--run_dir", "cut", status=130).err
    cli(*command, "--run_dir", "cut")
    assert_identical("cut", "whole")


@pytest.mark.slow
def test_ctrl_c_in_a_program_waits_for_the_checkpoint_of_two_processes():
    Path("main.py").write_text(
        "import dclfw, os, signal, lightning\n"
        "class Press(lightning.Callback):\n"
        "    def on_train_batch_start(self, trainer, *args):\n"
        "        if trainer.global_step == 1 and trainer.is_global_zero:\n"
        "            os.killpg(0, signal.SIGINT)\n"
        f"try: dclfw.runs.fit('synthetic', {{**{SMALL}, 'trainer.devices': 2, 'trainer.accelerator': 'cpu',\n"
        "    'data.batch_size': 2, 'trainer.callbacks': [Press()]}, 'a')\n"
        "except KeyboardInterrupt: print(sorted(os.listdir('a/checkpoints')))\n"
    )
    assert spawn("main.py").out == "['last.ckpt']\n"
    assert torch.load("a/checkpoints/last.ckpt")["global_step"] == 2


@pytest.mark.parametrize("name", ["densecl", "ibot"])
@pytest.mark.slow
def test_queues_centers_and_teachers_resume_within_an_epoch(cli, masked_folder, name):
    command = ("fit", *miniature(name, masked_folder), "--data.epoch_size", 16, "--checkpoint_minutes", 0)
    cli(*command, "--run_dir", "whole")
    cli(*command, *fault("crash", 2), "--run_dir", "cut", status=9)
    cli(*command, "--run_dir", "cut")
    assert_identical("cut", "whole")


def test_a_non_finite_loss_names_its_step_term_and_sample(cli):
    result = cli(*LONGER_BARE, *fault("pixel", 5), "--checkpoint_minutes", 0, "--run_dir", "a", status=2)
    sample = result.out.partition("poisoned ")[2].split()[0]
    assert f"not finite at step 6, in the term main, on the samples {sample}." in result.err
    assert torch.load("a/checkpoints/last.ckpt")["global_step"] == 5
    assert all(tensor.isfinite().all() for tensor in weights("a").values())


def test_where_waiting_costs_time_faults_are_seen_one_step_late(cli, monkeypatch):
    monkeypatch.setattr("dclfw.engine.hooks.guard._would_wait", lambda module: True)
    assert "not finite at step 6," in cli(*LONGER_BARE, *fault("pixel", 5), "--run_dir", "a", status=2).err
    assert "not finite at step 8," in cli(*LONGER_BARE, *fault("pixel", 7), "--run_dir", "a", status=2).err
    assert torch.load("a/checkpoints/last.ckpt")["global_step"] == 4
    assert "SIGTERM at step 6" in cli(*LONGER_BARE, *fault("term", 4), "--run_dir", "a", status=143).err
    assert torch.load("a/checkpoints/last.ckpt")["global_step"] == 6


def test_non_finite_weights_never_replace_a_checkpoint(cli):
    assert "not saved over" in cli(*LONGER_BARE, *fault("gradient", 7), "--run_dir", "a", status=2).err
    assert torch.load("a/checkpoints/last.ckpt")["global_step"] == 4


def test_a_changed_global_batch_keeps_the_place_in_the_schedule(cli):
    cli(*LONGER_BARE, *fault("crash", 8), "--trainer.devices", "auto", "--run_dir", "a", status=9)
    cli(*LONGER_BARE, "--trainer.devices", 1, "--data.batch_size", 4, "--run_dir", "a")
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

    def saved_at():
        try:
            return last.stat().st_mtime_ns
        except FileNotFoundError:  # before the first save, and between the two renames of a later one
            return 0

    for attempt in range(20):
        before = saved_at()
        if (child := os.fork()) == 0:
            os._exit(main([*command, "--run_dir", "cut"]))
        # Most kills come just after a save, when the next step, validation or save is under way. The rest come early.
        deadline = time.monotonic() + 60
        while attempt % 5 and saved_at() == before and time.monotonic() < deadline:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.1 if attempt % 5 else 0.6))
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        newest = last if last.exists() else last.with_name("previous.ckpt")
        steps.append(torch.load(newest)["global_step"] if newest.exists() else 0)
    assert steps == sorted(steps)
    assert 16 <= steps[-1] < 200
    cli(*command, "--run_dir", "cut")
    assert_identical("cut", "whole")


@pytest.mark.slow
def test_sigterm_to_one_rank_saves_and_one_device_can_resume(cli):
    command = (*LONGER, *GENTLE_SGD)
    cli(*command, "--run_dir", "whole")
    launch = ("-m", "dclfw", *command, *TWO, "--data.batch_size", 4, "--run_dir", "cut")
    assert "Stopped by SIGTERM at step 6" in spawn(*launch, *fault("term", 5, rank=1), status=143).err
    cli(*command, "--trainer.devices", 1, "--run_dir", "cut")
    assert_same_runs("cut", "whole")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["crash", "pixel"])
def test_a_fault_on_one_rank_ends_the_job(kind):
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
