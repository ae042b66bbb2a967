"""The end of a run, wherever in an epoch it falls."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from dclfw.modules import counters


class FinalValidation(Callback):
    """Validates after the last step, and saves counters from which a run with ``max_steps`` resumes rightly.

    Whatever ``val_check_interval`` is, an epoch that is validated is also validated at its end, so that its row in
    ``metrics.csv`` describes its checkpoint.
    """

    def __init__(self) -> None:
        self._interval: tuple[Any, Any] | None = None

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *args: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # or else Lightning would validate only at an epoch's end
        ending = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        by_epochs = trainer.check_val_every_n_epoch is not None
        if ending and by_epochs:
            trainer.check_val_every_n_epoch = 1
        if trainer.is_last_batch and (ending or by_epochs):
            self._interval = counters.swap_val_interval(trainer, (1, None))

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._interval is not None:
            counters.swap_val_interval(trainer, self._interval)
            self._interval = None

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        counters.mend_saved(checkpoint, trainer.num_training_batches)
