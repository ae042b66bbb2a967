"""SyncBatchNorm for timm models."""

from lightning.pytorch.plugins import LayerSync
from timm.layers import convert_sync_batchnorm
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


class TimmSyncBatchNorm(LayerSync):
    """Takes the place of ``sync_batchnorm=True``, whose conversion drops the activation of timm's BatchNormAct2d."""

    def apply(self, model: nn.Module) -> nn.Module:
        if isinstance(model, nn.SyncBatchNorm):  # from an earlier fit. timm would drop its activation.
            return model
        if isinstance(model, _BatchNorm):
            return convert_sync_batchnorm(model)
        for name, child in list(model.named_children()):
            model.add_module(name, self.apply(child))
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        # Outside a process group SyncBatchNorm acts as BatchNorm, so there is nothing to undo.
        return model
