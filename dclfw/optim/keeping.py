"""The fine-tuning that an encoder gets by default if it starts from trained weights."""

import re
from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from dclfw.base.errors import UserError
from dclfw.encoders.base import Encoder
from dclfw.encoders.calibration import is_fresh
from dclfw.optim.optimizers import Optimizer
from dclfw.optim.schedule import OWN_RATE, Schedule
from dclfw.optim.torch_optim import TorchSchedule

HEAD_WARMUP = 0.1
"""The share of a run in which new heads train alone. Until they have learned, their gradients are noise."""

_OF_THE_HEADS = re.compile(r"terms|projector|predictor")
_RATES_OF_A_SCHEDULER = ("max_lr", "base_lr")
_AFFINE_NORMS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)


def is_trained(network: nn.Module) -> bool:
    """Tell whether a network holds trained weights. If it has no encoder that knows, its norms tell.

    BatchNorm begins without statistics, and any other norm with the same scale for each channel.
    """
    for part in (network, *network.children()):
        if isinstance(part, Encoder) and part.pretrained is not None:
            return part.pretrained
    if has_batchnorm(network):
        return not all(is_fresh(layer) for layer in network.modules() if isinstance(layer, _BatchNorm))
    scales = [layer.weight for layer in network.modules() if isinstance(layer, _AFFINE_NORMS)]
    return any(scale is not None and bool(scale.min() != scale.max()) for scale in scales)


def has_batchnorm(network: nn.Module) -> bool:
    """Tell whether a network has BatchNorm layers."""
    return any(isinstance(layer, _BatchNorm) for layer in network.modules())


def has_own_rate(optimizer: Optimizer, schedule: Schedule) -> bool:
    """Tell whether something other than the optimizer's ``lr`` sets the encoder's rate."""
    if optimizer.sets_rates:
        return True
    if isinstance(schedule, TorchSchedule) and any(name in schedule.options for name in _RATES_OF_A_SCHEDULER):
        return True
    return bool(_group_rates(optimizer))


def is_gentle(optimizer: Optimizer, global_batch: int) -> bool:
    """Tell whether the encoder's rate is known to be below those for training from scratch."""
    rate = max(_group_rates(optimizer), default=optimizer.lr) * optimizer.batch_factor(global_batch)
    return not optimizer.sets_rates and rate < optimizer.scratch_lr(batchnorm=True)


def keeping_share(optimizer: Optimizer, global_batch: int) -> float:
    """Return the encoder's share of the learning rate at which it keeps what it knows."""
    if optimizer.keeping_lr is None:
        raise UserError(
            "dclfw knows no rate at which this optimizer keeps pretrained weights. Give one as --model.optimizer.lr."
        )
    peak = optimizer.peak_lr(global_batch)
    return float(f"{optimizer.keeping_lr / peak:.3g}") if peak > optimizer.keeping_lr else 1.0


def rate_note(share: float, peak: float) -> str:
    """Return the line that tells the user of the encoder's chosen ``share`` of the optimizer's ``peak`` rate."""
    return (
        f"To keep its pretrained weights, the encoder trains at a learning rate of {share * peak:.2g} in place of "
        f"{peak:.2g}. --model.optimizer.lr or --model.fine_tuning.rate sets your own."
    )


def saved_tuning(checkpoint: dict[str, Any]) -> dict[str, Any] | None:
    """Return the arguments of the fine-tuning that a checkpoint's run had, or None if it had none."""
    tuning = checkpoint["dclfw"].get("model", {}).get("init_args", {}).get("fine_tuning")
    return None if tuning is None else tuning.get("init_args", {})


def _group_rates(optimizer: Optimizer) -> list[float]:
    """Return the rates of the parameter groups that may hold a part of the encoder."""
    groups = [group for group in optimizer.groups if not _OF_THE_HEADS.search(group.match)]
    return [group.settings[OWN_RATE] for group in groups if OWN_RATE in group.settings]


def decoding_share(encoder: Encoder) -> float:
    """Return an encoder's share of the rate at which a decoder is trained on masks. BatchNorm bears a higher one."""
    if not is_trained(encoder):
        return 1
    return 1 / 6 if has_batchnorm(encoder) else 1 / 50
