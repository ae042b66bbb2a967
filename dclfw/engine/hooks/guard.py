"""Stopping a run safely: on a signal, when its time is up, or when its numbers are no longer finite."""

import math
import os
import signal
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import ParallelStrategy
from torch import Tensor

from dclfw.base import distributed
from dclfw.base.errors import OutOfTime, Stopped, UserError, check_range, log
from dclfw.callbacks.base import dense_data_of, field
from dclfw.engine.processes import slurm
from dclfw.engine.processes.signals import can_handle_signals, status_after
from dclfw.modules import counters

_NAMED_SAMPLES = 8


class _Decision(NamedTuple):
    """What holds on at least one rank, and so what all ranks act on."""

    has_failed: bool
    """Whether the loss is not finite."""
    is_save_due: bool
    is_out_of_time: bool
    signal_number: int | None
    """The signal that has come. Of several, it is the one that takes precedence."""

    @property
    def stops(self) -> bool:
        return self.is_out_of_time or self.signal_number is not None

    @property
    def saves(self) -> bool:
        return self.is_save_due or self.stops


class _Vote:
    """This rank's flags after a step, joined with those of all other ranks.

    Casting a vote does not wait for the device. Only :meth:`decision` does, and only for the work up to the vote.

    Args:
        trainer: The trainer.
        outputs: The step's output, or None between epochs.
        is_save_due: Whether the last save is too long ago.
        is_out_of_time: Whether the call has used up its time.
        signals: Whether each signal has come, in their order of precedence.
    """

    def __init__(
        self, trainer: Trainer, outputs: Any, is_save_due: bool, is_out_of_time: bool, signals: dict[int, bool]
    ) -> None:
        self.step = trainer.global_step
        self.outputs = outputs
        self._signal_numbers = list(signals)
        loss = field(outputs, "loss")
        has_failed: Tensor | bool = False if loss is None else ~loss.isfinite()
        flags = [has_failed, is_save_due, is_out_of_time, *signals.values()]
        device = trainer.strategy.root_device
        votes = torch.stack([torch.zeros((), device=device) + flag for flag in flags])
        (counts,) = distributed.sum_over_ranks(votes)
        self._counts = counts.to("cpu", non_blocking=True)
        self._copied = torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None

    def decision(self) -> _Decision:
        if self._copied is not None:
            self._copied.synchronize()
        has_failed, is_save_due, is_out_of_time, *have_come = (self._counts > 0).tolist()
        signals = [number for number, has_come in zip(self._signal_numbers, have_come, strict=True) if has_come]
        return _Decision(has_failed, is_save_due, is_out_of_time, signals[0] if signals else None)


def _would_wait(module: LightningModule) -> bool:
    """Tell whether reading a step's result at once would leave the device idle."""
    return module.device.type == "cuda"


