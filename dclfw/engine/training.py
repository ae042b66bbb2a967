"""Training a recipe, and measuring a checkpoint."""

import math
import signal
import threading
from functools import partial
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Timer

from dclfw.base.errors import UserError, log
from dclfw.base.files import replacing
from dclfw.callbacks.loss import LossMonitor
from dclfw.callbacks.start import StartWarning
from dclfw.callbacks.untrained import UntrainedReference
from dclfw.config import live
from dclfw.config.experiment import Experiment, user_mistakes
from dclfw.config.merge import flat
from dclfw.config.request import Request
from dclfw.core.pixel_values import values_in
from dclfw.encoders.module import ModuleEncoder, thaw
from dclfw.engine import resuming
from dclfw.engine.hooks.checkpoints import BestCheckpoint, LastCheckpoint
from dclfw.engine.hooks.early_stops import EarlyStops
from dclfw.engine.hooks.final_validation import FinalValidation
from dclfw.engine.hooks.guard import Guard
from dclfw.engine.inputs import Inputs
from dclfw.engine.processes.apart import call_apart
from dclfw.engine.processes.launching import Launch, plan_launch
from dclfw.engine.recording import record
from dclfw.engine.results import Run
from dclfw.engine.run_dir import RunDir, is_main_process, sweep_trial
from dclfw.engine.scope import job
from dclfw.engine.starting import check_fits, load_weights, start_from, starts_trained
from dclfw.modules import counters
from dclfw.storage.checkpoint import read_checkpoint


@job()
def carry_out(request: Request, training: bool = True) -> Run:
    """Fit or validate, in this process if that can be done without restarting it."""
    experiment = Experiment(request)
    config, launch = experiment.config, launch_of(experiment)
    if launch.apart:
        return call_apart(partial(carry_out, request, training))
    if not training:
        return _validate(experiment, RunDir(config["run_dir"], f"{experiment.name}-validate"), launch)
    path = config["run_dir"]
    if path is not None and (trial := sweep_trial()) and trial not in path:
        path = str(Path(path, trial))  # every trial of a sweep is given the same command
    # A live object that is recorded only by its name could be another one in the next call.
    identity = None if live.unrecorded(settings := experiment.resolved()) else (settings, config["ckpt_path"])
    if path is None and identity is None and launch.requeue_signal and is_main_process():
        log.warning("With live objects, a requeued job can only resume if you give it a run_dir.")
    return _fit(experiment, RunDir(path, experiment.name, identity), launch)


def launch_of(experiment: Experiment) -> Launch:
    """Return how the experiment's processes are started."""
    hardware = (experiment.config[f"trainer.{key}"] for key in ("accelerator", "devices", "num_nodes"))
    return plan_launch(*hardware, experiment.trainer_plugins())  # type: ignore[call-arg]


def _fit(experiment: Experiment, directory: RunDir, launch: Launch) -> Run:
    """Train from the directory's newest checkpoint, or else from ``ckpt_path``, or else from the start."""
    found = resuming.find_start(directory, experiment.config["ckpt_path"])
    config = experiment.config
    saving = config["trainer.enable_checkpointing"] is not False
    last = directory.last if saving else None
    guard = Guard(last, config["checkpoint_minutes"], _seconds(config["trainer.max_time"]), launch.requeue_signal)
    start, resume, inputs = _prepare(experiment, directory, found)
    model, data = experiment.model, experiment.datamodule
    model.train()  # a live one may have been left in eval mode
    if start is None and config["init_from"] is not None:
        start_from(config["init_from"], model)
    model.encoder.pretrained = starts_trained(config["init_from"], model.encoder.pretrained)
    if config["compile"]:
        model.compile_encoders()

    callbacks: list[Callback] = [LossMonitor(), UntrainedReference(), StartWarning(), FinalValidation(), EarlyStops()]
    callbacks += [inputs, guard]
    if saving:
        callbacks += [BestCheckpoint(directory.checkpoints), LastCheckpoint(directory.checkpoints)]

    def work(trainer: Trainer) -> None:
        if resume and start is not None and start != directory.last and is_main_process():
            with replacing(directory.last) as file:  # in place of the damaged one
                file.write(start.read_bytes())
        trainer.fit(model, datamodule=data, ckpt_path=start, weights_only=True)

    try:
        run = record(experiment, directory, launch, callbacks, work, resume)
    finally:
        if isinstance(model.encoder, ModuleEncoder) and isinstance(experiment.checked["model"], dict):
            thaw(model.encoder.model)  # the user's own network goes back as they gave it
    if signal.SIGINT in guard.received:  # in the last epoch's validation
        raise KeyboardInterrupt
    return run


def _prepare(
    experiment: Experiment, directory: RunDir, start: resuming.Start | None
) -> tuple[Path | None, bool, Inputs]:
    """Build the experiment. Return the checkpoint to go on from, whether it is the directory's own, and the inputs."""
    resume = start is not None and start.is_own
    if start is not None:
        experiment.keep_hold_out(start.checkpoint)
    settings = experiment.resolved()
    is_taken = resume or (directory.config.is_file() and resuming.has_results(directory))
    changes = resuming.changed_settings(directory, settings) if is_taken else {}
    moves = resuming.may_be_moves(changes) if resume else {}
    resuming.refuse(directory, {key: pair for key, pair in changes.items() if key not in moves})
    model, _ = experiment.build()
    inputs = Inputs(experiment, flat(settings))
    if start is None:
        return None, False, inputs
    check_fits(start.path, start.checkpoint, model)
    model.encoder.values = values_in(start.checkpoint["dclfw"])
    if resume:
        resuming.check_inputs(start, inputs, moves, experiment.config["accept_changes"])
    if is_main_process():
        log.info("Resuming from %s", start.path)
    return start.path, resume, inputs


def _seconds(max_time: Any) -> float:
    with user_mistakes():
        return math.inf if max_time is None else Timer(max_time).time_remaining() or 0


def _validate(experiment: Experiment, directory: RunDir, launch: Launch) -> Run:
    if experiment.config["ckpt_path"] is None:
        raise UserError("validate needs a checkpoint. Give it as --ckpt_path RUN_DIR/checkpoints/last.ckpt.")
    if directory.checkpoints.exists():
        raise UserError(f"{directory.path} holds a training run, whose results would be lost. Give another --run_dir.")
    path = Path(experiment.config["ckpt_path"]).expanduser()
    checkpoint = read_checkpoint(path)
    experiment.keep_hold_out(checkpoint)
    if launch.requeue_signal and threading.current_thread() is threading.main_thread():
        signal.signal(launch.requeue_signal, signal.SIG_IGN)  # or else Lightning would save a checkpoint of its own
    model, data = experiment.build()
    whole = load_weights(model, checkpoint, path)

    def work(trainer: Trainer) -> None:
        counters.set_epoch(trainer, checkpoint["epoch"])  # so that the row is filed under it
        trainer.validate(model, datamodule=data, verbose=False)

    return record(experiment, directory, launch, [LossMonitor()] if whole else [], work, resume=False)
