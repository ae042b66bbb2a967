"""Stopping a run safely: on a signal, when its time is up, or when its numbers are no longer finite."""

import math
import os
import signal
import threading
import time
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from dclfw.base import distributed
from dclfw.base.errors import OutOfTime, Stopped, UserError, check_range, log
from dclfw.callbacks.base import dense_data_of, field
from dclfw.engine.processes import slurm
from dclfw.modules import counters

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
    """Saves within an epoch, by the clock and before it stops for a signal, and stops all ranks at a non-finite loss.

    Lightning's own handler of SIGTERM saves nothing, exits with 0, and hangs if the signal reaches only some ranks.
    That of SLURM's signal saves in the middle of a step, and its ``max_time`` counts earlier calls too.

    Args:
        checkpoint: Where to save, or None to only stop.
        minutes: The longest time between two saves.
        seconds: How long this call may take.
        requeue_signal: The signal on which the job is to be handed back to SLURM.
    """

    def __init__(
        self, checkpoint: Path | None, minutes: float, seconds: float = math.inf, requeue_signal: int | None = None
    ) -> None:
        check_range("checkpoint_minutes", minutes)
        self.checkpoint, self.minutes, self.requeue_signal = checkpoint, minutes, requeue_signal
        self.received: set[int] = set()
        self._signals = [*filter(None, [requeue_signal]), signal.SIGINT, signal.SIGTERM]
        self._saved_at, self._deadline = time.monotonic(), time.monotonic() + seconds
        self._first_step, self._has_waited = 0, False
        self._unread: _Vote | None = None

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self._listen(self.requeue_signal)

    def on_sanity_check_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._listen(self.requeue_signal, signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        # These take the place of the handlers that Lightning has installed by now, and removes at the end.
        self._listen(self.requeue_signal, signal.SIGTERM)
        if self.checkpoint is not None and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            self._listen(signal.SIGINT)
        self._saved_at, self._first_step = time.monotonic(), trainer.global_step

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.global_step and any(reasons := _Vote(trainer, None, *self._reasons(trainer)).result()):
            self._exit(trainer, reasons)  # the previous epoch's checkpoint is the latest state

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        loss, due = field(outputs, "loss"), time.monotonic() - self._saved_at >= 60 * self.minutes
        vote = _Vote(trainer, outputs, loss is not None and ~loss.isfinite(), due, *self._reasons(trainer))
        earlier, self._unread = self._unread, vote
        # Gradients are not saved, so only a finished step will do. An epoch's last batch is saved with its epoch.
        mid_epoch = batch_idx + 1 < trainer.num_training_batches and trainer.global_step != trainer.max_steps
        # A vote is read one step late, when the device has done that step, unless something hangs on it now.
        urgent = earlier is not None and any(self._read(trainer, earlier))
        if mid_epoch and not urgent and _would_wait(module):
            return
        self._unread = None
        due, *reasons = self._read(trainer, vote)
        if (due or any(reasons)) and mid_epoch and (batch_idx + 1) % trainer.accumulate_grad_batches == 0:
            # A resumed run would leave out a validation that follows its checkpoint, so that goes first.
            self._has_waited = not self._has_waited and counters.validates_next(trainer)
            if self._has_waited:
                return
            if self.checkpoint is not None:
                trainer.save_checkpoint(self.checkpoint, weights_only=False)
            self._saved_at = time.monotonic()
            if any(reasons):
                self._exit(trainer, reasons)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._saved_at = time.monotonic()

    def _listen(self, *numbers: int | None) -> None:
        for number in filter(None, numbers) if threading.current_thread() is threading.main_thread() else ():
            signal.signal(number, self._receive)

    def _receive(self, number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in self.received:
            raise KeyboardInterrupt
        if number == signal.SIGINT and not distributed.rank():
            # A handler must not use sys.stderr, which it may have interrupted.
            os.write(2, b"\nSaving a checkpoint. Press Ctrl-C again to stop without one.\n")
        self.received.add(number)

    def _reasons(self, trainer: Trainer) -> list[bool]:
        """Return whether each signal has come, and lastly whether the time is up. Every call takes a step at least."""
        is_late = time.monotonic() >= self._deadline and trainer.global_step > self._first_step
        return [*(number in self.received for number in self._signals), is_late]

    def _read(self, trainer: Trainer, vote: _Vote) -> list[bool]:
        """Return whether a save is due, and then the reasons to stop."""
        failed, *others = vote.result()
        if failed:
            raise UserError(self._describe(trainer, vote.outputs, vote.step))
        return others

    def _exit(self, trainer: Trainer, reasons: list[bool]) -> None:
        number = next((number for number, has_come in zip(self._signals, reasons, strict=False) if has_come), None)
        cause = "trainer.max_time" if number is None else signal.Signals(number).name
        if trainer.is_global_zero:
            saved = "Nothing was saved." if self.checkpoint is None else "Run the same command to resume."
            log.warning("Stopped by %s at step %s. %s", cause, trainer.global_step, saved)
        if number is None:
            raise OutOfTime
        if number == self.requeue_signal:
            if trainer.is_global_zero:
                slurm.requeue()
            trainer.strategy.barrier()  # SLURM may end the job as soon as one of its tasks has ended
        # Lightning's own launcher would kill rank 0 for a child's failure, and so change the job's status.
        own_launcher = isinstance(getattr(trainer.strategy, "cluster_environment", None), LightningEnvironment)
        raise Stopped(0 if own_launcher and trainer.local_rank else 128 + number, cause)

    def _describe(self, trainer: Trainer, outputs: Any, step: int) -> str:
        terms = [name for name, loss in (field(outputs, "losses") or {}).items() if not loss.isfinite()]
        ids = [] if field(outputs, "ids") is None else outputs["ids"].tolist()
        suspects = [id_ for id_, finite in zip(ids, outputs.get("finite", ()), strict=False) if not finite]
        reports = distributed.gather_lists([(terms, suspects, ids)])
        terms, suspects, ids = ([item for report in reports for item in report[part]] for part in range(3))
        data = dense_data_of(trainer)
        names = [
            str(id_) if data is None else str(data.source_of("train").file_of(id_) or id_) for id_ in suspects or ids
        ]
        listed = ", ".join(names[:_NAMED_SAMPLES]) + (", ..." if len(names) > _NAMED_SAMPLES else "")
        return (
            f"The loss is not finite at step {step}, in the term {', '.join(dict.fromkeys(terms))}, "
            f"on the samples {listed}. The last checkpoint is unharmed. Check them for NaN, or start again with a "
            "lower learning rate or --trainer.precision 32-true."
        )
