"""Lasting BatchNorm statistics for a frozen network that has never been trained."""

import copy

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from dclfw.data.contract import DenseData
from dclfw.encoders.base import Encoder
from dclfw.encoders.calibration import calibrated_batchnorm, is_fresh


def calibrate_untrained(encoder: Encoder, data: DenseData, device: torch.device) -> None:
    """Give an encoder the statistics of training images for good, if none of its BatchNorm layers has any.

    Cached maps are named after the weights and the statistics, so these cannot be lent for a while as elsewhere.
    """
    layers = [layer for layer in encoder.modules() if isinstance(layer, _BatchNorm)]
    if not (layers and all(map(is_fresh, layers))):
        return

    def run() -> None:
        for batch in data.calibration_batches(device):
            encoder.feature_map(batch.views[0].images)

    with calibrated_batchnorm(encoder, run):
        state = copy.deepcopy(encoder.state_dict())
    encoder.load_state_dict(state)
