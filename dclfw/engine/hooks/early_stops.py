"""What Lightning's ``EarlyStopping`` needs to work with every metric and with resuming."""

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping

from dclfw.base.errors import log
from dclfw.callbacks.base import callbacks_of

_LOGGED_AFTER_VALIDATION = ("train/", "speed/")


class EarlyStops(Callback):
    """Has each ``EarlyStopping`` look at its metric once that is logged, and keeps a run stopped that one has ended."""

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        # The patience is noted before Lightning replaces it with the checkpoint's.
        self._patience = {stopper: stopper.patience for stopper in callbacks_of(trainer, EarlyStopping)}
        for stopper in self._patience:
            if stopper._check_on_train_epoch_end is None and stopper.monitor.startswith(_LOGGED_AFTER_VALIDATION):
                stopper._check_on_train_epoch_end = True

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        for stopper, patience in self._patience.items():
            if patience > stopper.patience:  # the user has raised it, so a run that had stopped may go on
                stopper.stopping_reason_message = None
            stopper.patience = patience
            if stopper.stopping_reason_message is not None and trainer.ckpt_path:
                trainer.should_stop = True
                if trainer.is_global_zero:
                    log.info(
                        "EarlyStopping on %s has ended this run. To train on, raise its patience.", stopper.monitor
                    )
