"""Pictures for the loggers and the report."""

from typing import Any

import numpy as np
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from dclfw.base.errors import check_range
from dclfw.callbacks.base import callbacks_of, field, is_due
from dclfw.callbacks.pairs import PairMonitor
from dclfw.callbacks.probe import ProbeMonitor
from dclfw.core.types import MAIN_TERM, Batch, Pairs
from dclfw.metrics.spectrum import MuK1, distinct_matrices, spectrum_of
from dclfw.pictures.canvas import to_pixels
from dclfw.pictures.features import pca_picture, prediction_picture
from dclfw.pictures.matrix import matrix_picture
from dclfw.pictures.pairs import strategy_figure


class PictureMonitor(Callback):
    """Logs pictures of the first monitor batch: ``pictures/B``, ``pairs``, ``pca`` and, with a probe, ``probe``.

    Args:
        every_n_epochs: How often, besides before training and after the last epoch. 0 turns them off.
    """

    def __init__(self, every_n_epochs: int = 5) -> None:
        check_range("pictures.every_n_epochs", every_n_epochs)
        self.every_n_epochs = every_n_epochs
        self.pictures: dict[str, np.ndarray] = {}

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if batch_idx or not trainer.is_global_zero or not is_due(trainer, self.every_n_epochs):
            return
        if terms := field(outputs, "pairs"):
            pairs = (terms if isinstance(terms, Pairs) else terms[MAIN_TERM]).unmixed()
            matrix = next((matrix for matrix, _ in distinct_matrices(pairs)), None)
            k = MuK1(next((monitor.k for monitor in callbacks_of(trainer, PairMonitor)), None)).k_for(pairs)
            spectrum = None if matrix is None else spectrum_of(matrix, pairs, k)
            self._log(trainer, "pairs", to_pixels(strategy_figure(pairs, field(outputs, "labels"), spectrum, k)))
            if matrix is not None:
                self._log(trainer, "B", matrix_picture(matrix))
        if isinstance(batch, Batch) and field(outputs, "features") is not None:
            self._log(trainer, "pca", pca_picture(batch.views[0].images, outputs["features"]))

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        for probe in callbacks_of(trainer, ProbeMonitor):
            if probe.example is not None and trainer.is_global_zero and is_due(trainer, self.every_n_epochs):
                self._log(trainer, "probe", prediction_picture(*probe.example))

    def _log(self, trainer: Trainer, name: str, picture: np.ndarray) -> None:
        key = f"pictures/{name}"
        if key in self.pictures and np.array_equal(self.pictures[key], picture):
            return
        self.pictures[key] = picture
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger):
                logger.experiment.add_image(key, picture, trainer.global_step, dataformats="HWC")
            elif hasattr(logger, "log_image"):
                logger.log_image(key, [picture], step=trainer.global_step)
