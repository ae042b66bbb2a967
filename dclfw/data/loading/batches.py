"""From a source's images to batches of views."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.core.geometry import IGNORE
from dclfw.core.pixel_values import filled
from dclfw.core.types import Batch, View
from dclfw.data.loading.order import BatchRequest
from dclfw.data.side.maps import SideMap, cut_map
from dclfw.data.side.partners import Partners
from dclfw.data.side.superpixels import Superpixels
from dclfw.data.source import ImageSource, Picture, as_float, check_same_shape, name_of
from dclfw.data.views.crop import Crop, Window
from dclfw.data.views.placement import Placement

_REPLACEMENTS = 100

Extras = Callable[[ImageSource, int], dict[str, Tensor]]
"""Gives further tensors of one image, by name."""


class Batches(Dataset[Batch]):
    """Loads a whole batch per request. Every draw follows from (seed, visit, index), whatever the rank or worker.

    Args:
        source: The images.
        crops: One recipe per view.
        seed: The seed of all draws.
        with_labels: Whether batches carry the source's labels, if it has any.
        label_size: The (height, width) that labels are brought to. None keeps their own.
        placement: Where the views lie, if not just where their crops fall.
        replace: Whether another image takes the place of one that cannot be read. If not, the batch is smaller.
        reduce: Whether a JPEG is decoded at a smaller size where every view of it still has all of its pixels.
        extras: What else the batches carry.
        maps: The side maps that the views carry, by name.
        partners: The images that second views are taken from, if not the first view's.
        replacements: The images that may take another's place. By default, all.
    """

    def __init__(
        self,
        source: ImageSource,
        crops: Sequence[Crop],
        seed: int,
        with_labels: bool = False,
        label_size: tuple[int, int] | None = None,
        placement: Placement | None = None,
        replace: bool = False,
        reduce: bool = False,
        extras: Extras | None = None,
        maps: Mapping[str, SideMap] | None = None,
        partners: Partners | None = None,
        replacements: Sequence[int] | None = None,
    ) -> None:
        self.replacements = replacements or range(len(source))
        self.extras, self.maps, self.partners = extras, maps or {}, partners
        self.placement, self.replace, self.reduce = placement or Placement(), replace, reduce
        self.source, self.crops, self.seed, self.label_size = source, crops, seed, label_size
        self.with_labels = with_labels and source.labelled

    def __getitem__(self, request: BatchRequest) -> Batch:
        skipped: list[str] = []
        found = [
            self._sample(*wanted, self.replace, skipped) for wanted in zip(request.indices, request.visits, strict=True)
        ]
        filler = request.filler or not any(found)
        samples = list(filter(None, found if any(found) else [self._sample(request.indices[0], 0, True, skipped)]))
        indices, own_views, labels, own_extras = zip(*samples, strict=True)
        views = tuple(_stacked(same, number) for number, same in enumerate(zip(*own_views, strict=True)))
        ids = torch.tensor([-1 if filler else index for index in indices])
        extras = {name: _stack(own[name] for own in own_extras) for name in own_extras[0]}
        return Batch(views, ids, _stack(labels) if self.with_labels else None, tuple(skipped), extras or None)

    def _sample(self, index: int, visit: int, replace: bool, skipped: list[str]) -> tuple[Any, ...] | None:
        """Return an image's index, views, labels and extras. A replacement follows from the index and the visit."""
        source = self.source.at_visit(self.seed, visit)
        for attempt in range(_REPLACEMENTS):
            try:
                views, missing = self._views(source, index, visit)
                labels = self._labels(source, index, missing) if self.with_labels else None
                return index, views, labels, self.extras(source, index) if self.extras else {}
            except UnreadableImageError as error:
                skipped.append(str(error))
            if not replace:
                return None
            rng = np.random.default_rng((self.seed, visit, index, 2, attempt))
            index = self.replacements[int(rng.integers(len(self.replacements)))]
        raise UserError(f"{_REPLACEMENTS} images in a row cannot be read. The last: {skipped[-1]}")

    def _views(self, source: ImageSource, index: int, visit: int) -> tuple[list[View], Tensor | None]:
        """Return one image's views, without the batch dimension, and where it has no data (1, H, W) if anywhere."""
        picture = source.picture(index)
        rng = np.random.default_rng((self.seed, visit, index, 1))
        first = self.crops[0].draw(rng, *picture.size)
        plans, notes = [_plan(rng, self.crops[0], first)], []
        for crop in self.crops[1:]:
            draw = partial(crop.draw, rng, *picture.size, first)
            window, note = self.placement.place(rng, index, first, draw, picture.size)
            plans.append(_plan(rng, crop, window))
            notes.append(note)
        others = [] if self.partners is None else [self._partner_view(source, index, visit, plans.pop(1), picture.size)]
        views, missing = self._cut(picture, plans, {name: read(source, index) for name, read in self.maps.items()})
        return self.placement.annotate([views[0], *others, *views[1:]], notes), missing

    def _partner_view(self, source: ImageSource, index: int, visit: int, plan: "_Plan", size: tuple[int, int]) -> View:
        """Return the view that ``plan`` has for an image of ``size``, of that image's partner."""
        assert self.partners is not None
        rng, is_registered = np.random.default_rng((self.seed, visit, index, 4)), self.partners.registered
        other, place = self.partners.pick(rng, source, index)
        picture = other.picture(place)
        if is_registered:
            check_same_shape(picture.size, name_of(other, place), size, name_of(source, index))
            plan = plan._replace(window=plan.window.within(size, picture.size))
        elif picture.size != size:
            plan = plan._replace(window=plan.crop.draw(rng, *picture.size))
        is_copy = other is not source  # another picture of the same place, to which the image's maps apply
        # Each image numbers its superpixels anew, so a frame of the same place gets those of the first view too.
        maps = {
            name: read(source, index if is_copy or (is_registered and isinstance(read, Superpixels)) else place)
            for name, read in self.maps.items()
        }
        (view,), missing = self._cut(picture, [plan], maps)
        labels = None
        if self.with_labels:
            labels = self._labels(other, place, missing) if other.labelled else self._labels(source, index, None)
        return view._replace(is_partner=True, own_coordinates=not is_registered, labels=labels)

    def _cut(
        self, picture: Picture, plans: Sequence["_Plan"], maps: Mapping[str, Tensor]
    ) -> tuple[list[View], Tensor | None]:
        image = picture.decode(min(plan.crop.shrink(plan.window) for plan in plans) if self.reduce else 1)
        whole = filled(image)
        missing = None if whole is image else image.isnan().any(dim=0, keepdim=True)
        return [_view(plan, whole, missing, picture.size, maps) for plan in plans], missing

    def _labels(self, source: ImageSource, index: int, missing: Tensor | None) -> Tensor:
        labels = source.labels(index)
        if missing is not None:
            labels = labels.masked_fill(missing[0], IGNORE)
        if self.label_size is not None:
            labels = F.interpolate(labels[None, None].float(), self.label_size, mode="nearest-exact")[0, 0]
        return labels.int()


