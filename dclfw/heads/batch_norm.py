"""BatchNorm whose statistics leave out invalid patches."""

import torch
from torch import Tensor, nn

from dclfw.base import distributed

BatchNorm = nn.BatchNorm1d | nn.SyncBatchNorm
"""A head's layer, before and after its conversion for several GPUs."""


def masked_batch_norm(layer: BatchNorm, rows: Tensor, valid: Tensor) -> Tensor:
    """Return ``layer(rows)``, as if the rows (R, D) that are ``valid`` (R,) were the whole batch.

    The other rows change neither the statistics nor a valid row's output, and their own outputs are merely finite.
    Shapes do not depend on ``valid``, and nothing waits for a GPU. A SyncBatchNorm counts the valid rows of all ranks.

    Fewer than two valid rows have no variance. They are normalized by the running statistics, which stay as they are.

    This is a function over an ordinary layer, because the conversion to SyncBatchNorm would replace a subclass.
    """
    if not layer.training:
        return layer(rows)
    is_shared = isinstance(layer, nn.SyncBatchNorm) and distributed.world_size() > 1
    # Only a CPU can look at the values for free. Ranks that share statistics must all take the same branch.
    if valid.is_cpu and not is_shared and valid.all():
        return layer(rows)

    def total(*sums: Tensor) -> tuple[Tensor, ...]:
        return distributed.sum_over_ranks(*sums) if is_shared else sums

    dtype = torch.promote_types(rows.dtype, torch.float32)
    mask = valid[:, None].to(dtype)
    masked = rows * mask
    sums, count = total(masked.sum(dim=0), mask.sum())
    assert layer.running_mean is not None
    assert layer.running_var is not None
    mean = torch.where(count > 1, sums / count.clamp(min=1), layer.running_mean)
    # Invalid rows stay at 0. Divided by the tiny deviation of a few valid rows, they could overflow half precision.
    centered = torch.addcmul(masked, mask, -mean)
    (squares,) = total((centered * centered).sum(dim=0))
    variance = torch.where(count > 1, squares / count.clamp(min=1), layer.running_var)
    _track_statistics(layer, mean.detach(), squares.detach(), count.detach())
    scale = layer.weight * (variance + layer.eps).rsqrt()
    return torch.addcmul(layer.bias, centered, scale).to(rows.dtype)


def _track_statistics(layer: BatchNorm, mean: Tensor, squares: Tensor, count: Tensor) -> None:
    """Update the running statistics from the mean and the summed squared deviations of ``count`` rows, if over 1."""
    assert layer.num_batches_tracked is not None
    is_counted = count > 1
    layer.num_batches_tracked.add_(is_counted)
    if layer.momentum is None:  # a plain average of all batches
        share = is_counted / layer.num_batches_tracked.clamp(min=1).to(mean.dtype)
    else:
        share = is_counted.to(mean.dtype) * layer.momentum
    unbiased_variance = squares / (count - 1).clamp(min=1)
    for running, value in ((layer.running_mean, mean), (layer.running_var, unbiased_variance)):
        assert running is not None
        # An earlier call of the layer may have saved the buffer, and autograd refuses one that it has seen change.
        running.data.lerp_(value.to(running.dtype), share.to(running.dtype))
