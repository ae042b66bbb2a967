"""SyncBatchNorm for timm models."""

from lightning.pytorch.plugins import LayerSync
from timm.layers import convert_sync_batchnorm
from torch import nn


class TimmSyncBatchNorm(LayerSync):
    """Takes the place of ``sync_batchnorm=True``, whose conversion drops the activation of timm's BatchNormAct2d."""

    def apply(self, model: nn.Module) -> nn.Module:
        return convert_sync_batchnorm(model)

    def revert(self, model: nn.Module) -> nn.Module:
        # Outside a process group SyncBatchNorm acts as BatchNorm, so there is nothing to undo.
        return model
