import pytest
import torch
from lightning import LightningModule, Trainer

import dclfw


class Waiting(LightningModule):
    """By its own clock, it waits 9 seconds for each batch and then works for 1."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.now = 0.0

    def on_before_batch_transfer(self, batch, dataloader_idx):
        self.now += 9
        return batch

    def training_step(self, batch):
        self.now += 1
        return {"ids": batch}

    def validation_step(self, batch):
        self.now += 100
        return {"ids": batch, "features": torch.randn(len(batch), 8, 3, 3)}

    def configure_optimizers(self):
        return None


@pytest.mark.parametrize("order", [1, -1], ids=["health first", "health last"])
def test_the_verdict_does_not_depend_on_the_order_of_callbacks(order, monkeypatch):
    module, health = Waiting(), dclfw.HealthMonitor()
    monkeypatch.setattr("dclfw.callbacks.speed.perf_counter", lambda: module.now)
    callbacks = [health, dclfw.SpeedMonitor()][::order]
    trainer = Trainer(accelerator="cpu", max_epochs=1, callbacks=callbacks, logger=False, enable_checkpointing=False)
    batches = torch.utils.data.DataLoader(torch.arange(8), batch_size=4)
    trainer.fit(module, batches, batches)
    assert "90%" in health.findings["waiting for data"]
    assert trainer.callback_metrics["speed/images_per_second"] == 8 / 20, "validation's time does not count"
