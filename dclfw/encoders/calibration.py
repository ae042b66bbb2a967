"""BatchNorm statistics for a network that has never been trained."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

CALIBRATION_IMAGES = 128


@contextmanager
def calibrated_batchnorm(module: nn.Module, run: Callable[[], object]) -> Iterator[None]:
    """Within the block, give BatchNorm layers without statistics those of the batches that ``run`` sends through.

    Without this an untrained network looks worse than it is. Pretrained layers keep their own statistics.
    """
    fresh = [layer for layer in module.modules() if isinstance(layer, _BatchNorm) and is_fresh(layer)]
    modes = [(layer, layer.training) for layer in module.modules()]
    momenta = [layer.momentum for layer in fresh]
    try:
        module.eval()
        for layer in fresh:
            layer.train()
            layer.momentum = None  # a plain average
        if fresh:
            with torch.no_grad():
                run()
        for part, training in modes:
            part.training = training
        yield
    finally:
        for layer, momentum in zip(fresh, momenta, strict=True):
            layer.momentum = momentum
            layer.reset_running_stats()


def is_fresh(layer: _BatchNorm) -> bool:
    """Tell whether a layer has never seen a batch."""
    if layer.running_mean is None or layer.running_var is None:
        return False
    return bool((layer.running_mean == 0).all() and (layer.running_var == 1).all())
