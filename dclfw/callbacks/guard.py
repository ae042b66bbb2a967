"""Stopping a run safely: on a signal, or when its numbers are no longer finite."""

import signal
import threading
import time
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from dclfw import distributed
from dclfw.callbacks.base import field
from dclfw.errors import Stopped, UserError, check_range, log

_TERMINATED = 128 + signal.SIGTERM
_NAMED_SAMPLES = 8


class _Vote:
    """Whether each flag is set on any rank. Only :meth:`result` waits for the device, and only up to this point."""

    def __init__(self, trainer: Trainer, outputs: Any, *flags: Any) -> None:
        self.step, self.outputs, device = trainer.global_step, outputs, trainer.strategy.root_device
        votes = torch.stack([torch.zeros((), device=device) + flag for flag in flags])
        self._votes = distributed.sum_over_ranks(votes)[0].to("cpu", non_blocking=True)
        self._copied = torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None

    def result(self) -> list[bool]:
        if self._copied is not None:
            self._copied.synchronize()
        return (self._votes > 0).tolist()


def _would_wait(module: LightningModule) -> bool:
    return module.device.type == "cuda"


class Guard(Callback):
    """Saves within an epoch, by the clock and on SIGTERM, and stops all ranks at a non-finite loss.

    Lightning's own handler saves nothing, exits with 0, and hangs if the signal reaches only some ranks.

    Args:
        checkpoint: Where to save, or None to only stop.
        minutes: The longest time between two saves.
    """

    def __init__(self, checkpoint: Path | None, minutes: float) -> None:
        check_range("checkpoint_minutes", minutes)
        self.checkpoint, self.minutes = checkpoint, minutes
        self._signalled, self._saved_at = False, time.monotonic()
        self._unread: _Vote | None = None

    def on_sanity_check_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._listen()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._listen()  # in place of the handler that Lightning has installed by now, and removes at the end
        self._saved_at = time.monotonic()

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.global_step and _Vote(trainer, None, self._signalled).result()[0]:
            self._exit(trainer)  # the previous epoch's checkpoint is the latest state

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        loss, due = field(outputs, "loss"), time.monotonic() - self._saved_at >= 60 * self.minutes
        vote = _Vote(trainer, outputs, loss is not None and ~loss.isfinite(), self._signalled, due)
        earlier, self._unread = self._unread, vote
        # Gradients are not saved, so only a finished step will do. An epoch's last batch is saved with its epoch.
        mid_epoch = batch_idx + 1 < trainer.num_training_batches and trainer.global_step != trainer.max_steps
        # A vote is read one step late, when the device has done that step, unless something hangs on it now.
        urgent = earlier is not None and any(self._read(trainer, earlier))
        if mid_epoch and not urgent and _would_wait(module):
            return
        self._unread = None
        signalled, due = self._read(trainer, vote)
        if (signalled or due) and mid_epoch and (batch_idx + 1) % trainer.accumulate_grad_batches == 0:
            if self.checkpoint is not None:
                trainer.save_checkpoint(self.checkpoint, weights_only=False)
            self._saved_at = time.monotonic()
            if signalled:
                self._exit(trainer)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._saved_at = time.monotonic()

    def _listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_signalled", True))

    def _read(self, trainer: Trainer, vote: _Vote) -> list[bool]:
        """Whether to stop for a signal, and whether a save is due."""
        failed, *others = vote.result()
        if failed:
            raise UserError(self._describe(trainer, vote.outputs, vote.step))
        return others

    def _exit(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:
            saved = "Nothing was saved." if self.checkpoint is None else "Run the same command to resume."
            log.warning("Stopped by SIGTERM at step %s. %s", trainer.global_step, saved)
        # Lightning's own launcher would kill rank 0 for a child's failure, and so change the job's status.
        own_launcher = isinstance(getattr(trainer.strategy, "cluster_environment", None), LightningEnvironment)
        raise Stopped(0 if own_launcher and trainer.local_rank else _TERMINATED)

    def _describe(self, trainer: Trainer, outputs: Any, step: int) -> str:
        terms = [name for name, loss in (field(outputs, "losses") or {}).items() if not loss.isfinite()]
        ids = [] if field(outputs, "ids") is None else outputs["ids"].tolist()
        suspects = [id_ for id_, finite in zip(ids, outputs.get("finite", ()), strict=False) if not finite]
        reports = distributed.gather_lists([(terms, suspects, ids)])
        terms, suspects, ids = ([item for report in reports for item in report[part]] for part in range(3))
        source = getattr(getattr(trainer.datamodule, "sources", None), "train", None)  # type: ignore[attr-defined]
        names = [str(getattr(source, "path", str)(id_)) for id_ in suspects or ids]
        listed = ", ".join(names[:_NAMED_SAMPLES]) + (", ..." if len(names) > _NAMED_SAMPLES else "")
        return (
            f"The loss is not finite at step {step}, in the term {', '.join(dict.fromkeys(terms))}, "
            f"on the samples {listed}. The last checkpoint is unharmed. Check them for NaN, or start again with a "
            "lower learning rate or --trainer.precision 32-true."
        )
