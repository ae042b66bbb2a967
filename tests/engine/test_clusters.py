"""SLURM and torchrun, simulated by their variables, and the strategies that spawn or fork."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from dclfw import UserError, runs
from dclfw.base.distributed import available_cores
from dclfw.engine.processes.launching import plan_launch
from dclfw.engine.run_dir import RunDir
from faults import GENTLE_SGD, LONGER, assert_identical, fault
from support import (
    BARE,
    REPO,
    SAME_COLUMN,
    SMALL,
    SMALL_BARE,
    TINY,
    TWO,
    assert_same_runs,
    defined,
    metrics,
    spawn,
    weights,
)


def task(rank=0, nodes=1, each=1, **more):
    """Return the variables that srun gives a task."""
    values = {"NTASKS": nodes * each, "NTASKS_PER_NODE": each, "NNODES": nodes, "JOB_ID": 7, "JOB_NAME": "job"}
    values |= {"PROCID": rank, "LOCALID": rank % each, "NODEID": rank // each, **more}
    return {f"SLURM_{key}": str(value) for key, value in values.items() if value is not None}


@pytest.fixture
def scontrol(tmp_path):
    """Return a file that gets the arguments of each call of scontrol."""
    (tmp_path / "scontrol").write_text(f'#!/bin/sh\necho "$@" >> {shlex.quote(str(tmp_path / "calls"))}\n')
    (tmp_path / "scontrol").chmod(0o755)
    os.environ["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    return tmp_path / "calls"


@pytest.mark.slow
def test_a_requeued_job_resumes_from_its_own_checkpoint(cli, scontrol):
    cli(*LONGER, "--run_dir", "whole")
    os.environ.update(task(ARRAY_JOB_ID=5, ARRAY_TASK_ID=2))
    Path("once.py").write_text(
        "import os, lightning\nclass Once(lightning.Callback):\n    def on_train_batch_start(self, trainer, *args):\n"
        "        if trainer.global_step == 5: os.kill(os.getpid(), 10)\n"
    )
    command = (*LONGER, "--plugins", "once.py", "--trainer.callbacks+", "Once")
    assert "Stopped by SIGUSR1 at step 6" in cli(*command, status=138).err
    assert (scontrol.read_text(), list(Path().rglob("*hpc_ckpt*"))) == ("requeue 5_2\n", [])
    assert "Resuming" in cli(*command).err
    assert_identical(*Path("runs").iterdir(), "whole")


def test_another_runs_hpc_checkpoint_is_never_loaded(cli, tiny_run):
    Path("hpc_ckpt_1.ckpt").write_text("Loading this would fail.")
    os.environ.update(task())
    cli("fit", *BARE, "--run_dir", "a")
    torch.testing.assert_close(weights("a"), weights(tiny_run), atol=0, rtol=0)
    cli("validate", *BARE, "--ckpt_path", "a/checkpoints/last.ckpt", "--run_dir", "b")
    assert metrics("b")[0]["val/loss"] == metrics("a")[0]["val/loss"]
    assert "hpc_ckpt_1.ckpt" in cli("fit", *TINY, "--trainer.default_root_dir", ".", "--run_dir", "c", status=2).err


@pytest.mark.parametrize(
    ("job", "devices", "nodes", "wanted"),
    [
        (task(each=4, NTASKS_PER_NODE=None), 4, 1, (1, 4)),
        (task(each=4), 1, 1, (1, 4)),
        (task(nodes=2), 4, 2, (2, 4)),
        (task(nodes=2, each=4), 4, 1, (2, 4)),
        (task(), 4, 2, (2, 4)),
    ],
)
def test_a_job_that_does_not_fit_gets_sbatch_lines_that_do(job, devices, nodes, wanted):
    os.environ.update(job)
    with pytest.raises(UserError) as refusal:
        plan_launch("cpu", devices, nodes)
    assert follow_sbatch(str(refusal.value)) == wanted


def follow_sbatch(script):
    """Plan a launch in the job that a script asks for. Return its nodes, and the processes on each."""
    asked = {key: int(value) for key, value in re.findall(r"--(?:trainer\.)?([\w-]+)[ =](\d+)\s", script + "\n")}
    os.environ.update(task(nodes=asked["nodes"], each=asked["ntasks-per-node"]))
    launch = plan_launch("cpu", asked["devices"], asked["num_nodes"])
    assert (launch.needs_new_process, asked["gpus-per-node"]) == (False, asked["devices"])
    return asked["nodes"], launch.processes // asked["nodes"]


def test_the_documented_lines_fit_together():
    text = (REPO / "docs/clusters.md").read_text()
    (line,) = re.findall(r"^torchrun .*\n.*", text, re.MULTILINE)
    asked = {key: int(value) for key, value in re.findall(r"--(?:trainer\.)?([\w-]+) (\d+)\s", line + "\n")}
    started = {"WORLD_SIZE": asked["nnodes"] * asked["nproc-per-node"], "LOCAL_WORLD_SIZE": asked["nproc-per-node"]}
    os.environ.update({key: str(value) for key, value in started.items()}, TORCHELASTIC_RUN_ID="1")
    os.environ.update(RANK="0", LOCAL_RANK="0", GROUP_RANK="0")
    assert plan_launch("cpu", asked["devices"], asked["num_nodes"]).processes == 16
    with pytest.raises(UserError, match=r"Add --trainer\.devices 8 --trainer\.num_nodes 2"):
        plan_launch("cpu", "auto", 1)
    del os.environ["TORCHELASTIC_RUN_ID"]
    assert follow_sbatch(re.search(r"#!/bin/bash.*?```", text, re.DOTALL)[0]) == (2, 8)


def test_default_directories_differ_unless_a_slurm_job_asks_for_the_same_again():
    assert len({RunDir(None, "a", 1).path for _ in range(3)}) == 3
    os.environ.update(task())
    assert RunDir(None, "a", 1).path == RunDir(None, "a", 1).path != RunDir(None, "a", 2).path


def test_proposals_take_only_the_jobs_cpus(monkeypatch):
    import threading

    import cv2

    from dclfw import TensorSource
    from dclfw.data.views import proposals

    seen, search = set(), proposals.search
    monkeypatch.setattr(
        proposals, "search", lambda *args: seen.add((threading.get_ident(), cv2.getNumThreads())) or search(*args)
    )
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    os.environ["SLURM_CPUS_PER_TASK"] = "1"
    proposals.find_proposals(TensorSource(torch.rand(40, 3, 16, 16)), None, "cache")
    assert ([threads for _, threads in seen], available_cores()) == ([1], 1)


@pytest.mark.slow
def test_one_task_starts_a_process_for_each_device_and_requeues(cli, scontrol):
    cli(*LONGER, *GENTLE_SGD, "--run_dir", "one")
    os.environ.update(task(NTASKS_PER_NODE=None))
    command = ("-m", "dclfw", *LONGER, *GENTLE_SGD, *TWO, "--data.batch_size", 4, "--run_dir", "two")
    spawn(*command, *fault("requeue", 5), status=138)
    assert scontrol.read_text() == "requeue 7\n"
    spawn(*command)
    assert_same_runs("one", "two")


@pytest.mark.slow
def test_two_tasks_of_srun_share_one_default_directory(cli):
    with socket.create_server(("127.0.0.1", 0)) as server:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1])}
    cli(*LONGER, *GENTLE_SGD, "--run_dir", "one")
    command = [*map(str, ("-m", "dclfw", *LONGER, *GENTLE_SGD, *TWO, "--data.batch_size", 4))]
    with subprocess.Popen([sys.executable, *command], env=os.environ | meeting | task(1, each=2)) as second:
        try:
            os.environ.update(meeting | task(0, each=2))
            spawn(*command)
            assert second.wait(60) == 0
        finally:
            second.terminate()
    assert_same_runs("one", *Path("runs").iterdir())


@pytest.mark.slow
def test_ddp_spawn_and_ddp_fork_train_and_report(cli):
    Path("my_pairs.py").write_text(SAME_COLUMN)
    plugin = {"plugins": "my_pairs.py", "model.strategy": "SameColumn", "model.optimizer": "SGD(lr=0.001)"}
    one = runs.fit("synthetic", {**SMALL, **plugin}, "one")
    two = {**plugin, "trainer.devices": 2, "trainer.accelerator": "cpu", "data.batch_size": 4}
    forked = runs.fit("synthetic", {**SMALL, **two, "trainer.strategy": "ddp_fork"}, "forked")
    flags = [f"--{key}={value}" for key, value in {**two, "trainer.strategy": "ddp_spawn"}.items()]
    spawned = json.loads(spawn("-m", "dclfw", "fit", *TINY, *flags, "--json", "--run_dir", "spawned").out)
    expected = {key: one.metrics[key] for key in defined(metrics("one")[0]).keys() - {"epoch"}}
    for found in (forked.metrics, spawned):
        assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert f"{spawned['val/loss']:.4f}" in Path("spawned/report.html").read_text()


def test_calls_that_differ_in_a_live_function_never_share_a_jobs_directory():
    os.environ.update(task())
    first, second = (
        runs.fit("synthetic", {**SMALL_BARE, "model.optimizer": lambda tensors, lr=lr: torch.optim.SGD(tensors, lr)})
        for lr in (1e-4, 1e-3)
    )
    assert first.metrics["val/loss"] != second.metrics["val/loss"]


@pytest.mark.slow
def test_a_program_with_several_devices_hands_slurms_signal_on(scontrol):
    os.environ.update(task())
    Path("main.py").write_text(
        "import dclfw, os, time, lightning\ntask = os.getpid()\n"
        "class Signal(lightning.Callback):\n"
        "    def on_train_start(self, trainer, module):\n"
        "        os.kill(task, 10)\n"
        f"try: dclfw.runs.fit('synthetic', {{**{SMALL}, 'trainer.devices': 2, 'trainer.accelerator': 'cpu',\n"
        "    'trainer.max_epochs': 1000, 'trainer.callbacks': [Signal()]}, 'a')\n"
        "except dclfw.Stopped as stop: print(stop.status, os.path.isfile('a/checkpoints/last.ckpt'))\n"
    )
    assert (spawn("main.py").out, scontrol.read_text()) == ("138 True\n", "requeue 7\n")
