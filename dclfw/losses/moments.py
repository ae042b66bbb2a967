"""The spectral loss's usual case in one autograd node. Autograd alone takes twice as long over it."""

from typing import Any

import torch
from torch import Tensor

from dclfw.core.types import Pairs


def unit_moments(pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
    """Return sum_ij B_ij a_i . a'_j, A^T A and A'^T A'. The rows of A and A' are the valid patches at unit length."""
    anchor, target = pairs.anchor, pairs.target
    matrix = pairs.matrix.to(anchor.features.dtype).expand(len(anchor.valid), -1, -1)
    return _UnitMoments.apply(anchor.features, target.features, anchor.valid, target.valid, matrix)


class _UnitMoments(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, anchor: Tensor, target: Tensor, anchor_valid: Tensor, target_valid: Tensor, matrix: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        anchor_scale = _unit_scale(anchor, anchor_valid)
        target_scale = _unit_scale(target, target_valid)
        anchor = (anchor * anchor_scale).contiguous()
        target = (target * target_scale).contiguous()
        ctx.save_for_backward(anchor, target, anchor_scale, target_scale, matrix)
        attraction = (anchor @ target.mT).mul_(matrix).sum()
        return attraction, _gram(anchor.flatten(0, 1)), _gram(target.flatten(0, 1))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(
        ctx: Any, attraction_grad: Tensor, anchor_moment_grad: Tensor, target_moment_grad: Tensor
    ) -> tuple[Tensor | None, ...]:
        anchor, target, anchor_scale, target_scale, matrix = ctx.saved_tensors

        def gradient(unit: Tensor, scale: Tensor, moment_grad: Tensor, weights: Tensor, other: Tensor) -> Tensor:
            grad = (unit @ (moment_grad + moment_grad.T)).baddbmm_(attraction_grad * weights, other)
            along = (grad[..., None, :] @ unit[..., None, :].mT)[..., 0]  # a change of length changes nothing
            return grad.addcmul_(unit, along, value=-1).mul_(scale)

        anchor_grad = target_grad = None
        with torch.autocast(anchor.device.type, enabled=False):
            if ctx.needs_input_grad[0]:
                anchor_grad = gradient(anchor, anchor_scale, anchor_moment_grad, matrix, target)
            if ctx.needs_input_grad[1]:
                target_grad = gradient(target, target_scale, target_moment_grad, matrix.mT, anchor)
        return anchor_grad, target_grad, None, None, None


def _unit_scale(features: Tensor, valid: Tensor) -> Tensor:
    """Return the factors (N, M, 1) that bring valid features to unit length, and the others to 0."""
    return valid[..., None] / features.norm(dim=-1, keepdim=True).clamp(min=1e-12)


def _gram(rows: Tensor) -> Tensor:
    """Return rows^T rows. It is symmetric, so its lower left quarter is copied from its upper right."""
    half = rows.shape[1] // 2
    upper = rows[:, :half].T @ rows
    lower_right = rows[:, half:].T @ rows[:, half:]
    lower = torch.cat([upper[:, half:].T, lower_right], dim=1)
    return torch.cat([upper, lower])
