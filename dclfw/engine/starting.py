"""Giving a model the weights that a job starts from."""

from pathlib import Path
from typing import Any

from lightning import LightningModule
from torch import nn

from dclfw.base.errors import UserError, log
from dclfw.engine.run_dir import is_main_process
from dclfw.modules.contract import RunModule
from dclfw.weights.load import UNTRAINED
from dclfw.weights.named import fill_in_named


def start_from(weights: str, model: RunModule) -> None:
    """Give a model the backbone of any MODEL, and tell the user."""
    description = model.start_from(weights)
    if is_main_process():
        log.info("Starting from %s", description)


def starts_trained(init_from: str | None, otherwise: bool | None) -> bool | None:
    """Tell whether a run begins with trained weights, given its ``init_from`` and what its encoder knows."""
    if init_from is None:
        return otherwise
    return not init_from.startswith(UNTRAINED)


def check_fits(path: Path, checkpoint: dict[str, Any], model: nn.Module) -> None:
    """Refuse to resume from a checkpoint whose tensors are not exactly the model's."""
    fill_in_named(checkpoint, model)
    saved = {key: value.shape for key, value in checkpoint["state_dict"].items()}
    wanted = {key: value.shape for key, value in model.state_dict().items()}
    different = sorted(key for key in saved.keys() | wanted.keys() if saved.get(key) != wanted.get(key))
    if different:
        raise UserError(
            f"{path} holds another model than the config describes: {len(different)} tensors differ, "
            f"such as {different[0]}. Use the config.yaml of the checkpoint's run."
        )


def load_weights(model: LightningModule, checkpoint: dict[str, Any], path: Path) -> bool:
    """Load the checkpoint's tensors that fit the model, and tell whether the model got all that it needs.

    A checkpoint that does not fit the model's encoder is refused.
    """
    fill_in_named(checkpoint, model)
    saved = checkpoint["state_dict"]
    weights = {}
    missing = []
    for key, wanted in model.state_dict().items():
        tensor = saved.get(key)
        if tensor is None:  # if the checkpoint had no teacher, its student stands in
            tensor = saved.get(_key_in_student(key))
        if tensor is not None and tensor.shape == wanted.shape:
            weights[key] = tensor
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


def _key_in_student(key: str) -> str:
    """Return the key of the tensor that a teacher's tensor is a copy of. Any other key stays as it is."""
    return key.removeprefix("teacher_").replace(".teacher.", ".")
