"""One cell of Table 1 for one seed."""

import math

import torch
import torch.nn.functional as F

from dclfw.base.errors import UserError
from dclfw.config.experiment import Experiment
from dclfw.config.request import Request
from dclfw.data.loading.order import TrainingOrder
from dclfw.datamodules.base import DenseDataModule
from dclfw.engine.scope import job
from dclfw.engine.trainer import make_trainer
from dclfw.features.extraction import FeatureExtractor, FeatureMap
from dclfw.features.probing import run_probe
from dclfw.modules.base import DenseModule

# The rows that are baselines. Every other row is trained as its recipe says.
RAW = "raw pixels"
UNTRAINED = "untrained"
SUPERVISED = "supervised"

# Only the last epoch is scored, so the diagnostics in between are skipped. They never change training.
_QUIET = {
    "trainer.accelerator": "cpu",
    "trainer.devices": 1,
    "trainer.enable_progress_bar": False,
    "trainer.enable_checkpointing": False,
    "trainer.num_sanity_val_steps": 0,
    "trainer.check_val_every_n_epoch": "${trainer.max_epochs}",
}


@job()
def run_cell(row: str, request: Request) -> dict[str, float]:
    """Compute the metrics of one of the table's rows under the settings of ``request``."""
    experiment = Experiment(request.plus(_QUIET))
    model, data = experiment.build()
    if row not in (RAW, UNTRAINED, SUPERVISED):
        trainer = make_trainer(experiment)
        trainer.fit(model, datamodule=data)
        return {key: float(value) for key, value in trainer.callback_metrics.items() if not key.startswith("step/")}
    assert isinstance(data, DenseDataModule)
    if row == RAW:
        return _probe(lambda images: images, data)
    if row == SUPERVISED:
        _supervise(model, data, experiment.config["trainer.max_epochs"])
    return _probe(model.eval().feature_map, data)


def _probe(feature_map: FeatureMap, data: DenseDataModule) -> dict[str, float]:
    """Return those of the probe's scores that are defined, under the keys that a run logs."""
    splits = data.probe_batches()
    if splits is None:
        raise UserError("Table 1 needs labels for train and val.")
    train, val = splits
    extractor = FeatureExtractor(feature_map, "cpu")
    scores = run_probe(extractor.encode(train), extractor.encode(val), "cpu").scores
    return {f"probe/{key}": value for key, value in scores.items() if not math.isnan(value)}


def _supervise(model: DenseModule, data: DenseDataModule, epochs: int) -> None:
    """Train the encoder on the labels, with the recipe's own batches, optimizer and schedule."""
    source = data.sources.train
    loader = data.train_dataloader()
    order = loader.sampler
    assert isinstance(order, TrainingOrder)
    labels = torch.stack([source.labels(index) for index in range(len(source))])
    head = torch.nn.Conv2d(model.encoder.channels[-1], int(labels.max()) + 1, 1)
    settings = model.optimizer_settings
    optimizer = settings.build([*model.encoder.parameters(), *head.parameters()])
    steps = epochs * len(loader)
    for epoch in range(epochs):
        order.set_epoch(epoch)
        for step, batch in enumerate(loader, start=epoch * len(loader)):
            optimizer.zero_grad()
            logits = head(model.feature_map(batch.views[0].images))
            F.cross_entropy(logits, labels[batch.ids]).backward()
            lr = model.schedule.lr(settings.peak_lr(data.batch_size), step, steps, len(loader))
            settings.prepare_step(optimizer, lr, step / steps)
            optimizer.step()
