"""A batch's views through one encoder."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from dclfw.core.types import Encoding, View
from dclfw.encoders.base import Encoder


class Encodings:
    """Encodes a view when it is first asked for, in one pass with the views like it where that changes nothing.

    Args:
        encoder: The network.
        views: All of the batch's views.
        wanted: The indices of the views that will be asked for.
    """

    def __init__(self, encoder: Encoder, views: Sequence[View], wanted: Collection[int] = ()) -> None:
        self.encoder = encoder
        self.views = views
        self._may_share: list[int] = []
        if len(wanted) > 1 and encoder.treats_images_apart():
            self._may_share = sorted(wanted)
        self._done: dict[int, Encoding] = {}

    def __getitem__(self, index: int) -> Encoding:
        if index not in self._done:
            alike = [other for other in self._may_share if _form(self.views[other]) == _form(self.views[index])]
            if index in alike and len(alike) > 1:
                views = [self.views[other] for other in alike]
                encodings = _split(self.encoder(_joined(views)), views)
                self._done.update(zip(alike, encodings, strict=True))
            else:
                self._done[index] = self.encoder.encode(self.views, index)
        return self._done[index]


def _form(view: View) -> tuple[object, ...]:
    """Return what views must have in common for one joint view to hold all that they carry."""
    shapes = {name: tensor.shape for name, tensor in view.tensors().items()}
    map_shapes = {name: pixels.shape for name, pixels in (view.maps or {}).items()}
    return shapes, map_shapes, view.is_global, view.is_partner, view.own_coordinates


def _joined(views: Sequence[View]) -> View:
    """Return views of one form as one view of all their images. It has the first view's ``number``."""
    first = views[0]
    tensors = [view.tensors() for view in views]
    fields: dict[str, Any] = {name: _interleaved([of_view[name] for of_view in tensors]) for name in tensors[0]}
    if first.maps is not None:
        fields["maps"] = {name: _interleaved([view.map(name) for view in views]) for name in first.maps}
    return first._replace(**fields)


def _interleaved(tensors: Sequence[Tensor]) -> Tensor:
    # An image's views lie side by side, so that each rank has one stretch of the global batch's random draws.
    return torch.stack(list(tensors), dim=1).flatten(0, 1)


def _split(joint: Encoding, views: Sequence[View]) -> list[Encoding]:
    """Return each view's part of the encoding of ``_joined(views)``."""

    def by_view(tensor: Tensor) -> tuple[Tensor, ...]:
        return tensor.unflatten(0, (-1, len(views))).unbind(1)

    maps = [by_view(level) for level in joint.maps]
    pooled = by_view(joint.pooled)
    pyramid = [by_view(level) for level in joint.pyramid]
    encodings = []
    for place, view in enumerate(views):
        encoding = joint._replace(
            view=view,
            maps=tuple(level[place] for level in maps),
            pooled=pooled[place],
            pyramid=tuple(level[place] for level in pyramid),
        )
        if joint.queries is not None:
            queries = joint.queries.of_images(slice(place, None, len(views)))
            encoding = encoding._replace(queries=queries._replace(view=view))
        encodings.append(encoding)
    return encodings
