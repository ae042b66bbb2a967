"""Training a recipe, and measuring a checkpoint."""

from functools import partial
from pathlib import Path

from lightning import Callback, Trainer

from dclfw import counters
from dclfw.callbacks.checkpoints import BestCheckpoint, LastCheckpoint
from dclfw.callbacks.final_validation import FinalValidation
from dclfw.callbacks.guard import Guard
from dclfw.callbacks.loss import LossMonitor
from dclfw.callbacks.reference import UntrainedReference
from dclfw.callbacks.start import StartWarning
from dclfw.checkpoint import read_checkpoint
from dclfw.config.experiment import Experiment, user_mistakes
from dclfw.config.request import Configs, Overrides, PathLike, Request
from dclfw.encoders.module import ModuleEncoder, thaw
from dclfw.errors import UserError, log
from dclfw.runs.process import call_apart, needs_own_process
from dclfw.runs.recording import record
from dclfw.runs.results import Run
from dclfw.runs.run_dir import RunDir, is_main_process
from dclfw.runs.scope import job
from dclfw.runs.starting import check_fits, load_weights, start_from, starts_trained


def fit(config: Configs = (), overrides: Overrides = None, run_dir: PathLike | None = None) -> Run:
    """Train a recipe. The same call on the same ``run_dir`` resumes it.

    Args:
        config: A recipe's name or a YAML file, or several, which are merged from left to right.
        overrides: Values by dotted key, as the flags name them. A value may be a live object, such as a strategy.
        run_dir: Where the run is written. By default, ``runs/<recipe>-<time>``.
    """
    return carry_out(Request.of(config, overrides, run_dir=run_dir))


def validate(
    config: Configs = (),
    overrides: Overrides = None,
    run_dir: PathLike | None = None,
    ckpt_path: PathLike | None = None,
) -> Run:
    """Compute every diagnostic for the checkpoint at ``ckpt_path``, under settings that may differ from its own."""
    return carry_out(Request.of(config, overrides, run_dir=run_dir, ckpt_path=ckpt_path), training=False)


@job()
def carry_out(request: Request, training: bool = True) -> Run:
    """Fit or validate, in this process if that can be done without restarting it."""
    experiment = Experiment(request)
    with user_mistakes():
        apart = needs_own_process(experiment.config["trainer.accelerator"], experiment.config["trainer.devices"])
    if apart:
        return call_apart(partial(carry_out, request, training))
    directory = RunDir(experiment.config["run_dir"], experiment.name + ("" if training else "-validate"))
    return _fit(experiment, directory) if training else _validate(experiment, directory)


def _fit(experiment: Experiment, directory: RunDir) -> Run:
    """Train from the directory's last checkpoint, or else from ``ckpt_path``, or else from the start."""
    config, resume = experiment.config, directory.last.is_file()
    if resume:
        directory.check_resumable(experiment.resolved())
    path = directory.last if resume or config["ckpt_path"] == "last" else config["ckpt_path"]
    start = path and Path(path).expanduser()
    model, data = experiment.build()
    model.train()  # a live one may have been left in eval mode
    if start:
        check_fits(start, model)
        if is_main_process():
            log.info("Resuming from %s", start)
    elif config["init_from"] is not None:
        start_from(config["init_from"], model)
    model.encoder.pretrained = starts_trained(config["init_from"], model.encoder.pretrained)
    if config["compile"]:
        model.compile_encoders()

    saving = config["trainer.enable_checkpointing"] is not False
    guard = Guard(directory.last if saving else None, config["checkpoint_minutes"])
    callbacks: list[Callback] = [LossMonitor(), UntrainedReference(), StartWarning(), FinalValidation(), guard]
    if saving:
        # The best comes first, so that the last checkpoint knows the best score.
        callbacks += [BestCheckpoint(directory.checkpoints), LastCheckpoint(directory.checkpoints)]
    work = partial(Trainer.fit, model=model, datamodule=data, ckpt_path=start or None, weights_only=True)
    try:
        return record(experiment, directory, callbacks, work, resume)
    finally:
        if isinstance(model.encoder, ModuleEncoder) and isinstance(experiment.checked["model"], dict):
            thaw(model.encoder.model)  # the user's own network goes back as they gave it


def _validate(experiment: Experiment, directory: RunDir) -> Run:
    if experiment.config["ckpt_path"] is None:
        raise UserError("validate needs a checkpoint. Give it as --ckpt_path RUN_DIR/checkpoints/last.ckpt.")
    if directory.checkpoints.exists():
        raise UserError(f"{directory.path} holds a training run, whose results would be lost. Give another --run_dir.")
    path = Path(experiment.config["ckpt_path"]).expanduser()
    checkpoint = read_checkpoint(path)
    model, data = experiment.build()
    whole = load_weights(model, checkpoint, path)

    def work(trainer: Trainer) -> None:
        counters.set_epoch(trainer, checkpoint["epoch"])  # so that the row is filed under it
        trainer.validate(model, datamodule=data, verbose=False)

    return record(experiment, directory, [LossMonitor()] if whole else [], work, resume=False)
