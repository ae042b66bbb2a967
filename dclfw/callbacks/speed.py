"""Where an epoch's time goes."""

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
        self._waiting = self._working = 0.0
        self._images, self._mark = 0, 0.0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._lap()

    on_train_epoch_start = on_validation_end = on_train_start

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, *args: Any) -> None:
        self._waiting += self._lap()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *args: Any) -> None:
        self._working += self._lap()
        self._images += 0 if field(outputs, "ids") is None else len(outputs["ids"])

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.finish_epoch(trainer, module)

    def finish_epoch(self, trainer: Trainer, module: LightningModule) -> None:
        """Publish the epoch's values. A second call in the same epoch finds nothing to publish."""
        own = (self._waiting, self._waiting + self._working, self._images)
        waiting, seconds, images = zip(*distributed.gather_lists([own]), strict=True)
        self._waiting, self._working, self._images = 0.0, 0.0, 0
        if max(seconds) > 0:
            values = {"images_per_second": sum(images) / max(seconds), "data_share": max(waiting) / max(seconds)}
            values["epoch_seconds"] = max(seconds)
            self.publish(trainer, module, {f"speed/{key}": value for key, value in values.items()})

    def _lap(self) -> float:
        previous, self._mark = self._mark, perf_counter()
        return self._mark - previous
