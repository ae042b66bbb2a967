"""The end of a run, wherever in an epoch it falls."""

from typing import Any

from lightning import Callback, LightningModule, Trainer


class FinalValidation(Callback):
    """Validates after the last step, and saves counters from which a run with ``max_steps`` resumes rightly."""

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *args: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # or else Lightning would validate only at an epoch's end
        ending = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        if ending and trainer.check_val_every_n_epoch is not None:
            trainer.check_val_every_n_epoch = 1

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        loop = checkpoint.get("loops", {}).get("fit_loop")
        if loop is None:
            return
        epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
        if epochs["current"]["processed"] == epochs["current"]["completed"]:  # not at an epoch's end
            return
        if batches["current"]["completed"] < trainer.num_training_batches:
            # Lightning has counted the cut epoch as done. Make it a save at the end of its last batch.
            for scope in ("current", "total"):
                epochs[scope]["processed"] -= 1
                batches[scope]["completed"] -= 1
        else:
            # With max_steps set, Lightning would end this epoch a second time and so skip the next. Close it here.
            for scope in ("current", "total"):
                epochs[scope]["completed"] += 1
            batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)
