"""From a source's images to batches of views."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.core.geometry import IGNORE
from dclfw.core.labels import resized_labels
from dclfw.core.pixel_values import filled
from dclfw.core.types import Batch, View
from dclfw.data.loading.order import BatchRequest
from dclfw.data.side.maps import SideMap, cut_map
from dclfw.data.side.partners import Partners
from dclfw.data.side.superpixels import Superpixels
from dclfw.data.source import ImageSource, Picture, as_float, check_same_shape, name_of
from dclfw.data.views.crop import Crop, Window
from dclfw.data.views.placement import Placement

_REPLACEMENTS = 100  # that are tried for one unreadable image

# An image has a random generator for each purpose, so that one purpose's draws never shift another's.
FOR_VIEWS = 1
_FOR_REPLACEMENT = 2
_FOR_PARTNER = 4

Extras = Callable[[ImageSource, int], Mapping[str, Any]]
"""Gives further values of one image, by name. A batch has the tensors stacked, or else the values in a tuple."""


class _Plan(NamedTuple):
    """All that is drawn for one view."""

    crop: Crop
    window: Window
    color: Tensor | None
    mask: Tensor | None


class _Sample(NamedTuple):
    """One image's part of a batch. Its tensors have no batch dimension yet."""

    image_id: int
    views: list[View]
    labels: Tensor | None
    extras: Mapping[str, Any]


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
        reduce: Whether a JPEG is decoded at a smaller size if every view still gets all of its pixels.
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
        self.source = source
        self.crops = crops
        self.seed = seed
        self.with_labels = with_labels and source.labelled
        self.label_size = label_size
        self.placement = placement or Placement()
        self.replace = replace
        self.reduce = reduce
        self.extras = extras
        self.maps = maps or {}
        self.partners = partners
        self.replacements = replacements or range(len(source))

    def __getitem__(self, request: BatchRequest) -> Batch:
        skipped: list[str] = []
        samples = []
        for index, visit in zip(request.indices, request.visits, strict=True):
            if self.replace:
                samples.append(self._sample_or_replacement(index, visit, skipped))
                continue
            try:
                samples.append(self._sample(index, visit))
            except UnreadableImageError as error:
                skipped.append(str(error))
        is_filler = request.filler
        if not samples:  # the other ranks still expect a batch from this one
            samples.append(self._sample_or_replacement(request.indices[0], 0, skipped))
            is_filler = True
        return _collated(samples, is_filler, skipped)

    def _sample_or_replacement(self, index: int, visit: int, skipped: list[str]) -> _Sample:
        """Load an image, or else a random other one. The reason for each failure is added to ``skipped``."""
        for attempt in range(_REPLACEMENTS):
            try:
                return self._sample(index, visit)
            except UnreadableImageError as error:
                skipped.append(str(error))
            rng = np.random.default_rng((self.seed, visit, index, _FOR_REPLACEMENT, attempt))
            index = self.replacements[int(rng.integers(len(self.replacements)))]
        raise UserError(f"{_REPLACEMENTS} images in a row cannot be read. The last: {skipped[-1]}")

    def _sample(self, index: int, visit: int) -> _Sample:
        """Load one image's views, labels and extras."""
        source = self.source.at_visit(self.seed, visit)
        views, missing = self._views(source, index, visit)
        labels = self._labels(source, index, missing) if self.with_labels else None
        extras = {} if self.extras is None else self.extras(source, index)
        return _Sample(index, views, labels, extras)

    def _views(self, source: ImageSource, index: int, visit: int) -> tuple[list[View], Tensor | None]:
        """Return one image's views, and its pixels without data (1, H, W) if it has any."""
        picture = source.picture(index)
        plans, notes = self._plans(index, visit, picture.size)
        partner_view = None
        if self.partners is not None:
            partner_view = self._partner_view(self.partners, source, index, visit, plans.pop(1), picture.size)
        maps = {name: read(source, index) for name, read in self.maps.items()}
        views, missing = self._cut(picture, plans, maps)
        if partner_view is not None:
            views.insert(1, partner_view)
        return self.placement.annotate(views, notes), missing

    def _plans(self, index: int, visit: int, size: tuple[int, int]) -> tuple[list[_Plan], list[Any]]:
        """Draw each view of an image of this (width, height). Return the plans, and the placement's notes."""
        rng = np.random.default_rng((self.seed, visit, index, FOR_VIEWS))
        first = self.crops[0].draw(rng, *size)
        plans = [_plan(rng, self.crops[0], first)]
        notes = []
        for crop in self.crops[1:]:
            window, note = self.placement.place(rng, index, first, partial(crop.draw, rng, *size, first), size)
            plans.append(_plan(rng, crop, window))
            notes.append(note)
        return plans, notes

    def _partner_view(
        self, partners: Partners, source: ImageSource, index: int, visit: int, plan: _Plan, size: tuple[int, int]
    ) -> View:
        """Cut a view from an image's partner. ``plan`` was drawn for the image itself, which has this ``size``."""
        rng = np.random.default_rng((self.seed, visit, index, _FOR_PARTNER))
        partner_source, partner_index = partners.pick(rng, source, index)
        picture = partner_source.picture(partner_index)
        if partners.registered:
            check_same_shape(picture.size, name_of(partner_source, partner_index), size, name_of(source, index))
            plan = plan._replace(window=plan.window.within(size, picture.size))
        elif picture.size != size:
            plan = plan._replace(window=plan.crop.draw(rng, *picture.size))

        maps = {}
        for name, read in self.maps.items():
            # A picture from another source has no maps of its own. And each image numbers its superpixels anew, so a
            # frame of the same place needs the first view's.
            takes_images_map = partner_source is not source or (partners.registered and isinstance(read, Superpixels))
            maps[name] = read(source, index if takes_images_map else partner_index)
        (view,), missing = self._cut(picture, [plan], maps)

        labels = None
        if self.with_labels and partner_source.labelled:
            labels = self._labels(partner_source, partner_index, missing)
        elif self.with_labels:
            labels = self._labels(source, index, None)
        return view._replace(is_partner=True, own_coordinates=not partners.registered, labels=labels)

    def _cut(
        self, picture: Picture, plans: Sequence[_Plan], maps: Mapping[str, Tensor]
    ) -> tuple[list[View], Tensor | None]:
        """Decode a picture. Return its planned views, and its pixels without data (1, H, W) if it has any."""
        shrink = 1.0
        if self.reduce:
            shrink = min(plan.crop.shrink(plan.window) for plan in plans)
        decoded = picture.decode(shrink)
        image = filled(decoded)
        missing = None
        if image is not decoded:
            missing = decoded.isnan().any(dim=0, keepdim=True)
        return [_view(plan, image, missing, picture.size, maps) for plan in plans], missing

    def _labels(self, source: ImageSource, index: int, missing: Tensor | None) -> Tensor:
        """Return a whole image's labels at ``label_size``. Its ``missing`` pixels are ignored."""
        labels = source.labels(index)
        if missing is not None:
            labels = labels.masked_fill(missing[0], IGNORE)
        if self.label_size is not None:
            labels = resized_labels(labels, self.label_size)
        return labels.int()