def finish(batch: Batch, crops: Sequence[Crop]) -> Batch:
    """The batch as a model takes it: pixels from 0 to 1, with their color changes applied."""
    views = []
    for view, crop in zip(batch.views, crops, strict=True):
        images = original = as_float(view.images)
        if crop.color is not None and view.color is not None:
            with torch.autocast(images.device.type, enabled=False):
                images = crop.color.apply(images, view.color.to(images.dtype))
        views.append(view._replace(images=images, color=None, original=original))
    return batch._replace(views=tuple(views))


class _Plan(NamedTuple):
    """All that is drawn for one view."""

    crop: Crop
    window: Window
    color: Tensor | None
    mask: Tensor | None


def _plan(rng: np.random.Generator, crop: Crop, window: Window) -> _Plan:
    color = None if crop.color is None else torch.tensor(crop.color.draw(rng), dtype=torch.float32)
    size = crop.size or (window.height, window.width)
    return _Plan(crop, window, color, None if crop.mask is None else torch.from_numpy(crop.mask.draw(rng, *size)))


def _view(
    plan: _Plan, image: Tensor, missing: Tensor | None, full_size: tuple[int, int], maps: Mapping[str, Tensor]
) -> View:
    size = image.shape[2], image.shape[1]
    window = plan.window.within(full_size, size)
    view = View(plan.crop.cut(image, window), torch.tensor(window.box(*size)), plan.color, mask=plan.mask)
    view = view._replace(maps={name: cut_map(own, view) for name, own in maps.items()} or None)
    return view if missing is None else view._replace(missing=plan.crop.cut(missing.float(), window))


def _stacked(views: Sequence[View], number: int) -> View:
    if any(view.missing is not None for view in views):
        views = [
            view._replace(missing=torch.zeros(1, *view.images.shape[1:])) if view.missing is None else view
            for view in views
        ]
    columns = dict(zip(View._fields, zip(*views, strict=True), strict=True))
    tensors: dict[str, Any] = {
        name: _stack(values) for name, values in columns.items() if isinstance(values[0], Tensor)
    }
    maps = {name: _stack_maps(name, [own[name] for own in columns["maps"]]) for name in views[0].maps or ()}
    return views[0]._replace(**tensors, number=number, maps=maps or None)


def _stack_maps(name: str, maps: Sequence[Tensor]) -> Tensor:
    if len({(own.dtype, own.shape[:-2]) for own in maps}) > 1:
        raise UserError(f"The files of the map '{name}' differ in their number type or channels. Save them all alike.")
    return torch.stack(list(maps))


def _stack(tensors: Iterable[Tensor]) -> Tensor:
    tensors = list(tensors)
    if len(shapes := {tuple(tensor.shape) for tensor in tensors}) > 1:
        raise UserError(f"One batch has images of shapes {sorted(shapes)}. Give each view a size.")
    if len({tensor.dtype for tensor in tensors}) > 1:
        tensors = [as_float(tensor) for tensor in tensors]
    return torch.stack(tensors)
