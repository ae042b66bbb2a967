"""Giving a model the weights that a job starts from."""

from pathlib import Path
from typing import Any

from lightning import LightningModule
from torch import nn

from dclfw.base.errors import UserError, log
from dclfw.engine.run_dir import is_main_process
from dclfw.modules.contract import RunModule
from dclfw.weights.load import UNTRAINED


def start_from(weights: str, model: RunModule) -> None:
    """Give a model the backbone of any MODEL, and tell the user."""
    description = model.start_from(weights)
    if is_main_process():
        log.info("Starting from %s", description)


def starts_trained(init_from: str | None, otherwise: bool | None) -> bool | None:
    """Tell whether a run begins with trained weights, given its ``init_from`` and what its encoder knows."""
    return otherwise if init_from is None else not init_from.startswith(UNTRAINED)


def check_fits(path: Path, checkpoint: dict[str, Any], model: nn.Module) -> None:
    """Refuse to resume from a checkpoint whose tensors are not exactly the model's."""
    saved = {key: value.shape for key, value in checkpoint["state_dict"].items()}
    wanted = {key: value.shape for key, value in model.state_dict().items()}
    if different := sorted({key for key, _ in saved.items() ^ wanted.items()}):
        raise UserError(
            f"{path} holds another model than the config describes: {len(different)} tensors differ, "
            f"such as {different[0]}. Use the config.yaml of the checkpoint's run."
        )


def load_weights(model: LightningModule, checkpoint: dict[str, Any], path: Path) -> bool:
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
