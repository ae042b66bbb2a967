"""A recipe's steps on any number of devices, however they come about."""

import os
from pathlib import Path

import pytest
import torch
from lightning import Callback

from dclfw import UserError, runs
from dclfw.config.experiment import Experiment, dump
from dclfw.config.merge import flat
from dclfw.config.request import Request
from dclfw.engine.training import launch_of
from support import SMALL_BARE, assert_same_runs

TORCHRUN = {"TORCHELASTIC_RUN_ID": "1", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "4", "RANK": "0", "LOCAL_RANK": "0"}
SLURM = {"NTASKS": 8, "NTASKS_PER_NODE": 4, "NNODES": 2, "JOB_ID": 7, "JOB_NAME": "a", "PROCID": 0, "LOCALID": 0}
SLURM = {f"SLURM_{key}": str(value) for key, value in {**SLURM, "NODEID": 0}.items()}
# The synthetic recipe with its own batch of 16, and two steps in an epoch.
OWN_BATCH = {key: value for key, value in SMALL_BARE.items() if key != "data.batch_size"} | {"data.train_size": 32}


def settings(configs, overrides=None):
    return flat(runs.settings(configs, overrides).details)


def length(found):
    """Return a run's steps, and the images in each."""
    batch = found["data.batch_size"] * found["trainer.devices"] * found["trainer.num_nodes"]
    images = found["data.epoch_size"] or found["data.train_size"]
    return found["trainer.max_epochs"] * (images // batch), batch


@pytest.fixture
def gpus(monkeypatch):
    def pretend(count):
        monkeypatch.setattr("dclfw.config.processes.uses_cuda", lambda accelerator: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # which would follow the count

    return pretend


@pytest.mark.parametrize(
    ("configs", "steps"),
    [
        (["distill"], 800),
        (["adapt"], 200),
        (["distill", "gpu"], 4000),
        (["folder", "quick"], 280),
        (["methods/pixpro", "cpu"], 160),
    ],
    ids=str,
)
def test_a_recipe_has_its_documented_steps_on_any_node(configs, steps, gpus):
    gpus(8)
    alone = settings(configs)
    assert (alone["trainer.devices"], length(alone)[0]) == (1, steps)
    two = settings(configs, {"trainer.num_nodes": 2})
    assert (length(two), two["model.optimizer.lr"]) == (length(alone), alone["model.optimizer.lr"])
    for devices in (3, "auto"):
        assert length(settings(configs, {"trainer.devices": devices}))[0] == steps


def test_the_synthetic_recipe_keeps_its_steps_where_its_batch_does_not_divide():
    assert length(settings("synthetic", {"trainer.devices": 3})) == (length(settings("synthetic"))[0], 18)


@pytest.mark.parametrize("variables", [TORCHRUN, SLURM], ids=["torchrun", "slurm"])
def test_a_launchers_processes_are_taken_and_share_the_batch(variables):
    os.environ.update(variables, GROUP_RANK="0")
    experiment = Experiment(Request.of("folder", {"trainer.accelerator": "cpu"}))
    assert (launch_of(experiment).processes, length(flat(experiment.resolved()))) == (8, (960, 16))


def test_what_the_user_gave_and_the_published_batches_stay():
    Path("mine.yaml").write_text("extends: folder\ndata: {batch_size: 16}")
    for configs, overrides, batch in [("mine.yaml", {}, 16), ("folder", {"data.batch_size": "16"}, 16)]:
        found = settings(configs, {"trainer.devices": 3, **overrides})
        assert (found["data.batch_size"], found["data.epoch_size"]) == (batch, 2560)
    assert settings("folder", {"trainer.devices": 3, "data.epoch_size": 100})["data.epoch_size"] == 100
    assert settings("methods/pixpro", {"trainer.devices": 8})["data.batch_size"] == 128
    assert settings("methods/pixpro", {"trainer.devices": 8, "shared_batch": "64"})["data.batch_size"] == 8
    assert settings("methods/pixpro")["trainer.devices"] == "auto"


def test_a_launchers_processes_share_a_written_configs_batch():
    Path("best.yaml").write_text(dump(runs.settings("folder").details))
    os.environ.update(SLURM)
    assert length(settings("best.yaml")) == (960, 16)


def test_the_saved_config_repeats_the_run():
    resolved = runs.settings("adapt", {"trainer.devices": 3}).details
    Path("saved.yaml").write_text(dump(resolved))
    assert runs.settings("saved.yaml").details == resolved


@pytest.mark.parametrize("name", ["run/config.yaml", "best.yaml"])
@pytest.mark.parametrize("recipe", ["folder", "synthetic"])
def test_a_written_config_keeps_its_steps_on_other_devices(name, recipe):
    def write(overrides):
        Path("run/checkpoints").mkdir(parents=True, exist_ok=True)
        Path(name).write_text(dump(runs.settings(recipe, overrides).details))

    for then, now in [(1, 2), (3, 1), (2, 3)]:
        write({"trainer.devices": then})
        assert length(settings(name, {"trainer.devices": now})) == length(settings(recipe, {"trainer.devices": now}))
    Path(name).write_text(Path(name).read_text().replace("  batch_size: 8", "  batch_size: 5"))
    assert settings(name, {"trainer.devices": 4})["data.batch_size"] == 5
    write({"data.batch_size": 16})
    assert settings(name, {"trainer.devices": 4})["data.batch_size"] == 16


@pytest.mark.parametrize(
    ("configs", "count", "devices", "batch"),
    [
        (["detection/voc_c4"], 8, "auto", None),
        (["detection/voc_c4"], 6, 4, None),
        (["detection/coco_fpn"], 16, "auto", 1),
        (["detection/voc_c4", "cpu"], 8, 1, None),
    ],
)
def test_a_detectors_step_has_its_images_on_any_node(gpus, configs, count, devices, batch):
    gpus(count)
    found = runs.settings(configs, command="evaluate").details
    assert (found["trainer"]["devices"], found["data"]["batch_size"]) == (devices, batch)


def test_a_requeued_job_with_live_objects_does_not_start_anew():
    os.environ["SLURM_RESTART_COUNT"] = "1"
    with pytest.raises(UserError, match="as run_dir"):
        runs.fit("synthetic", {**SMALL_BARE, "trainer.callbacks+": Callback()})


@pytest.mark.slow
def test_two_devices_equal_one_and_a_run_goes_on_with_any_number():
    def fit(run_dir, devices, epochs):
        plain = {"model.optimizer": {"class_path": "SGD", "lr": 1e-4}, "trainer.accelerator": "cpu"}
        runs.fit("synthetic", {**OWN_BATCH, **plain, "trainer.devices": devices, "trainer.max_epochs": epochs}, run_dir)
        return torch.load(f"{run_dir}/checkpoints/last.ckpt")["global_step"]

    assert (fit("one", 1, 1), fit("two", 2, 1)) == (2, 2)
    assert_same_runs("one", "two")
    assert (fit("two", 3, 2), fit("two", 1, 3)) == (4, 6)
