"""Refusing a B that would not fit, before it is built."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.core.types import Patches

_BYTES = 16  # for each entry: B in float32, and the tensors of its size that a strategy and a loss make
_SURELY_FITS = 2**26  # entries
_SPARSE_BYTES = 128  # for each pair of a sparse B: its place and weight, and the copies that sorting and losses make
_TRIAL_SIDE = 48  # of a grid that is large enough for a shared B to be built sparse


def per_image_shape(anchor: Patches, target: Patches) -> tuple[int, ...]:
    """Return (N, M, M'), the shape of a B that differs from image to image."""
    return (*anchor.valid.shape, target.valid.shape[1])


def fits(shape: Sequence[int], device: torch.device) -> bool:
    """Tell whether the device has the memory to train with a dense B of this shape."""
    return math.prod(shape) <= _SURELY_FITS or _BYTES * math.prod(shape) <= memory_of(device)


def check_fits(name: str, shape: Sequence[int], device: torch.device) -> None:
    """Refuse a dense B of this shape if it does not fit. ``name`` says what would build it."""
    if fits(shape, device):
        return
    remedies = "smaller views, a coarser map, or a sparse B that all images share, as Neighborhood's is"
    if len(shape) == 3:
        remedies = f"smaller batches (--data.batch_size and --data.monitor_batch_size), {remedies}"
    entry_bytes = torch.float32.itemsize
    gigabytes = entry_bytes * math.prod(shape) / 1e9
    raise UserError(
        f"{name} would build a dense B of {' x '.join(map(str, shape))}. That is {gigabytes:.3g} GB, training takes "
        f"about {_BYTES // entry_bytes} times as much, and the device has {memory_of(device) / 1e9:.3g} GB. "
        f"Use {remedies}."
    )


def check_entries(name: str, entries: int, pool: int, device: torch.device) -> None:
    """Refuse a sparse B with about so many pairs in a pool of this size, if it does not fit."""
    if entries <= _SURELY_FITS // _SPARSE_BYTES:
        return
    most = memory_of(device) // _SPARSE_BYTES
    if entries > most:
        raise UserError(
            f"{name} would choose about {entries:,} pairs at once, and the device's memory holds {most:,}. Pair fewer "
            f"patches, or use smaller batches. If it pairs a share of the pool, one of {pool * most // entries} fits."
        )


def check_pool_fits(key: str, patches: int, width: int, device: torch.device) -> None:
    """Refuse a pool, which the setting ``key`` asks for, if so many patches of ``width`` numbers do not fit."""
    most = memory_of(device) // (_BYTES * width)
    if patches > most:
        raise UserError(
            f"{key} is {patches} patches, which do not fit into the device's {memory_of(device) / 1e9:.3g} GB. "
            f"Give at most {most}."
        )


def check_by_trial(name: str, matrix: Callable[[Patches, Patches], Any], anchor: Patches, target: Patches) -> None:
    """Call ``matrix`` on a corner of one image to learn what kind of B it gives, and check that kind at full size."""
    try:
        with torch.no_grad(), torch.random.fork_rng([]):
            trial = matrix(_corner(anchor), _corner(target))
    except Exception:  # the strategy may need the whole grid, and any real fault shows in the real call
        return
    if not isinstance(trial, Tensor):
        return
    shape = per_image_shape(anchor, target)
    if trial.dim() == 3:
        check_fits(name, shape, anchor.valid.device)
    elif trial.dim() == 2 and trial.layout == torch.strided:
        check_fits(name, shape[1:], anchor.valid.device)


def memory_of(device: torch.device) -> int:
    """Return the device's memory in bytes."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _corner(patches: Patches) -> Patches:
    """Return the first image's top left patches, at most ``_TRIAL_SIDE`` squared of them."""
    first = patches.of_images(slice(1))
    rows, cols = patches.grid or (1, patches.valid.shape[1])
    kept_rows = min(rows, _TRIAL_SIDE)
    kept_cols = min(cols, _TRIAL_SIDE**2 // kept_rows)

    def cut(values: Tensor) -> Tensor:
        return values.unflatten(1, (rows, cols))[:, :kept_rows, :kept_cols].flatten(1, 2)

    grid = None if patches.grid is None else (kept_rows, kept_cols)
    corner = Patches(cut(first.features), cut(first.boxes), cut(first.valid), grid, first.view, first.progress)
    return corner._replace(attention_on=first.attention_on)
