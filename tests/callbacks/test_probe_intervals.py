"""The intervals that the probe logs during a fit."""

import pytest
import torch
import torch.nn.functional as F
from lightning import LightningModule, Trainer
from torch.utils.data import DataLoader, TensorDataset

from dclfw import ProbeMonitor, UntrainedReference
from dclfw.metrics.scores.intervals import difference_interval, miou_interval

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}


class Learner(LightningModule):
    """Its features are useless before the first step, and perfect after it."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def feature_map(self, images):
        return images * self.weight

    def training_step(self, batch, index):
        return -self.weight

    def validation_step(self, batch, index):
        return None

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1)


def fit(copies, scenes, epochs=1, checkpoint=None):
    noise = torch.rand(scenes, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    labels = F.interpolate(noise, (32, 32), mode="bilinear").argmax(dim=1).repeat(copies, 1, 1)
    images = (F.one_hot(labels) * torch.tensor([1, 0.6, 0.2])).movedim(-1, 1)
    loader = DataLoader(TensorDataset(images, labels), 4)
    probe = ProbeMonitor().with_data(loader, loader)
    trainer = Trainer(accelerator="cpu", max_epochs=epochs, callbacks=[UntrainedReference(), probe], **QUIET)
    trainer.fit(Learner(), loader, loader, ckpt_path=checkpoint)
    return trainer, probe, {key: float(value) for key, value in trainer.callback_metrics.items()}


def test_the_gain_is_paired_with_the_start_also_after_resuming(tmp_path):
    trainer, probe, logged = fit(copies=1, scenes=8)
    assert (logged["probe/miou_low"], logged["probe/miou_high"]) == miou_interval(probe.counts)
    assert (logged["probe/gain_low"], logged["probe/gain_high"]) == difference_interval(
        probe.counts, probe.start_counts
    )
    assert logged["probe/gain_low"] > 0.5
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    assert fit(copies=1, scenes=8, epochs=2, checkpoint=tmp_path / "a.ckpt")[2] == pytest.approx(logged)


def test_copies_of_four_images_show_no_gain():
    _, probe, logged = fit(copies=3, scenes=4)
    assert probe.groups.tolist() == [0, 1, 2, 3] * 3
    assert logged["probe/gain_low"] == 0
