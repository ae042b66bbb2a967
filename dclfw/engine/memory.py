"""What to try after running out of memory."""

import traceback
from collections.abc import Mapping
from typing import Any

from dclfw.base.errors import UserError

_SIGNS = ("out of memory", "can't allocate memory", "_STATUS_ALLOC_FAILED")


def has_run_out(error: BaseException) -> bool:
    """Tell whether an error says that a GPU or the host has no memory left."""
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in _SIGNS)


def refusal(error: BaseException, settings: Mapping[str, Any] | None = None) -> UserError:
    """Return the error to show the user in place of such an error, with the flags to try for these ``settings``."""
    first_sentences = ". ".join(str(error).split(". ")[:2]).strip()  # torch goes on with advice on its allocator
    return UserError(f"Out of memory ({first_sentences or 'on the host'}). {_remedy(error, settings or {})}")


def _remedy(error: BaseException, settings: Mapping[str, Any]) -> str:
    section = settings.get("data")
    data = section.get("init_args", {}) if isinstance(section, Mapping) else {}
    if "batch_size" not in data:
        return "Use a smaller model, or a smaller --data.batch_size or --scale where the command has one."
    keys = [key for key in ("monitor_batch_size", "probe_images") if key in data]  # a user's datamodule may have none
    if keys and _came_from_validation(error):
        flags = " ".join(f"--data.{key} {max(2, data[key] // 2)}" for key in keys)
        return f"It happened in the diagnostics. Try {flags}, in a new --run_dir."
    batch_size = data["batch_size"]
    if batch_size < 2:
        return "The batch is one image already, so use smaller views or a smaller encoder."
    least_divisor = next(count for count in range(2, batch_size + 1) if batch_size % count == 0)
    accumulated = least_divisor * settings["trainer"]["accumulate_grad_batches"]
    return (
        f"Try --data.batch_size {batch_size // least_divisor} --trainer.accumulate_grad_batches {accumulated}, in a "
        "new --run_dir. A step then has as many images, but BatchNorm and a batch's negatives see fewer at a time."
    )


def _came_from_validation(error: BaseException) -> bool:
    """Tell whether an error has passed through a validation. By now the trainer has forgotten its stage."""
    modules = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)}
    return "lightning.pytorch.loops.evaluation_loop" in modules
