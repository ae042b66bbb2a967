"""What the commands do for a GPU, as far as a CPU can show it."""

import json
from pathlib import Path

import pytest
import torch
from lightning import Callback

from dclfw import UserError, runs
from dclfw.commands import doctor
from support import SMALL_BARE

CUDNN = torch.backends.cudnn
ONE_STEP = {**SMALL_BARE, "data.train_size": 8, "data.val_size": 2, "trainer.enable_checkpointing": False}


class Flags(Callback):
    def __init__(self):
        self.seen = {}

    def on_before_backward(self, *args):
        self.seen["training"] = CUDNN.benchmark, CUDNN.conv.fp32_precision

    def on_validation_epoch_end(self, *args):
        self.seen["validation"] = CUDNN.conv.fp32_precision


@pytest.mark.parametrize(("trainer", "training"), [({}, (True, "tf32")), ({"deterministic": True}, (False, "ieee"))])
def test_cudnn_is_quick_in_training_unless_deterministic_and_exact_in_validation(trainer, training):
    before, flags = (CUDNN.benchmark, CUDNN.conv.fp32_precision), Flags()
    overrides = {f"trainer.{key}": value for key, value in trainer.items()}
    try:
        runs.fit("synthetic", {**ONE_STEP, **overrides, "trainer.callbacks": [flags]})
    finally:
        torch.use_deterministic_algorithms(False)
    assert flags.seen == {"training": training, "validation": "ieee"}
    assert (CUDNN.benchmark, CUDNN.conv.fp32_precision) == before


@pytest.mark.parametrize(
    ("hook", "advice"),
    [
        ("on_train_batch_start", "--data.batch_size 3 --trainer.accumulate_grad_batches 6"),
        ("on_validation_batch_start", "--data.monitor_batch_size 2"),
    ],
)
def test_out_of_memory_names_what_to_try(hook, advice):
    def fail(*args):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has")

    given = {"data.batch_size": 9, "trainer.accumulate_grad_batches": 2}
    with pytest.raises(UserError, match=rf"allocate 2.00 GiB\)\. .*{advice}"):
        runs.fit("synthetic", {**SMALL_BARE, **given, "trainer.callbacks": [type("Full", (Callback,), {hook: fail})()]})


@pytest.fixture(params=["predict", "embed", "score"])
def inference(request, masked_folder):
    """The name and the flags of a command that runs a frozen model."""
    new_images = {"images": masked_folder / "images/val/0.jpg", "out": "out"}
    flags = {
        "predict": {**new_images, "data.root": masked_folder, "labels": 1},
        "embed": new_images,
        "score": {"data.root": masked_folder, "data.monitor_size": 2, "size": 32},
    }
    return request.param, flags[request.param]


def test_a_frozen_model_stays_on_the_cpu_if_it_is_asked_to(inference, monkeypatch):
    name, flags = inference
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    network = torch.nn.Conv2d(3, 4, 16, 16)
    assert getattr(runs, name)(network, {**flags, "trainer.accelerator": "cpu"}).details["images"] > 0


def test_a_gpu_that_is_not_there_is_refused(cli, inference, monkeypatch):
    name, flags = inference
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    arguments = [f"--{key}={value}" for key, value in flags.items()]
    error = cli(name, "untrained:test_resnet", *arguments, "--trainer.accelerator", "cuda", status=2).err
    assert "no NVIDIA GPU" in error
    assert not Path("out").exists()


def test_doctor_fails_for_a_device_that_computes_something_else(cli, monkeypatch):
    trials = {"the CPU": doctor._Trial("cpu", 1), "close": doctor._Trial("cuda", [0])}
    trials |= {"far": doctor._Trial("cuda", [1]), "broken": doctor._Trial("cuda", [2])}
    losses = iter([-2.0, -2.01, -2.2])

    def loss(*args):
        if (value := next(losses, None)) is None:
            raise doctor.ProcessFailedError("status -11")
        return value

    monkeypatch.setattr(doctor, "_trials", lambda: trials)
    monkeypatch.setattr(doctor, "_loss", loss)
    monkeypatch.setattr(doctor, "call_apart", lambda work, threads: work())
    found = json.loads(cli("doctor", "--json", status=1).out)
    verdicts = [row["verdict"] for row in found["trials"].values()]
    assert verdicts == ["ok", "ok", "differs from the CPU", "failed: status -11"]
    assert (found["torch"].split("+")[0], found["W&B"].split(",")[0]) == (
        torch.__version__.split("+")[0],
        "runs would be offline",
    )


@pytest.mark.slow
@pytest.mark.gpu
def test_doctor_trains_on_every_device_and_across_them():
    found = runs.doctor()
    assert len(found.metrics) >= 2 + torch.cuda.device_count()
    assert found.failures == []
