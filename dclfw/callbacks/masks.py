"""The monitor of a segmentation's masks on held-out images."""

from typing import Any, Protocol, runtime_checkable

import torch
from lightning import LightningModule, Trainer
from torch import Tensor

from dclfw.base import distributed
from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.callbacks.base import Diagnostic, dense_data_of
from dclfw.data.files.contents import content_digest
from dclfw.metrics.scores.probe import stacked_counts
from dclfw.metrics.scores.whole_masks import counts_of, scores_of
from dclfw.segmentation.contract import MaskData
from dclfw.segmentation.network import MaskNetwork, NetworkHead, predicted_and_true, shown_small

_PICTURED_IMAGES = 4


@runtime_checkable
class PredictsMasks(Protocol):
    """A module whose network gives masks."""

    scores: dict[str, Any]
    fitted_on: set[str]

    def mask_network(self) -> MaskNetwork:
        """Return the network from pixels to logits."""


class MaskMonitor(Diagnostic):
    """Logs ``masks/accuracy`` and ``masks/miou``, with its interval, of a ``Segmenter`` on whole held-out images.

    With any other module it does nothing.
    """

    def __init__(self) -> None:
        super().__init__()
        self.example: tuple[Tensor, Tensor, list[Tensor]] | None = None
        """A few images, their labels and the predictions, from the latest validation."""
        self.counts: Tensor | None = None
        """(images, classes, 3), each scored image's ``class_counts`` then."""

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        data = dense_data_of(trainer)
        if not isinstance(module, PredictsMasks) or not isinstance(data, MaskData) or data.scored is None:
            return
        head = NetworkHead(module.mask_network())
        counts = []
        shown: list[tuple[Tensor, Tensor, Tensor]] = []
        indices = evenly_spaced(len(data.scored), data.probe_images)
        for index in indices[distributed.rank() :: distributed.world_size()]:
            if content_digest(data.scored, index) in module.fitted_on:
                self.explain(trainer, "masks/miou", "without the images whose masks an earlier run was trained on.")
                continue
            try:
                with torch.autocast(module.device.type, enabled=False):
                    image, predicted, labels = predicted_and_true(head, data.scored, index)
            except UserError as error:  # such as for an image that is too large, which is not worth the training
                self.explain(trainer, "masks/miou", f"without an image. {error}")
                continue
            counts.append((index, counts_of(predicted, labels)))
            if len(shown) < _PICTURED_IMAGES:
                shown.append(shown_small(image, labels, predicted))
        if shown:
            images, true, predictions = zip(*shown, strict=True)
            self.example = torch.stack(images), torch.stack(true), list(predictions)
        by_image = dict(distributed.gather_lists(counts))
        found = scores_of(by_image, data.scored)
        if found is not None:
            self.counts = stacked_counts(list(by_image.values()))
            module.scores = found._asdict()
            self.publish(trainer, module, {f"masks/{key}": value for key, value in found.scores.items()})
