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
    """Return the message for such an error, with the flags to try for a run that has these ``settings``."""
    cause = f"Out of memory ({'. '.join(str(error).split('. ')[:2]).strip() or 'on the host'})."
    data = (settings or {}).get("data") or {}
    data = data.get("init_args", {}) if isinstance(data, Mapping) else {}
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    if settings is None or "batch_size" not in data:
        return UserError(
            f"{cause} Use a smaller model, or a smaller --data.batch_size or --scale where the command has one."
        )
    if any(name.endswith("loops.evaluation_loop") for name in modules):
        keys = ("monitor_batch_size", "probe_images")
        flags = " ".join(f"--data.{key} {max(2, data[key] // 2)}" for key in keys if key in data)
        return UserError(f"{cause} It happened in the diagnostics. Try {flags}, in a new --run_dir.")
    if (batch := data["batch_size"]) < 2:
        return UserError(f"{cause} The batch is one image already, so use smaller views or a smaller encoder.")
    parts = next(count for count in range(2, batch + 1) if batch % count == 0)
    steps = parts * settings["trainer"]["accumulate_grad_batches"]
    return UserError(
        f"{cause} Try --data.batch_size {batch // parts} --trainer.accumulate_grad_batches {steps}, in a new "
        "--run_dir. A step then has as many images, but BatchNorm and a batch's negatives see fewer at a time."
    )
