"""A module without an optimizer and without terms, which the engine's callbacks know only as a ``RunModule``."""

import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning import LightningModule, Trainer

import dclfw
from dclfw.callbacks.start import StartWarning
from dclfw.engine.hooks.checkpoints import AtomicCheckpointIO, BestCheckpoint, LastCheckpoint
from dclfw.engine.hooks.early_stops import EarlyStops
from dclfw.engine.hooks.final_validation import FinalValidation
from dclfw.engine.hooks.guard import Guard
from dclfw.engine.inputs import Inputs
from dclfw.engine.scope import job
from dclfw.loggers.metrics_csv import CurrentEpoch, MetricsCSV
from dclfw.modules.contract import RunModule, StepOutput
from dclfw.storage.format import FORMAT
from dclfw.storage.history import read_history

SHIFTS = {-1: 2, 0: 0, 1: 7}  # so epoch 0 is better than the start, and epoch 1 is worse


class Shifter(LightningModule):
    """Its features are the pixels, moved sideways. The further they are moved, the less they say about the labels."""

    def __init__(self, scale=1.0):
        super().__init__()
        self.scale = scale
        self.encoder = dclfw.PixelViT()
        self.encoder.pretrained = True
        self.register_buffer("shift", torch.tensor(SHIFTS[-1]))

    def feature_map(self, images):
        return images.roll(int(self.shift), dims=-1)

    def training_step(self, batch):
        self.shift.fill_(SHIFTS[self.current_epoch])
        return StepOutput(loss=self.scale * batch.views[0].images.square().mean(), losses={}, ids=batch.ids)

    def validation_step(self, batch, batch_idx):
        features = self.feature_map(batch.views[0].images)
        return StepOutput(loss=features.mean() + self.shift, losses={}, ids=batch.ids, features=features)

    def configure_optimizers(self):
        return None

    def backward(self, loss):
        pass

    def on_save_checkpoint(self, checkpoint):
        checkpoint["dclfw"] = {"format": FORMAT}

    def fit_to(self, data):
        pass

    def start_from(self, weights):
        return weights

    def check_branch(self):
        pass

    def compile_encoders(self):
        pass

    def networks(self):
        return {"the start": self.encoder}

    def parts(self):
        return [self]

    def risk_to_start(self):
        return "it will be shifted"

    def likely_harm(self):
        return f"it is shifted by {int(self.shift)}"


def images():
    return dclfw.SyntheticData(0.02, 8, 4, channels=6, batch_size=4, monitor_batch_size=3)


def inputs_of(module, data):
    return Inputs(SimpleNamespace(model=module, datamodule=data, config={"plugins": [], "ckpt_path": None}), {})


@job()
def fit(module, epochs, resume=False):
    """Fit with the callbacks that the engine gives every run, and return the health's findings."""
    data = images()
    health = dclfw.HealthMonitor()
    checkpoints = Path("checkpoints").absolute()
    last = checkpoints / "last.ckpt"
    callbacks = [dclfw.PairMonitor(), dclfw.FeatureMonitor(), dclfw.ProbeMonitor(), dclfw.PictureMonitor()]
    callbacks += [CurrentEpoch(), dclfw.SpeedMonitor(), health, dclfw.LossMonitor(), dclfw.UntrainedReference()]
    callbacks += [StartWarning(), FinalValidation(), EarlyStops(), inputs_of(module, data), Guard(last, minutes=10)]
    callbacks += [BestCheckpoint(checkpoints), LastCheckpoint(checkpoints)]
    trainer = Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        callbacks=callbacks,
        logger=MetricsCSV(Path(), resume),
        plugins=[AtomicCheckpointIO()],
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, data, ckpt_path=last if resume else None)
    return health.findings


def pixels_of(source):
    return torch.stack([source.image(index) for index in range(len(source))])


def test_it_is_measured_judged_saved_and_resumed(caplog):
    assert isinstance(Shifter(), RunModule)
    assert "worse than the start" not in fit(Shifter(), epochs=1)
    findings = fit(Shifter(), epochs=2, resume=True)
    assert caplog.text.count("it will be shifted") == 1
    assert "it is shifted by 7" in findings["worse than the start"]
    assert "falling probe" in findings

    history = read_history(Path())
    train, val = map(pixels_of, images().sources)
    patches = val.movedim(1, -1).flatten(0, 2).double()
    unit = F.normalize(patches, dim=1)
    nearest = (unit @ unit.T).fill_diagonal_(-1).argmax(dim=1)
    shares = torch.linalg.svdvals(patches) / torch.linalg.svdvals(patches).sum()
    expected = {
        "features/pcr": (nearest // 196 == torch.arange(len(unit)) // 196).double().mean(),
        "features/effective_rank": torch.exp(-(shares * shares.log()).sum()),
        "health/spread": 1 - unit.mean(dim=0).square().sum(),
    }
    assert list(history) == list(SHIFTS)
    for epoch, row in history.items():
        assert row["val/loss"] == pytest.approx(float(val.mean()) + SHIFTS[epoch])
        for key, value in expected.items():
            assert row[key] == pytest.approx(float(value), rel=0.01), key
        assert not [key for key in row if key.startswith("pairs/") or key == "health/collapsed_loss"]
    assert history[1]["train/loss"] == pytest.approx(float(train.square().mean()))
    assert history[1]["probe/miou"] < history[-1]["probe/miou"] < history[0]["probe/miou"]

    best, last = (torch.load(f"checkpoints/{name}.ckpt") for name in ("best", "last"))
    assert (best["global_step"], best["state_dict"]["shift"]) == (2, 0)
    assert (last["global_step"], last["state_dict"]["shift"]) == (4, 7)


def test_a_loss_that_is_not_finite_leaves_the_start_as_the_best():
    with pytest.raises(dclfw.UserError, match=r"not finite at step 1, on the samples \d, \d, \d, \d\."):
        fit(Shifter(scale=math.inf), epochs=1)
    assert torch.load("checkpoints/best.ckpt")["state_dict"]["shift"] == SHIFTS[-1]


def test_a_fixed_matrix_outside_any_term_is_an_input():
    def inputs_with(matrix):
        np.save("B.npy", matrix)
        module = Shifter()
        module.strategy = dclfw.Fixed("B.npy")
        return inputs_of(module, images())

    checkpoint = {"inputs": inputs_with(np.eye(4)).record, "callbacks": {}}
    assert inputs_with(np.eye(4)).changes_since(checkpoint) == []
    assert inputs_with(np.ones((4, 4))).changes_since(checkpoint) == ["the Fixed matrix of strategy"]
