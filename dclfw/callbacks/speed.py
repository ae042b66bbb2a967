"""The monitor of where an epoch's time goes."""

from time import perf_counter
from typing import Any

from lightning import LightningModule, Trainer

from dclfw.base import distributed
from dclfw.callbacks.base import Diagnostic, field


class SpeedMonitor(Diagnostic):
    """Logs ``speed/images_per_second``, ``speed/epoch_seconds`` and ``speed/data_share``, without validation's time.

    The last is the share of that time between steps, in which the next batch is loaded, on the rank that waits most.
    """

    def __init__(self) -> None:
        super().__init__()
        self._waiting = 0.0  # seconds between steps
        self._working = 0.0  # seconds within steps
        self._images = 0
        self._lap_start = 0.0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._lap()

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._lap()

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._lap()

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, *args: Any) -> None:
        self._waiting += self._lap()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *args: Any) -> None:
        self._working += self._lap()
        ids = field(outputs, "ids")
        if ids is not None:
            self._images += len(ids)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.finish_epoch(trainer, module)

    def finish_epoch(self, trainer: Trainer, module: LightningModule) -> None:
        """Publish the epoch's values. A second call in the same epoch finds nothing to publish."""
        of_this_rank = (self._waiting, self._waiting + self._working, self._images)
        waiting, seconds, images = zip(*distributed.gather_lists([of_this_rank]), strict=True)
        self._waiting = 0.0
        self._working = 0.0
        self._images = 0
        epoch_seconds = max(seconds)
        if epoch_seconds > 0:
            values = {
                "speed/images_per_second": sum(images) / epoch_seconds,
                "speed/data_share": max(waiting) / epoch_seconds,
                "speed/epoch_seconds": epoch_seconds,
            }
            self.publish(trainer, module, values)

    def _lap(self) -> float:
        """Return the seconds since the previous call. A caller that drops them leaves that time uncounted."""
        previous = self._lap_start
        self._lap_start = perf_counter()
        return self._lap_start - previous
