"""Computing the diagnostics for a checkpoint."""

from pathlib import Path
from typing import Any

from dclfw.checkpoint import read_checkpoint
from dclfw.cli.experiment import Experiment
from dclfw.cli.run import Run
from dclfw.cli.run_dir import RunDir, is_main_process
from dclfw.errors import UserError, log
from dclfw.modules.dense_contrast import DenseContrast


def validate(experiment: Experiment, directory: RunDir) -> Run:
    """Measure the weights at ``ckpt_path`` under the experiment's settings, which may differ from the checkpoint's."""
    if experiment.config["ckpt_path"] is None:
        raise UserError("validate needs a checkpoint. Give it as --ckpt_path RUN_DIR/checkpoints/last.ckpt.")
    if directory.checkpoints.exists():
        raise UserError(f"{directory.path} holds a training run, whose results would be lost. Give another --run_dir.")
    path = Path(experiment.config["ckpt_path"]).expanduser()
    checkpoint = read_checkpoint(path)
    experiment.build()
    whole = load_weights(experiment.model, checkpoint, path)

    run = Run(experiment, directory, with_loss=whole)
    with run.trainer() as trainer:
        epochs: Any = trainer.fit_loop.epoch_progress.current
        epochs.completed = epochs.processed = checkpoint["epoch"]  # so that the row is filed under it
        trainer.validate(experiment.model, datamodule=experiment.datamodule, verbose=False)
    return run


def load_weights(model: DenseContrast, checkpoint: dict[str, Any], path: Path) -> bool:
    """Load what fits, which must be the whole encoder at least, and say whether it was everything."""
    saved, weights, missing = checkpoint["state_dict"], {}, []
    for key, wanted in model.state_dict().items():
        # If the checkpoint had no teacher, its student stands in.
        found = saved.get(key, saved.get(key.removeprefix("teacher_").replace(".teacher.", ".")))
        if found is not None and found.shape == wanted.shape:
            weights[key] = found
        else:
            missing.append(key)
    if lacking := [key for key in missing if key.startswith("encoder.")]:
        raise UserError(
            f"{path} does not fit the config's encoder: {len(lacking)} tensors are missing or of another shape, "
            f"such as {lacking[0]}. Use the encoder in the config.yaml of the checkpoint's run."
        )
    model.load_state_dict(weights, strict=False)
    model.on_load_checkpoint(checkpoint)
    if missing and is_main_process():
        log.warning("val/loss: unavailable, because the checkpoint has nothing for the config's %s.", missing[0])
    return not missing
