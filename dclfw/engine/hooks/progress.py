"""The progress bar."""

from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.callbacks.progress.tqdm_progress import Tqdm

from dclfw.modules.with_terms import TermsModule

_SHOWN = ("step/loss", "val/loss", "features/pcr", "probe/miou")
_STEPS_PER_REFRESH_ON_GPU = 50  # showing the loss waits for the device


class ProgressBar(TQDMProgressBar):
    """One line per epoch, with the headline metrics."""

    def __init__(self, on_gpu: bool = False) -> None:
        super().__init__(refresh_rate=_STEPS_PER_REFRESH_ON_GPU if on_gpu else 1, leave=True)

    def init_sanity_tqdm(self) -> Tqdm:
        return Tqdm(disable=True)

    def init_validation_tqdm(self) -> Tqdm:
        if self.trainer.state.fn == "fit":
            return Tqdm(disable=True)
        return super().init_validation_tqdm()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        # A bar left open prints when it is garbage-collected. W&B's hook on the console then sets a context variable,
        # which on Python 3.11 can corrupt the context that the next job's parser is changing.
        for bar in vars(self).values():
            if isinstance(bar, Tqdm):
                bar.close()

    def get_metrics(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, Any]:
        latest = trainer.callback_metrics
        headlines: dict[str, Any] = {key: float(latest[key]) for key in _SHOWN if key in latest}
        if isinstance(pl_module, TermsModule) and pl_module.teacher and (done := pl_module.teacher.progress()):
            headlines["teacher's maps"] = done
        return {**trainer.progress_bar_metrics, **headlines}
