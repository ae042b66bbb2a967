"""Refusing a B that would not fit, before it is built."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch

from dclfw.base.errors import UserError
from dclfw.core.types import Patches, View

_BYTES = 16  # for each entry: B in float32, and the tensors of its size that a strategy and a loss make
_SURELY_FITS = 2**26  # entries
_TRIAL_SIDE = 48  # of a grid that is large enough for a shared B to be built sparse


def fits(shape: Sequence[int], device: torch.device) -> bool:
    """Tell whether the device has the memory to train with a dense B of this shape."""
    return math.prod(shape) <= _SURELY_FITS or _BYTES * math.prod(shape) <= memory_of(device)


def check_fits(name: str, shape: Sequence[int], device: torch.device) -> None:
    """Refuse a dense B of this shape if it does not fit."""
    if not fits(shape, device):
        smaller = "smaller batches (--data.batch_size and --data.monitor_batch_size), " * (len(shape) == 3)
        raise UserError(
            f"{name} would build a dense B of {' x '.join(map(str, shape))}. That is {4e-9 * math.prod(shape):.3g} GB, "
            f"training takes about {_BYTES // 4} times as much, and the device has {memory_of(device) / 1e9:.3g} GB. "
            f"Use {smaller}smaller views, a coarser map, or a sparse B that all images share, as Neighborhood's is."
        )


def check_by_trial(name: str, matrix: Callable[[Patches, Patches], Any], anchor: Patches, target: Patches) -> None:
    """Learn from a corner of one image whether ``matrix`` gives a B for each image, or a dense one, and check that."""
    try:
        with torch.no_grad(), torch.random.fork_rng([]):
            found = matrix(_corner(anchor), _corner(target))
        dimensions = found.dim() * (found.dim() == 3 or found.layout == torch.strided)
    except Exception:  # it may need the whole grid, and any real fault shows in the real call
        return
    if dimensions in (2, 3):
        check_fits(name, (*anchor.valid.shape, target.valid.shape[1])[-dimensions:], anchor.valid.device)


def memory_of(device: torch.device) -> int:
    """Return the device's memory in bytes."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def of_images(view: View, images: slice) -> View:
    """Return the view of some of a batch's images."""
    tensors: dict[str, Any] = {
        name: value[images] for name, value in view._asdict().items() if isinstance(value, torch.Tensor)
    }
    return view._replace(**tensors, maps=view.maps and {name: own[images] for name, own in view.maps.items()})


def _corner(patches: Patches) -> Patches:
    rows, cols = patches.grid or (1, patches.valid.shape[1])
    grid = min(rows, _TRIAL_SIDE), min(cols, _TRIAL_SIDE**2 // min(rows, _TRIAL_SIDE))
    parts = (part[:1].unflatten(1, (rows, cols))[:, : grid[0], : grid[1]].flatten(1, 2) for part in patches[:3])
    view = patches.view and of_images(patches.view, slice(1))
    return Patches(*parts, patches.grid and grid, view, patches.progress)  # type: ignore[call-arg]
