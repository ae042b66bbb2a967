"""The monitor of the features' patch confusion rate (PCR) and effective rank."""

import math
from collections.abc import Sized
from typing import Any

import torch
from lightning import LightningModule, Trainer
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from dclfw.base.errors import UserError
from dclfw.callbacks.base import Diagnostic, field
from dclfw.metrics.effective_rank import effective_rank
from dclfw.metrics.pcr import patch_confusion_rate
from dclfw.metrics.pool import PatchPool


class _Measures(PatchPool):
    """``PCR`` and ``EffectiveRank`` on one pool, which is gathered once."""

    def compute(self) -> dict[str, float]:
        pool = self.pool()
        return {
            "pcr": patch_confusion_rate(pool, sharded=True),
            "pool_size": sum(map(len, pool)),
            "effective_rank": effective_rank(torch.cat(pool)) if pool else math.nan,
        }


class FeatureMonitor(Diagnostic):
    """Logs ``features/pcr``, ``features/effective_rank`` and ``features/pool_size`` after each validation.

    It works in any LightningModule. Name a ``layer``, or return a dict with "features" from ``validation_step``.
    Features are (N, D, H, W) or (N, M, D), of one view per image.

    Args:
        layer: The dotted name of a submodule. Its first output in each validation step is used.
        max_patches: The most patches in the pool. PCR depends on it, so compare only equal pools.
    """

    def __init__(self, layer: str | None = None, max_patches: int = 16384) -> None:
        super().__init__()
        self.layer = layer
        self._measures = _Measures(max_patches)
        self._hook: torch.utils.hooks.RemovableHandle | None = None
        self._captured: list[Tensor] = []
        self._images_seen = 0

    def on_validation_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._images_seen = 0
        self._measures.to(module.device).reset()
        if self.layer is not None:
            try:
                layer = module.get_submodule(self.layer)
            except AttributeError as error:
                raise UserError(f"FeatureMonitor cannot find the layer '{self.layer}': {error}.") from error
            self._hook = layer.register_forward_hook(lambda _, inputs, output: self._captured.append(output))

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        features = self._captured[0] if self._captured else field(outputs, "features")
        self._captured.clear()
        if features is None or dataloader_idx != 0:
            return
        ids = field(outputs, "ids")
        if ids is None:
            ids = self._positions(trainer, len(features))
        self._measures.update(features, ids)

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._hook is not None:
            self._hook.remove()
        values = self._measures.compute()
        if values["pool_size"] == 0:
            reason = 'unavailable. Name a layer, or return {"features": ...} from validation_step.'
            self.explain(trainer, "features/pcr", reason)
        elif math.isnan(values["pcr"]):
            self.explain(trainer, "features/pcr", "undefined: it takes finite features of at least two images.")
        self.publish(trainer, module, {f"features/{key}": value for key, value in values.items()})

    def _positions(self, trainer: Trainer, count: int) -> Tensor:
        """Return the places (N,) in the dataset of the next ``count`` images, as Lightning deals them out to the ranks.

        The repeated images that give all ranks the same number get -1.
        """
        positions = (self._images_seen + torch.arange(count)) * trainer.world_size + trainer.global_rank
        self._images_seen += count
        loader = trainer.val_dataloaders
        if isinstance(loader, list | tuple):
            loader = loader[0]
        sampler = loader.sampler if isinstance(loader, DataLoader) else None
        if isinstance(sampler, DistributedSampler) and isinstance(sampler.dataset, Sized):
            positions[positions >= len(sampler.dataset)] = -1
        return positions
