"""The monitor that draws pictures for the loggers and the report."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
import torch.nn.functional as F
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor

from dclfw.base.errors import UserError, check_range
from dclfw.base.spacing import evenly_spaced
from dclfw.callbacks.base import callbacks_of, class_names_of, dense_data_of, field, is_due, pairs_by_term
from dclfw.callbacks.masks import MaskMonitor
from dclfw.callbacks.pairs import PairMonitor
from dclfw.callbacks.probe import ProbeMonitor
from dclfw.core.types import MAIN_TERM, Batch, Pairs
from dclfw.data.loading.cutting import DEFAULT_SIZE
from dclfw.data.source import as_float
from dclfw.features.extraction import FeatureExtractor
from dclfw.metrics.spectrum import MuK1, distinct_matrices, spectrum_of
from dclfw.modules.contract import HasFeatureMap
from dclfw.pictures.canvas import to_pixels
from dclfw.pictures.features import pca_picture, prediction_picture
from dclfw.pictures.matrix import matrix_picture
from dclfw.pictures.pairs import strategy_figure

_FEWEST_CELLS = 12 * 12  # of a picture of features
_WHOLE_IMAGES = 4


@runtime_checkable
class _LogsImages(Protocol):
    """A logger that takes pictures as Lightning's ``WandbLogger`` does."""

    def log_image(self, key: str, images: list[Any], step: int | None = None) -> None: ...


class PictureMonitor(Callback):
    """Logs pictures of the first monitor batch: ``pictures/B``, ``pairs``, ``pca``, ``probe`` and ``masks``.

    Args:
        every_n_epochs: How often, besides before training and after the last epoch. 0 turns them off.
    """

    def __init__(self, every_n_epochs: int = 5) -> None:
        check_range("pictures.every_n_epochs", every_n_epochs)
        self.every_n_epochs = every_n_epochs
        self.pictures: dict[str, np.ndarray] = {}
        """The latest picture (H, W, 3) of each key."""

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if batch_idx > 0 or not self._is_due(trainer):
            return
        pairs = pairs_by_term(outputs).get(MAIN_TERM)
        if pairs is not None:
            self._draw_pairs(trainer, pairs.unmixed(), field(outputs, "labels"))
        features = field(outputs, "features")
        if isinstance(batch, Batch) and features is not None:
            self._log(trainer, "pca", pca_picture(*_finely(trainer, module, batch.views[0].images, features)))

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        names = class_names_of(trainer)
        for probe in callbacks_of(trainer, ProbeMonitor):
            if probe.example is not None and self._is_due(trainer):
                self._log(trainer, "probe", prediction_picture(*probe.example, names))
        for masks in callbacks_of(trainer, MaskMonitor):
            if masks.example is not None and self._is_due(trainer):
                self._log(trainer, "masks", prediction_picture(*masks.example, names))

    def _is_due(self, trainer: Trainer) -> bool:
        return trainer.is_global_zero and is_due(trainer, self.every_n_epochs)

    def _draw_pairs(self, trainer: Trainer, pairs: Pairs, labels: Tensor | None) -> None:
        """Log the figure of the strategy and, if any image has a pair, the first such image's B."""
        monitors = callbacks_of(trainer, PairMonitor)
        k = MuK1(monitors[0].k if monitors else None).k_for(pairs)
        matrix = next((matrix for matrix, _ in distinct_matrices(pairs)), None)
        spectrum = None if matrix is None else spectrum_of(matrix, pairs, k)
        self._log(trainer, "pairs", to_pixels(strategy_figure(pairs, labels, spectrum, k)))
        if matrix is not None:
            self._log(trainer, "B", matrix_picture(matrix))

    def _log(self, trainer: Trainer, name: str, picture: np.ndarray) -> None:
        """Keep a picture (H, W, 3) and send it to the loggers, unless it equals the previous one of its name."""
        key = f"pictures/{name}"
        if key in self.pictures and np.array_equal(self.pictures[key], picture):
            return
        self.pictures[key] = picture
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger):
                logger.experiment.add_image(key, picture, trainer.global_step, dataformats="HWC")
            elif isinstance(logger, _LogsImages):
                logger.log_image(key, [picture], step=trainer.global_step)


def _finely(trainer: Trainer, module: LightningModule, views: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
    """Return views and their maps or, if those have too few cells to show anything, whole images and theirs."""
    data = dense_data_of(trainer)
    if maps.shape[2] * maps.shape[3] >= _FEWEST_CELLS or data is None or not isinstance(module, HasFeatureMap):
        return views, maps
    source = data.source_of("val").at_visit(0, 0)
    try:
        whole = (as_float(source.image(index))[None] for index in evenly_spaced(len(source), _WHOLE_IMAGES))
        images = torch.cat([F.interpolate(image, DEFAULT_SIZE, mode="bilinear", antialias=True) for image in whole])
        return images, FeatureExtractor(module.feature_map, module.device, views.dtype).features_of(images)
    except UserError:  # an image cannot be read, or the network takes only one size
        return views, maps
