"""Giving a ``SpectralHead`` its values: its statistics from a pool of patches, and its weights from the pairs."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.heads.spectral import SpectralHead
from dclfw.metrics.kmeans import k_means
from dclfw.metrics.patch_graph import PairMoments, with_fixed_signs

_ROWS_PER_CENTER = 16  # the kernel only needs centers that cover the features, which few rows and rounds give
_ROUNDS = 6


@torch.no_grad()
def measure(head: SpectralHead, features: Tensor, seed: int) -> None:
    """Set the head's mean, principal axes, centers and offset from some patches' features (P, D)."""
    head.mean = features.mean(dim=0)
    _, axes = principal_axes(features - head.mean)
    head.axes = axes[:, : head.components].to(features.dtype).contiguous()
    if head.centers:
        generator = torch.Generator().manual_seed(seed)
        chosen = torch.randperm(len(features), generator=generator)[: _ROWS_PER_CENTER * head.centers]
        unit = F.normalize(head.principal(features[chosen]), dim=-1).cpu()
        head.prototypes = k_means(unit, head.centers, generator, spherical=True, rounds=_ROUNDS).to(features.device)
    head.offset = head.offset + head.inputs(features).mean(dim=0)
    head.is_measured.fill_(True)


@torch.no_grad()
def whiten(head: SpectralHead, inputs: Tensor, ridge: float) -> None:
    """Make the head start as whitened PCA of its inputs (P, ...), where gradient steps are equally long all round."""
    variances, axes = principal_axes(inputs)
    floor = max(ridge, torch.finfo(torch.float32).eps) * variances.mean() + torch.finfo(torch.float32).tiny
    head.basis = (axes * (variances.clamp(min=0) + floor).rsqrt()).to(inputs.dtype).contiguous()


@torch.no_grad()
def solve(head: SpectralHead, moments: PairMoments, ridge: float) -> None:
    """Give the head the weights that minimize the spectral loss: the top directions, each scaled by sqrt(gamma)."""
    values, directions = moments.solve(ridge)
    weight = (directions * values.clamp(min=0).sqrt())[:, : head.dim]
    weight = F.pad(weight, (0, head.dim - weight.shape[1]))
    head.weight.copy_(weight)
    head.bias.copy_(-moments.mean() @ weight)
    head.is_ordered.fill_(True)


@torch.no_grad()
def keep_apart(head: SpectralHead) -> None:
    """Take the nearest orthonormal weights. Under a loss without negatives, all channels would otherwise become one."""
    left, _, right = torch.linalg.svd(head.weight, full_matrices=False)
    head.weight.copy_(left @ right)


def principal_axes(centered: Tensor) -> tuple[Tensor, Tensor]:
    """Return the descending variances of rows (P, D) whose mean is 0, and their axes as columns."""
    variances, axes = torch.linalg.eigh((centered.T @ centered).double() / len(centered))
    return variances.flip(0), with_fixed_signs(axes.flip(1))
