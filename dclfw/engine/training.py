"""The steps of ``fit`` and ``validate``, from a request to its result."""

import math
import signal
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
from dclfw.config.recipes import read_config
from dclfw.config.request import Request
from dclfw.config.steps import SHARED_BATCH
from dclfw.core.pixel_values import values_in
from dclfw.encoders.module import ModuleEncoder, thaw
from dclfw.engine import resuming
from dclfw.engine.hooks.checkpoints import BestCheckpoint, LastCheckpoint
from dclfw.engine.hooks.early_stops import EarlyStops
from dclfw.engine.hooks.final_validation import FinalValidation
from dclfw.engine.hooks.guard import Guard
from dclfw.engine.inputs import Inputs
from dclfw.engine.processes import slurm
from dclfw.engine.processes.apart import call_apart
from dclfw.engine.processes.launching import Launch, plan_launch
from dclfw.engine.processes.signals import can_handle_signals
from dclfw.engine.recording import record
from dclfw.engine.results import Run
from dclfw.engine.run_dir import RunDir, is_main_process, sweep_trial
from dclfw.engine.scope import job
from dclfw.engine.starting import check_fits, load_weights, start_from, starts_trained
from dclfw.modules import counters
from dclfw.modules.contract import RunModule
from dclfw.optim.keeping import is_trained
from dclfw.storage.checkpoint import read_checkpoint


@job()
def carry_out(request: Request, training: bool = True) -> Run:
    """Fit or validate. The work moves to a new process if Lightning would otherwise run the caller's program again."""
    experiment = Experiment(request)
    launch = launch_of(experiment)
    if launch.needs_new_process:
        return call_apart(partial(carry_out, request, training))
    if training:
        return _fit(experiment, _directory_of_fit(experiment), launch)
    return _validate(experiment, RunDir(experiment.config["run_dir"], f"{experiment.name}-validate"), launch)


def launch_of(experiment: Experiment) -> Launch:
    """Return how the experiment's processes are started."""
    config = experiment.config
    return plan_launch(
        config["trainer.accelerator"],
        config["trainer.devices"],
        config["trainer.num_nodes"],
        experiment.trainer_plugins(),
    )


def _directory_of_fit(experiment: Experiment) -> RunDir:
    """Return the directory that the user gave, or else a default one that a requeued job can find again."""
    path = experiment.config["run_dir"]
    trial = sweep_trial()
    if path is not None and trial is not None and trial not in path:
        path = str(Path(path, trial))  # every trial of a sweep is given the same command
    settings = experiment.resolved()
    if not live.unrecorded(settings):
        del settings["format"]  # so that a later format does not change the directory's name
        settings.pop(SHARED_BATCH, None)
        return RunDir(path, experiment.name, (settings, experiment.config["ckpt_path"]))
    # A live object that is recorded only by its name could be another one in the next call.
    if path is None and slurm.is_requeued():
        raise UserError(
            "This job was requeued, but a run with live objects cannot be found again, and would start anew. Give its "
            f"directory in runs/{experiment.name}-* as run_dir."
        )
    return RunDir(path, experiment.name)


def _fit(experiment: Experiment, directory: RunDir, launch: Launch) -> Run:
    """Train from the directory's newest checkpoint, or else from ``ckpt_path``, or else from the start."""
    config = experiment.config
    start = resuming.find_start(directory, config["ckpt_path"])
    saves = config["trainer.enable_checkpointing"] is not False
    # The guard's clock starts here, so that building the experiment counts towards max_time.
    guard = Guard(
        directory.last if saves else None,
        config["checkpoint_minutes"],
        _seconds_of(config["trainer.max_time"]),
        launch.requeue_signal,
    )
    inputs = _build(experiment, directory, start)
    start_path = None if start is None else start.path
    resume = start is not None and start.is_own
    del start  # Lightning reads the checkpoint again, and this copy need not stay in memory
    experiment.model.train()  # a live module may have been left in eval mode
    _initialize(experiment.model, config["init_from"], config["compile"], has_checkpoint=start_path is not None)

    callbacks: list[Callback] = [LossMonitor(), UntrainedReference(), StartWarning(), FinalValidation(), EarlyStops()]
    callbacks += [inputs, guard]
    if saves:
        callbacks += [BestCheckpoint(directory.checkpoints), LastCheckpoint(directory.checkpoints)]

    def work(trainer: Trainer) -> None:
        if resume and start_path is not None and start_path != directory.last and is_main_process():
            with replacing(directory.last) as file:  # in place of the damaged or missing one
                file.write(start_path.read_bytes())
        trainer.fit(experiment.model, datamodule=experiment.datamodule, ckpt_path=start_path, weights_only=True)

    try:
        run = record(experiment, directory, launch, callbacks, work, resume)
    finally:
        _give_back_network(experiment)
    if signal.SIGINT in guard.received:  # it came in the last epoch's validation, too late to stop anything
        raise KeyboardInterrupt
    return run


