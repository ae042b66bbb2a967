"""The spectral loss's usual case in one autograd node. Autograd alone takes twice as long over it."""

from typing import Any

import torch
from torch import Tensor

from dclfw.core.types import Pairs


def unit_moments(pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
    """With the valid patches at unit length as the rows of A and A': sum_ij B_ij a_i . a'_j, A^T A and A'^T A'."""
    anchor, target = pairs[:2]
    matrix = pairs.matrix.to(anchor.features.dtype).expand(len(anchor.valid), -1, -1)
    return _UnitMoments.apply(anchor.features, target.features, anchor.valid, target.valid, matrix)


class _UnitMoments(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: Tensor, target: Tensor, *constants: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        *valids, matrix = constants
        anchor_scale, target_scale = (
            valid[..., None] / side.norm(dim=-1, keepdim=True).clamp(min=1e-12)
            for side, valid in zip((anchor, target), valids, strict=True)
        )
        anchor, target = (anchor * anchor_scale).contiguous(), (target * target_scale).contiguous()
        ctx.save_for_backward(anchor, target, anchor_scale, target_scale, matrix)
        return (anchor @ target.mT).mul_(matrix).sum(), _gram(anchor.flatten(0, 1)), _gram(target.flatten(0, 1))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, attraction: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor | None, ...]:
        anchor, target, anchor_scale, target_scale, matrix = ctx.saved_tensors

        def gradient(unit: Tensor, scale: Tensor, moment: Tensor, weights: Tensor, other: Tensor) -> Tensor:
            grad = (unit @ (moment + moment.T)).baddbmm_(attraction * weights, other)
            along = (grad[..., None, :] @ unit[..., None, :].mT)[..., 0]  # a change of length changes nothing
            return grad.addcmul_(unit, along, value=-1).mul_(scale)

        sides = (anchor, anchor_scale, first, matrix, target), (target, target_scale, second, matrix.mT, anchor)
        with torch.autocast(anchor.device.type, enabled=False):
            grads = [gradient(*side) if ctx.needs_input_grad[place] else None for place, side in enumerate(sides)]
        return *grads, None, None, None


def _gram(rows: Tensor) -> Tensor:
    """rows^T rows, whose lower left quarter is copied from its upper right."""
    half = rows.shape[1] // 2
    upper, corner = rows[:, :half].T @ rows, rows[:, half:].T @ rows[:, half:]
    return torch.cat([upper, torch.cat([upper[:, half:].T, corner], dim=1)])
