"""A batch's views through one encoder."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from dclfw.core.types import Encoding, View
from dclfw.encoders.base import Encoder


class Encodings:
    """Encodes a view when it is first asked for, in one pass with the views like it where that changes nothing.

    Args:
        encoder: What encodes them.
        views: All of the batch's views.
        wanted: The indices of those that will be asked for.
    """

    def __init__(self, encoder: Encoder, views: Sequence[View], wanted: Collection[int] = ()) -> None:
        self.encoder, self.views = encoder, views
        self._wanted = sorted(wanted) if len(wanted) > 1 and encoder.treats_images_apart() else []
        self._done: dict[int, Encoding] = {}

    def __getitem__(self, index: int) -> Encoding:
        if index not in self._done:
            alike = [other for other in self._wanted if _form(self.views[other]) == _form(self.views[index])]
            if index in alike and len(alike) > 1:
                self._done.update(zip(alike, self._together([self.views[other] for other in alike]), strict=True))
            else:
                self._done[index] = self.encoder.encode(self.views, index)
        return self._done[index]

    def _together(self, views: Sequence[View]) -> list[Encoding]:
        # An image's views lie side by side, so that each rank has one stretch of the global batch's random draws.
        columns = dict(zip(View._fields, zip(*views, strict=True), strict=True))
        tensors = {name: column for name, column in columns.items() if all(isinstance(x, Tensor) for x in column)}
        joint = self.encoder(View(**{name: torch.stack(x, dim=1).flatten(0, 1) for name, x in tensors.items()}))  # type: ignore[arg-type]

        def parts(tensors: Sequence[Tensor]) -> list[tuple[Tensor, ...]]:
            split = [tensor.unflatten(0, (-1, len(views))).unbind(1) for tensor in tensors]
            return [tuple(pieces[place] for pieces in split) for place in range(len(views))]

        return [
            joint._replace(view=view, maps=maps, pooled=pooled, pyramid=pyramid)
            for view, maps, (pooled,), pyramid in zip(
                views, parts(joint.maps), parts([joint.pooled]), parts(joint.pyramid), strict=True
            )
        ]


def _form(view: View) -> tuple[object, ...]:
    return view.images.shape, None if view.mask is None else view.mask.shape