class Guard(Callback):
    """Saves within an epoch, by the clock and before it stops for a signal, and stops all ranks at a non-finite loss.

    Lightning's own handler of SIGTERM saves nothing, exits with 0, and hangs if the signal reaches only some ranks.
    Its handler of SLURM's signal saves in the middle of a step, and its ``max_time`` counts earlier calls too.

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
        self.checkpoint = checkpoint
        self.minutes = minutes
        self.requeue_signal = requeue_signal
        self.received: set[int] = set()
        """The signals that this process has been sent."""
        self._signals: list[int] = [signal.SIGINT, signal.SIGTERM]  # in their order of precedence
        if requeue_signal:
            self._signals.insert(0, requeue_signal)
        self._saved_at = time.monotonic()
        self._deadline = time.monotonic() + seconds
        self._first_step = 0
        self._has_put_off_save = False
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
        self._saved_at = time.monotonic()
        self._first_step = trainer.global_step

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.global_step == 0:
            return
        decision = self._vote(trainer, outputs=None).decision()
        if decision.stops:
            self._stop(trainer, decision.signal_number)  # the previous epoch's checkpoint is the latest state

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        previous_vote = self._unread
        self._unread = vote = self._vote(trainer, outputs)
        is_mid_epoch = batch_idx + 1 < trainer.num_training_batches and trainer.global_step != trainer.max_steps
        # On a GPU a vote is read one step late, when the device has done that step, unless something hangs on it now.
        is_urgent = previous_vote is not None and self._read(trainer, previous_vote).saves
        if is_mid_epoch and not is_urgent and _would_wait(module):
            return
        self._unread = None
        decision = self._read(trainer, vote)
        # Gradients are not saved, so only a finished step will do. An epoch's last batch is saved with its epoch.
        has_stepped = (batch_idx + 1) % trainer.accumulate_grad_batches == 0
        if decision.saves and is_mid_epoch and has_stepped:
            self._save_within_epoch(trainer, decision)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._saved_at = time.monotonic()

    def _listen(self, *numbers: int | None) -> None:
        """Become the handler of these signals. None stands for a requeue signal that the job does not have."""
        if not can_handle_signals():
            return
        for number in numbers:
            if number:
                signal.signal(number, self._receive)

    def _receive(self, number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in self.received:
            raise KeyboardInterrupt
        if number == signal.SIGINT and distributed.rank() == 0:
            # A handler must not use sys.stderr, which it may have interrupted.
            os.write(2, b"\nSaving a checkpoint. Press Ctrl-C again to stop without one.\n")
        self.received.add(number)

    def _vote(self, trainer: Trainer, outputs: Any) -> _Vote:
        """Cast this rank's vote. The time is never up before the first step, so that every call makes progress."""
        now = time.monotonic()
        return _Vote(
            trainer,
            outputs,
            is_save_due=now - self._saved_at >= 60 * self.minutes,
            is_out_of_time=now >= self._deadline and trainer.global_step > self._first_step,
            signals={number: number in self.received for number in self._signals},
        )

    def _read(self, trainer: Trainer, vote: _Vote) -> _Decision:
        """Return a vote's decision, or end the run if the loss of the vote's step is not finite."""
        decision = vote.decision()
        if decision.has_failed:
            raise UserError(_describe_failure(trainer, vote.outputs, vote.step))
        return decision

    def _save_within_epoch(self, trainer: Trainer, decision: _Decision) -> None:
        """Save a checkpoint, and then stop if that was decided."""
        # A resumed run would leave out a validation that follows its checkpoint. So the validation goes first, but
        # only once, because every step may have one.
        if not self._has_put_off_save and counters.validates_next(trainer):
            self._has_put_off_save = True
            return
        self._has_put_off_save = False
        if self.checkpoint is not None:
            trainer.save_checkpoint(self.checkpoint, weights_only=False)
        self._saved_at = time.monotonic()
        if decision.stops:
            self._stop(trainer, decision.signal_number)

    def _stop(self, trainer: Trainer, number: int | None) -> None:
        """End the run for the signal with this number, or for None because its time is up."""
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
        if _is_child_of_rank_zero(trainer):
            raise Stopped(0, cause)  # Lightning would kill rank 0 for a child's failure, and so change the job's status
        raise Stopped(status_after(number), cause)


def _is_child_of_rank_zero(trainer: Trainer) -> bool:
    """Tell whether Lightning's own launcher has started this process, and not torchrun, SLURM or the user."""
    strategy = trainer.strategy
    if not isinstance(strategy, ParallelStrategy):
        return False
    return isinstance(strategy.cluster_environment, LightningEnvironment) and trainer.local_rank > 0


def _describe_failure(trainer: Trainer, outputs: Any, step: int) -> str:
    """Return the message for a loss that is not finite, with the terms and samples at fault on all ranks."""
    losses = field(outputs, "losses") or {}
    terms = distributed.gather_lists([name for name, loss in losses.items() if not loss.isfinite()])
    where = f"at step {step}"
    if terms:
        where += f", in the term {', '.join(dict.fromkeys(terms))}"
    names = [_name_of_sample(trainer, sample) for sample in _suspects(outputs)]
    if len(names) > _NAMED_SAMPLES:
        names = [*names[:_NAMED_SAMPLES], "..."]
    return (
        f"The loss is not finite {where}, on the samples {', '.join(names)}. The last checkpoint is unharmed. "
        "Check the samples for NaN, or start again with a lower learning rate or --trainer.precision 32-true."
    )


def _suspects(outputs: Any) -> list[int]:
    """Return the ids, over all ranks, of a step's samples that are known not to be finite, or else of all of them."""
    ids = field(outputs, "ids")
    samples = [] if ids is None else ids.tolist()
    finite = field(outputs, "finite")
    not_finite = []
    if finite is not None:
        not_finite = [sample for sample, is_finite in zip(samples, finite, strict=False) if not is_finite]
    of_all_ranks = distributed.gather_lists(not_finite)
    return of_all_ranks if of_all_ranks else distributed.gather_lists(samples)


def _name_of_sample(trainer: Trainer, sample: int) -> str:
    """Return a training sample's file, or its id if it has no file."""
    data = dense_data_of(trainer)
    file = None if data is None else data.source_of("train").file_of(sample)
    return str(file or sample)