def finish(batch: Batch, crops: Sequence[Crop]) -> Batch:
    """Return the batch as a model takes it: pixels from 0 to 1, with their color changes applied."""
    views = []
    for view, crop in zip(batch.views, crops, strict=True):
        original = as_float(view.images)
        images = original
        if crop.color is not None and view.color is not None:
            with torch.autocast(original.device.type, enabled=False):
                images = crop.color.apply(original, view.color.to(original.dtype))
        views.append(view._replace(images=images, color=None, original=original))
    return batch._replace(views=tuple(views))


def _plan(rng: np.random.Generator, crop: Crop, window: Window) -> _Plan:
    """Draw the color changes and the mask of a view whose window is settled."""
    color = mask = None
    if crop.color is not None:
        color = torch.tensor(crop.color.draw(rng), dtype=torch.float32)
    if crop.mask is not None:
        height, width = crop.size or (window.height, window.width)
        mask = torch.from_numpy(crop.mask.draw(rng, height, width))
    return _Plan(crop, window, color, mask)


def _view(
    plan: _Plan, image: Tensor, missing: Tensor | None, full_size: tuple[int, int], maps: Mapping[str, Tensor]
) -> View:
    """Cut a planned view from an image that may have been decoded at less than its ``full_size``."""
    size = image.shape[2], image.shape[1]
    window = plan.window.within(full_size, size)
    view = View(plan.crop.cut(image, window), torch.tensor(window.box(*size)), plan.color, mask=plan.mask)
    if maps:
        view = view._replace(maps={name: cut_map(whole, view) for name, whole in maps.items()})
    if missing is not None:
        view = view._replace(missing=plan.crop.cut(missing.float(), window))
    return view


def _collated(samples: Sequence[_Sample], is_filler: bool, skipped: Sequence[str]) -> Batch:
    """Stack the samples into a batch."""
    first = samples[0]
    by_number = zip(*(sample.views for sample in samples), strict=True)
    views = tuple(stacked_views(same_views, number) for number, same_views in enumerate(by_number))
    ids = torch.tensor([-1 if is_filler else sample.image_id for sample in samples])
    labels = [sample.labels for sample in samples if sample.labels is not None]
    extras = {name: _joined([sample.extras[name] for sample in samples]) for name in first.extras}
    return Batch(views, ids, _stack(labels) if labels else None, tuple(skipped), extras or None)


def stacked_views(views: Sequence[View], number: int) -> View:
    """Stack the same view of each image. ``number`` is that view's place in the batch."""
    if any(view.missing is not None for view in views):
        views = [_with_missing(view) for view in views]
    first = views[0]
    tensors = [view.tensors() for view in views]
    fields: dict[str, Any] = {name: _stack([of_view[name] for of_view in tensors]) for name in tensors[0]}
    if first.maps:
        fields["maps"] = {name: _stack_maps(name, [view.map(name) for view in views]) for name in first.maps}
    return first._replace(**fields, number=number)


def _joined(values: list[Any]) -> Any:
    tensors = [value for value in values if isinstance(value, Tensor)]
    return _stack(tensors) if tensors else tuple(values)


def _with_missing(view: View) -> View:
    """Return one image's view with a ``missing`` field, which is all zeros if every pixel has data."""
    if view.missing is not None:
        return view
    return view._replace(missing=torch.zeros(1, *view.images.shape[1:]))


def _stack_maps(name: str, maps: Sequence[Tensor]) -> Tensor:
    if len({(pixels.dtype, pixels.shape[:-2]) for pixels in maps}) > 1:
        raise UserError(f"The files of the map '{name}' differ in their number type or channels. Save them all alike.")
    return torch.stack(list(maps))


def _stack(tensors: list[Tensor]) -> Tensor:
    """Stack tensors of one shape. Where 8-bit and floating-point images meet, all become floats."""
    shapes = {tuple(tensor.shape) for tensor in tensors}
    if len(shapes) > 1:
        raise UserError(f"One batch has images of shapes {sorted(shapes)}. Give each view a size.")
    if len({tensor.dtype for tensor in tensors}) > 1:
        tensors = [as_float(tensor) for tensor in tensors]
    return torch.stack(tensors)
