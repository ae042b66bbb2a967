"""Pictures for the loggers."""

from typing import Any

import numpy as np
from lightning import Callback, LightningModule, Trainer

from dclfw.callbacks.base import field
from dclfw.metrics.spectrum import distinct_matrices
from dclfw.pictures.matrix import matrix_picture
from dclfw.types import MAIN_TERM, Pairs


class PictureMonitor(Callback):
    """Logs ``pictures/B``, the strategy matrix of the first monitor image that has a pair, whenever it has changed."""

    def __init__(self) -> None:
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
        terms = field(outputs, "pairs")
        if batch_idx or not trainer.is_global_zero or not terms:
            return
        found = next(distinct_matrices(terms if isinstance(terms, Pairs) else terms[MAIN_TERM]), None)
        if found is None:
            return
        key, picture = "pictures/B", matrix_picture(found[0])
        if key not in self.pictures or not np.array_equal(self.pictures[key], picture):
            self.pictures[key] = picture
            for logger in trainer.loggers:
                if hasattr(logger, "log_image"):
                    logger.log_image(key, [picture], step=trainer.global_step)
