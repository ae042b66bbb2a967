"""The end of a run, wherever in an epoch it falls."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from dclfw import counters


class FinalValidation(Callback):
    """Validates after the last step, and saves counters from which a run with ``max_steps`` resumes rightly."""

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *args: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # or else Lightning would validate only at an epoch's end
        ending = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        if ending and trainer.check_val_every_n_epoch is not None:
            trainer.check_val_every_n_epoch = 1

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        counters.mend_saved(checkpoint, trainer.num_training_batches)
