"""dclfw's own classes fulfil the written contracts, and a datamodule that does not can still be trained on."""

import pytest
import torch
from lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader

import dclfw
from dclfw.data.contract import DenseData
from dclfw.modules.contract import RunModule


def test_every_datamodule_is_dense_data(masked_folder):
    for data in (dclfw.SyntheticData(), dclfw.FolderData(masked_folder), dclfw.DatasetData(torch.rand(4, 3, 8, 8))):
        assert isinstance(data, DenseData)
        assert data.channels == 3


def test_a_plain_datamodule_trains_and_is_told_what_it_lacks():
    batches = dclfw.SyntheticData(train_size=8, batch_size=4)

    class Plain(LightningDataModule):
        def train_dataloader(self):
            ready = [batches.ready(batch, torch.device("cpu")) for batch in batches.train_dataloader()]
            return DataLoader(ready, batch_size=None, collate_fn=lambda batch: batch)

        val_dataloader = train_dataloader

    def fit(*callbacks):
        model = dclfw.SpectralContrast(dclfw.PixelViT(width=8, heads=2), projector=dclfw.MLP(8))
        Trainer(max_epochs=1, logger=False, enable_checkpointing=False, callbacks=list(callbacks)).fit(model, Plain())
        return model

    assert not isinstance(Plain(), DenseData)
    model = fit(dclfw.UntrainedReference(), probe := dclfw.ProbeMonitor())
    assert isinstance(model, RunModule)
    assert (model.progress, list(probe.notes)) == (1, ["probe/miou"])
    with pytest.raises(dclfw.UserError, match="needs a dclfw datamodule"):
        fit(dclfw.PairMonitor(reference="resnet18"))
