"""What a run does for a GPU, as far as a CPU can show it."""

import json

import pytest
import torch
from lightning import Callback

from dclfw import UserError, runs
from dclfw.commands import doctor
from support import SMALL

CUDNN = torch.backends.cudnn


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
    quick = {"probe.every_n_epochs": 0, "trainer.num_sanity_val_steps": 0, "trainer.callbacks": [flags]}
    try:
        runs.fit("synthetic", {**SMALL, **quick, **{f"trainer.{key}": value for key, value in trainer.items()}})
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

    given = {"data.batch_size": 9, "trainer.accumulate_grad_batches": 2, "trainer.num_sanity_val_steps": 0}
    with pytest.raises(UserError, match=rf"allocate 2.00 GiB\)\. .*{advice}"):
        runs.fit("synthetic", {**SMALL, **given, "trainer.callbacks": [type("Full", (Callback,), {hook: fail})()]})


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
