"""One cell of Table 1 for one seed."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.config.experiment import Experiment
from dclfw.config.request import Request
from dclfw.datamodules.base import DenseDataModule
from dclfw.engine.scope import job
from dclfw.engine.trainer import make_trainer
from dclfw.metrics.probe import LinearProbe
from dclfw.modules.dense_contrast import DenseContrast

RAW, UNTRAINED, SUPERVISED = "raw pixels", "untrained", "supervised"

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
    data: Any
    model, data = experiment.build()
    if row not in (RAW, UNTRAINED, SUPERVISED):
        trainer = make_trainer(experiment)
        trainer.fit(model, datamodule=data)
        return {key: float(value) for key, value in trainer.callback_metrics.items() if not key.startswith("step/")}
    if row == SUPERVISED:
        _supervise(model, data, experiment.config["trainer.max_epochs"])
    probe = LinearProbe()
    with torch.no_grad():
        for batches, fit in zip(data.probe_batches(), (True, False), strict=True):
            for batch in batches:
                images = batch.views[0].images
                probe.update(images if row == RAW else model.eval().feature_map(images), batch.labels, batch.ids, fit)
    return {f"probe/{key}": float(value) for key, value in probe.compute().items() if not math.isnan(value)}


def _supervise(model: DenseContrast, data: DenseDataModule, epochs: int) -> None:
    """Train the encoder on the labels, with the recipe's own batches, optimizer and schedule."""
    source, loader = data.sources.train, data.train_dataloader()
    labels: Tensor = torch.stack([source.labels(index) for index in range(len(source))])
    head = torch.nn.Conv2d(model.encoder.channels[-1], int(labels.max()) + 1, 1)
    settings, total = model.optimizer_settings, epochs * len(loader)
    optimizer = settings.build([*model.encoder.parameters(), *head.parameters()])
    for epoch in range(epochs):
        loader.sampler.set_epoch(epoch)  # type: ignore[attr-defined]
        for step, batch in enumerate(loader, start=epoch * len(loader)):
            optimizer.zero_grad()
            F.cross_entropy(head(model.feature_map(batch.views[0].images)), labels[batch.ids]).backward()
            lr = model.schedule.lr(settings.peak_lr(data.batch_size), step, total, len(loader))
            settings.prepare_step(optimizer, lr, step / total)
            optimizer.step()
