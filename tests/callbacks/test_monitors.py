"""The monitors in a Lightning project that knows nothing else of dclfw."""

import pytest
import torch
from lightning import LightningModule, Trainer
from torch.utils.data import DataLoader, TensorDataset

import dclfw
from dclfw import PCR, FeatureMonitor, Neighborhood, PairMonitor, ProbeMonitor
from support import grid_patches


class Stranger(LightningModule):
    def __init__(self, output=lambda batch: None):
        super().__init__()
        self.body, self.output = torch.nn.Conv2d(3, 5, 1), output

    def feature_map(self, images):
        return self.body(images)

    def validation_step(self, batch):
        self.body(batch[0])
        return self.output(batch)


@pytest.fixture
def loader():
    labels = torch.randint(0, 3, (7, 7, 7))
    images = torch.nn.functional.one_hot(labels).movedim(-1, 1) + 0.02 * torch.randn(7, 3, 7, 7)
    return DataLoader(TensorDataset(images, labels), batch_size=3)


def validate(model, loader, *callbacks):
    trainer = Trainer(accelerator="cpu", logger=False, callbacks=list(callbacks), enable_progress_bar=False)
    return trainer.validate(model, loader, verbose=False)[0]


def test_pcr_of_a_named_layer(loader):
    model, pcr = Stranger(), PCR()
    pcr.update(model.body(loader.dataset.tensors[0]))
    result = validate(model, loader, FeatureMonitor("body"))
    assert result["features/pcr"] == pytest.approx(float(pcr.compute()["pcr"]))
    assert result["features/pool_size"] == 7 * 49
    assert not model.body._forward_hooks


def test_probe_on_plain_loaders(loader):
    assert validate(Stranger(), loader, ProbeMonitor().with_data(loader, loader))["probe/miou"] == 1


def test_pairs_from_a_validation_step(loader):
    def output(batch):
        patches = grid_patches((7, 7), [(0, 0, 1, 1)] * len(batch[0]), dim=256)
        return {"pairs": Neighborhood(3)(patches, patches), "labels": batch[1]}

    result = validate(Stranger(output), loader, PairMonitor())
    assert (result["pairs/k"], result["pairs/mu_k1"]) == pytest.approx((6, 0.644088), abs=1e-6)
    assert result["pairs/alpha"] == pytest.approx(2 / 3 * (1 - 49 / 361), abs=0.03), "random labels, less self-pairs"


def test_what_cannot_be_computed_is_explained_once_and_not_logged(loader, caplog):
    monitors = PairMonitor(), FeatureMonitor(), ProbeMonitor()
    for _ in range(2):
        assert validate(Stranger(), loader, *monitors) == {"features/pool_size": 0}
    notes = [record.getMessage().split(":")[0] for record in caplog.records if record.name == "dclfw"]
    assert notes == ["pairs/alpha", "features/pcr", "probe/miou"]


def test_fit_can_follow_validate():
    model, data = dclfw.SpectralContrast(dclfw.PixelViT()), dclfw.SyntheticData(train_size=4, val_size=4, batch_size=4)
    monitors = [dclfw.PairMonitor(), dclfw.FeatureMonitor(), dclfw.HealthMonitor()]
    trainer = Trainer(max_epochs=1, callbacks=monitors, logger=False, enable_checkpointing=False, accelerator="cpu")
    before = trainer.validate(model, data, verbose=False)[0]
    trainer.fit(model, data)
    assert trainer.callback_metrics["pairs/per_patch"] == before["pairs/per_patch"] == 1
