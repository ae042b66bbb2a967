"""Validating and saving at the end of a run, wherever in an epoch that falls."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from dclfw.modules import counters

_EVERY_BATCH = (1, None)  # the batches and the seconds between validations


class FinalValidation(Callback):
    """Validates after the last step, and saves counters from which a run with ``max_steps`` resumes rightly.

    Whatever ``val_check_interval`` is, an epoch that is validated is also validated at its end, so that its row in
    the history describes its checkpoint.
    """

    def __init__(self) -> None:
        self._users_interval: tuple[Any, Any] | None = None  # while every batch is validated in its place

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *args: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # or else Lightning would validate only at an epoch's end
        is_last_epoch = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        validates_by_epochs = trainer.check_val_every_n_epoch is not None
        if is_last_epoch and validates_by_epochs:
            trainer.check_val_every_n_epoch = 1
        if trainer.is_last_batch and (is_last_epoch or validates_by_epochs):
            self._users_interval = counters.swap_val_interval(trainer, _EVERY_BATCH)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._users_interval is not None:
            counters.swap_val_interval(trainer, self._users_interval)
            self._users_interval = None

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        counters.mend_saved(checkpoint, trainer.num_training_batches)
