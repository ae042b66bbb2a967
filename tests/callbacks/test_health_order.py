import itertools

import pytest
from lightning import Trainer

import dclfw


@pytest.mark.parametrize("step", [1, -1], ids=["health first", "health last"])
def test_the_verdict_does_not_depend_on_the_order_of_callbacks(step, monkeypatch):
    # Each batch is waited for 9 seconds, and takes 1.
    laps = {"on_train_batch_start": 9.0, "on_train_batch_end": 1.0}
    clock = itertools.cycle(laps.values())
    monkeypatch.setattr(dclfw.SpeedMonitor, "_lap", lambda self: next(clock))
    for hook in ("on_train_start", "on_train_epoch_start", "on_validation_end"):
        monkeypatch.setattr(dclfw.SpeedMonitor, hook, lambda *args: None)
    health = dclfw.HealthMonitor()
    callbacks = [health, dclfw.SpeedMonitor(), dclfw.FeatureMonitor()][::step]
    trainer = Trainer(max_epochs=1, callbacks=callbacks, logger=False, enable_checkpointing=False)
    model = dclfw.SpectralContrast(dclfw.PixelViT(), projector=dclfw.MLP(8))
    trainer.fit(model, dclfw.SyntheticData(train_size=8, val_size=4, batch_size=8))
    assert health.findings["waiting for data"].startswith("90% of the training time")
