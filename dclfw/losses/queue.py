"""Negatives from earlier batches (MoCo; He et al., 2020)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dclfw.base import distributed

_BLOCK = 1024  # keys at a time


class Queue(nn.Module):
    """The latest ``size`` unit vectors from all devices, newest first, and random at the start."""

    keys: Tensor

    def __init__(self, size: int, dim: int) -> None:
        super().__init__()
        self.register_buffer("keys", F.normalize(torch.randn(size, dim), dim=-1))

    def push(self, vectors: Tensor, valid: Tensor) -> None:
        """Add ``vectors`` (R, D). Where one is not ``valid`` (R,), the key that it would push out stays instead."""
        # Gathered first, so that every rank has the same queue.
        vectors = F.normalize(vectors.to(self.keys.dtype), dim=-1) * valid[:, None]
        vectors = distributed.gather_rows(vectors)[: len(self.keys)]
        kept, oldest = self.keys.split([len(self.keys) - len(vectors), len(vectors)])
        is_valid = vectors.any(dim=1, keepdim=True)  # the invalid vectors are 0, which spares a second gather
        self.keys = torch.cat([torch.where(is_valid, vectors, oldest), kept])

    def logsumexp(self, queries: Tensor) -> Tensor:
        """Return log sum_k e^(q . k) for each of ``queries`` (..., D), without holding all products at once."""
        return _BlockedLogSumExp.apply(queries.flatten(0, -2), self.keys.to(queries.dtype)).view(queries.shape[:-1])


class _BlockedLogSumExp(torch.autograd.Function):
    """The keys get no gradient, so the queries' gradient, the softmax-weighted mean key, is summed in the same pass."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor) -> Tensor:
        top = queries.new_full((len(queries), 1), -torch.inf)
        # Both sums are relative to e^top, the largest term so far.
        total = torch.zeros_like(top)
        key_sum = torch.zeros_like(queries)
        for block in keys.split(_BLOCK):
            logits = queries @ block.T
            previous_top = top
            top = torch.maximum(top, logits.amax(dim=1, keepdim=True))
            weights = logits.sub_(top).exp_()
            rescale = (previous_top - top).exp()
            total = total * rescale + weights.sum(dim=1, keepdim=True)
            key_sum.mul_(rescale).addmm_(weights, block)
        ctx.save_for_backward(key_sum / total)
        return (top + total.log())[:, 0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad[:, None] * ctx.saved_tensors[0], None
