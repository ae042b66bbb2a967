"""Collectives that make many processes compute what one would. Each is the identity in a single process."""

import os
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def world_size() -> int:
    """Return the number of processes that train together."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def available_cores() -> int:
    """Return the number of CPUs that this process was given, by its affinity and by SLURM."""
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    return min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK") or cores))


def rank() -> int:
    """Return this process's number among those that train together."""
    return dist.get_rank() if world_size() > 1 else 0


class _Sum(torch.autograd.Function):
    """The sum over ranks, with its gradient. torch has deprecated its own."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        # Every rank's loss read the sum, so each input collects all their gradients. DDP then averages.
        return _Sum.apply(grad)


class _Gather(torch.autograd.Function):
    """The concatenation over ranks, with its gradient."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        parts = [torch.empty_like(tensor, memory_format=torch.contiguous_format) for _ in range(world_size())]
        dist.all_gather(parts, tensor.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _Sum.apply(grad).chunk(world_size())[rank()]


def sum_over_ranks(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Return each tensor summed over all ranks, differentiably and in one all-reduce."""
    if world_size() == 1:
        return tensors
    total = _Sum.apply(torch.cat([tensor.flatten() for tensor in tensors]))
    parts = total.split([tensor.numel() for tensor in tensors])
    return tuple(part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True))


def gather_rows(tensor: Tensor) -> Tensor:
    """Return the ranks' tensors of equal shape, concatenated in rank order, differentiably."""
    return tensor if world_size() == 1 else _Gather.apply(tensor)


@torch.no_grad()
def take_from_first_rank(tensors: Iterable[Tensor]) -> None:
    """Give each tensor the values that it has on rank 0."""
    if world_size() == 1:
        return
    for tensor in tensors:
        shared = tensor.contiguous()
        dist.broadcast(shared, 0)
        tensor.copy_(shared)


def gather_lists(items: list[T]) -> list[T]:
    """Return the ranks' lists of any length, empty ones too, concatenated in rank order."""
    if world_size() == 1:
        return items
    parts: list[Any] = [None] * world_size()
    with torch.inference_mode(False):
        dist.all_gather_object(parts, items)
    return [item for part in parts for item in part]
