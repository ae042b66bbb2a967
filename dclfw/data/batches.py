"""From a source's images to batches of views."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset

from dclfw.data.crop import Crop, Window
from dclfw.data.order import Request
from dclfw.data.source import ImageSource
from dclfw.errors import UserError
from dclfw.types import Batch, View


class Batches(Dataset[Batch]):
    """Loads a whole batch per request. Every draw follows from (seed, visit, index), whatever the rank or worker.

    Args:
        source: The images.
        crops: One recipe per view.
        seed: The seed of all draws.
        with_labels: Whether batches carry the source's labels, if it has any.
        label_size: The (height, width) that labels are brought to. None keeps their own.
    """

    def __init__(
        self,
        source: ImageSource,
        crops: Sequence[Crop],
        seed: int,
        with_labels: bool = False,
        label_size: tuple[int, int] | None = None,
    ) -> None:
        self.source, self.crops, self.seed, self.label_size = source, crops, seed, label_size
        self.with_labels = with_labels and source.labelled

    def __getitem__(self, request: Request) -> Batch:
        samples = [self._views(index, visit) for index, visit in zip(request.indices, request.visits, strict=True)]
        views = tuple(_stacked(same_view) for same_view in zip(*samples, strict=True))
        ids = torch.tensor([-1 if request.filler else index for index in request.indices])
        return Batch(views, ids, _stack(map(self._labels, request.indices)) if self.with_labels else None)

    def _views(self, index: int, visit: int) -> list[View]:
        """One image's views, without the batch dimension."""
        image = self.source.image(index)
        height, width = image.shape[1:]
        rng = np.random.default_rng((self.seed, visit, index, 1))
        views: list[View] = []
        first: Window | None = None
        for crop in self.crops:
            window = crop.draw(rng, width, height, first)
            first = first or window
            color = None if crop.color is None else torch.tensor(crop.color.draw(rng), dtype=torch.float32)
            views.append(View(crop.cut(image, window), torch.tensor(window.box(width, height)), color))
        return views

    def _labels(self, index: int) -> Tensor:
        labels = self.source.labels(index)
        if self.label_size is not None:
            labels = F.interpolate(labels[None, None].float(), self.label_size, mode="nearest-exact")[0, 0]
        return labels.int()


def finish(batch: Batch, crops: Sequence[Crop]) -> Batch:
    """The batch as a model takes it: pixels from 0 to 1, with their color changes applied."""
    views = []
    for view, crop in zip(batch.views, crops, strict=True):
        images = original = _as_float(view.images)
        if crop.color is not None and view.color is not None:
            with torch.autocast(images.device.type, enabled=False):
                images = crop.color.apply(images, view.color.to(images.dtype))
        views.append(view._replace(images=images, color=None, original=original))
    return batch._replace(views=tuple(views))


def _stacked(views: Sequence[View]) -> View:
    fields = [None if values[0] is None else _stack(values) for values in zip(*views, strict=True)]
    return View(*fields)  # type: ignore[arg-type]


def _stack(tensors: Iterable[Tensor]) -> Tensor:
    tensors = list(tensors)
    if len(shapes := {tuple(tensor.shape) for tensor in tensors}) > 1:
        raise UserError(f"One batch has images of shapes {sorted(shapes)}. Give each view a size.")
    if len({tensor.dtype for tensor in tensors}) > 1:
        tensors = [_as_float(tensor) for tensor in tensors]
    return torch.stack(tensors)


def _as_float(images: Tensor) -> Tensor:
    return images / 255 if images.dtype == torch.uint8 else images
