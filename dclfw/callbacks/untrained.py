"""Measuring the network before training, as epoch -1."""

import math
from contextlib import ExitStack
from typing import Any

from lightning import Callback, LightningModule, Trainer

from dclfw.callbacks.base import dense_data_of
from dclfw.encoders.calibration import calibrated_batchnorm


class UntrainedReference(Callback):
    """Makes Lightning's sanity check a whole validation, which the monitors log as epoch -1.

    With a dclfw datamodule, BatchNorm layers that have no statistics get those of training images for its duration.
    ``num_sanity_val_steps=0`` turns it off.
    """

    def __init__(self) -> None:
        self._calibration = ExitStack()

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if trainer.num_sanity_val_steps:
            trainer.num_sanity_val_steps = math.inf

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        trainer.num_sanity_val_steps = 0  # a resumed model is not untrained

    def on_sanity_check_start(self, trainer: Trainer, module: LightningModule) -> None:
        data = dense_data_of(trainer)
        if data is None:
            return

        def run_batches() -> None:
            for batch in data.calibration_batches(module.device):
                module.validation_step(trainer.precision_plugin.convert_input(batch), 0)

        self._calibration.enter_context(calibrated_batchnorm(module, run_batches))

    def on_sanity_check_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._calibration.close()
