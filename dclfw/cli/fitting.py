"""Training an experiment in a directory."""

from pathlib import Path

from lightning import Callback

from dclfw.callbacks.checkpoints import BestCheckpoint, LastCheckpoint
from dclfw.callbacks.final_validation import FinalValidation
from dclfw.callbacks.guard import Guard
from dclfw.callbacks.reference import UntrainedReference
from dclfw.callbacks.unreadable import UnreadableFiles
from dclfw.checkpoint import read_checkpoint
from dclfw.cli.experiment import Experiment
from dclfw.cli.run import Run
from dclfw.cli.run_dir import RunDir, is_main_process
from dclfw.errors import UserError, log
from dclfw.modules.dense_contrast import DenseContrast
from dclfw.weights.load import load_into


def fit(experiment: Experiment, directory: RunDir) -> Run:
    """Train from the directory's last checkpoint, or else from ``ckpt_path``, or else from the start."""
    resume = directory.last.is_file()
    if resume:
        directory.check_resumable(experiment.resolved())
    start = directory.last if resume else _starting_point(experiment.config["ckpt_path"], directory)
    experiment.build()
    if start is not None:
        _check_fits(start, experiment)
        if is_main_process():
            log.info("Resuming from %s", start)
    elif experiment.config["init_from"] is not None:
        start_from(experiment.config["init_from"], experiment.model)
    if experiment.config["compile"]:
        experiment.model.compile_encoders()

    saving = experiment.config["trainer.enable_checkpointing"] is not False
    guard = Guard(directory.last if saving else None, experiment.config["checkpoint_minutes"])
    callbacks: list[Callback] = [UntrainedReference(), FinalValidation(), UnreadableFiles(), guard]
    if saving:
        # The best comes first, so that the last checkpoint knows the best score.
        callbacks += [BestCheckpoint(directory.checkpoints), LastCheckpoint(directory.checkpoints)]
    run = Run(experiment, directory, resume)
    with run.trainer(callbacks) as trainer:
        trainer.fit(experiment.model, datamodule=experiment.datamodule, ckpt_path=start, weights_only=True)
    return run


def start_from(weights: str, model: DenseContrast) -> None:
    """Give the encoder, and its teacher, the backbone of any MODEL."""
    description = load_into(model.encoder, weights)
    if model.teacher_encoder is not None:
        model.teacher_encoder.load_state_dict(model.encoder.state_dict())
    if is_main_process():
        log.info("Starting from %s", description)


def _starting_point(ckpt_path: str | None, directory: RunDir) -> Path | None:
    if ckpt_path is None:
        return None
    return directory.last if ckpt_path == "last" else Path(ckpt_path).expanduser()


def _check_fits(path: Path, experiment: Experiment) -> None:
    saved = {key: value.shape for key, value in read_checkpoint(path)["state_dict"].items()}
    wanted = {key: value.shape for key, value in experiment.model.state_dict().items()}
    if different := sorted({key for key, _ in saved.items() ^ wanted.items()}):
        raise UserError(
            f"{path} holds another model than the config describes: {len(different)} tensors differ, "
            f"such as {different[0]}. Use the config.yaml of the checkpoint's run."
        )