def _build(experiment: Experiment, directory: RunDir, start: resuming.Start | None) -> Inputs:
    """Build the experiment and return its inputs. Refuse it if the directory or the checkpoint holds another one."""
    resume = start is not None and start.is_own
    if start is not None:
        experiment.keep_hold_out(start.checkpoint)
        experiment.kept_start.follow(start.checkpoint)
    excused = []
    if resume and directory.config.is_file():
        saved = read_config(directory.config)
        experiment.shared_batch.follow(saved)
        excused = experiment.shared_batch.may_differ(saved)
    settings = experiment.resolved()
    holds_a_run = resume or (directory.config.is_file() and resuming.has_results(directory))
    changes = resuming.changed_settings(directory, settings) if holds_a_run else {}
    changes = {key: change for key, change in changes.items() if key not in excused}
    # A changed path may name the same files in a new place, which only their fingerprints can tell.
    moves = resuming.may_be_moves(changes) if resume else {}
    resuming.refuse(directory, {key: change for key, change in changes.items() if key not in moves})

    model, _ = experiment.build()
    inputs = Inputs(experiment, flat(settings))
    if is_main_process():
        for line in (*experiment.shared_batch.notes(), *experiment.kept_start.notes()):
            log.info("%s", line)
    if start is None:
        return inputs
    if not resume:
        model.check_branch()
    check_fits(start.path, start.checkpoint, model)
    model.encoder.values = values_in(start.checkpoint["dclfw"])
    if start.checkpoint["dclfw"].get("pretrained"):  # which a fine-tuning asks before Lightning loads the checkpoint
        model.encoder.pretrained = True
    if resume:
        resuming.check_inputs(start, inputs, moves, experiment.config["accept_changes"])
    if is_main_process():
        log.info("Resuming from %s", start.path)
    return inputs


def _initialize(model: RunModule, init_from: str | None, compiles: bool, has_checkpoint: bool) -> None:
    """Give a module the weights of ``init_from``, unless a checkpoint will replace them, and compile it if asked."""
    if init_from is not None and not has_checkpoint:
        start_from(init_from, model)
    if is_trained(model.encoder):  # which the encoder of a network without BatchNorm does not know
        model.encoder.pretrained = True
    model.encoder.pretrained = starts_trained(init_from, model.encoder.pretrained)
    if compiles:
        model.compile_encoders()


def _give_back_network(experiment: Experiment) -> None:
    """Undo the run's freezing in a network that the user gave live, unless they gave the whole module live."""
    encoder = experiment.model.encoder
    is_built_from_config = isinstance(experiment.checked["model"], dict)
    if is_built_from_config and isinstance(encoder, ModuleEncoder):
        thaw(encoder.model)


def _seconds_of(max_time: Any) -> float:
    """Return the seconds of any form of ``trainer.max_time``. None is no limit."""
    if max_time is None:
        return math.inf
    with user_mistakes():
        return Timer(max_time).time_remaining() or 0


def _validate(experiment: Experiment, directory: RunDir, launch: Launch) -> Run:
    """Compute every diagnostic for the checkpoint at ``ckpt_path``."""
    if experiment.config["ckpt_path"] is None:
        raise UserError("validate needs a checkpoint. Give it as --ckpt_path RUN_DIR/checkpoints/last.ckpt.")
    if directory.checkpoints.exists():
        raise UserError(f"{directory.path} holds a training run, whose results would be lost. Give another --run_dir.")
    path = Path(experiment.config["ckpt_path"]).expanduser()
    checkpoint = read_checkpoint(path)
    experiment.keep_hold_out(checkpoint)
    if launch.requeue_signal and can_handle_signals():
        signal.signal(launch.requeue_signal, signal.SIG_IGN)  # or else Lightning would save a checkpoint of its own
    model, data = experiment.build()
    has_all_weights = load_weights(model, checkpoint, path)
    callbacks = [LossMonitor()] if has_all_weights else []  # the loss of untrained heads would mean nothing

    def work(trainer: Trainer) -> None:
        counters.set_epoch(trainer, checkpoint["epoch"])  # so that the row is filed under the checkpoint's epoch
        trainer.validate(model, datamodule=data, verbose=False)

    return record(experiment, directory, launch, callbacks, work, resume=False)
