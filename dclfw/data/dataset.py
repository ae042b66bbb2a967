"""A user's map-style Dataset as a source of images."""

import copy
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.core.geometry import IGNORE
from dclfw.core.pixel_values import filled
from dclfw.data.files import pictures, reading
from dclfw.data.files.raster import Raster, channels_first
from dclfw.data.source import ImageSource, Picture

_IMAGE_KEYS = ("image", "img", "pixel_values")
_MASK_KEYS = ("mask", "segmentation", "annotation", "labels", "label", "target")
_OVERSHOOT = 0.25  # what a bicubic resize can add beyond black and white
_DATASET_STREAM = 3  # keeps a Dataset's draws apart from the loader's other draws of the same seed


@runtime_checkable
class MapStyleDataset(Protocol):
    """Items that can be counted, and fetched by their index."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


class _Item(NamedTuple):
    """One item of the Dataset, as tensors."""

    image: Tensor
    mask: Tensor | None


class DatasetSource(ImageSource):
    """The items of a Dataset at ``indices``. See ``DatasetData`` for what an item may be, and for the arguments."""

    def __init__(
        self,
        dataset: MapStyleDataset,
        indices: Sequence[int] | np.ndarray,
        ignore_index: int | None,
        channels: int | None,
    ) -> None:
        self._dataset = dataset
        self._indices = indices
        self._ignore_index = ignore_index
        self._seed_and_visit = (0, 0)
        self._latest: tuple[int, _Item] | None = None
        first = self._item(0)
        self.channels = channels or len(first.image)
        self.labelled = first.mask is not None

    def __len__(self) -> int:
        return len(self._indices)

    def at_visit(self, seed: int, visit: int) -> Self:
        source = copy.copy(self)
        source._seed_and_visit = (seed, visit)
        source._latest = None
        return source

    def image(self, index: int) -> Tensor:
        return filled(self.picture(index).decode(1))

    def picture(self, index: int) -> Picture:
        image = self._item(index).image
        if not reading.can_convert(len(image), self.channels):
            raise UserError(f"{self._name(index)} has {len(image)} channel(s), not {self.channels} like the others.")
        return Picture.of(reading.Reading(self.channels).fitted(image))

    def labels(self, index: int) -> Tensor:
        image, mask = self._item(index)
        if mask is None:
            raise UserError(f"{self._name(index)} has no mask, although the first item has one. Give all a mask.")
        has_fractions = mask.is_floating_point() and bool((mask % 1 != 0).any())
        if mask.shape != image.shape[1:] or has_fractions:
            raise UserError(
                f"{self._name(index)} has a mask of {tuple(mask.shape)} {mask.dtype} for an image of "
                f"{tuple(image.shape[1:])}. A mask must have its image's size, and a whole class index for each pixel."
            )
        mask = mask.long()
        ignored = mask < 0
        if self._ignore_index is not None:
            ignored |= mask == self._ignore_index
        return mask.masked_fill(ignored, IGNORE)

    def _name(self, index: int) -> str:
        return f"Item {self._indices[index]} of the {type(self._dataset).__name__}"

    def _item(self, index: int) -> _Item:
        """Return an item. It is fetched once for its image and its mask, which a random transform changes together."""
        if self._latest is None or self._latest[0] != index:
            self._latest = index, self._fetch(index)
        return self._latest[1]

    def _fetch(self, index: int) -> _Item:
        dataset_index = int(self._indices[index])
        try:
            with _seeded(*self._seed_and_visit, dataset_index):
                image, target = _image_and_target(self._dataset[dataset_index])
            pixels = _as_image(image, self._name(index))
            return _Item(pixels, _as_mask(target, image_width=pixels.shape[2]))
        except OSError as error:
            raise UnreadableImageError(f"{self._name(index)} cannot be read: {error}") from error


@contextmanager
def _seeded(*entropy: int) -> Iterator[None]:
    """Make a Dataset's own random transforms follow from ``entropy``, and leave the global generators as they were."""
    seed = int(np.random.SeedSequence((*entropy, _DATASET_STREAM)).generate_state(1)[0])
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _image_and_target(item: Any) -> tuple[Any, Any]:
    """Take an item apart. The target is None if the item has none."""
    if isinstance(item, Mapping):
        image = _first_of(item, _IMAGE_KEYS)
        if image is None:
            image = item  # so that the error says what the item is
        return image, _first_of(item, _MASK_KEYS)
    if isinstance(item, tuple | list):
        parts = iter(item)
        return next(parts, None), next(parts, None)
    return item, None


def _first_of(item: Mapping[str, Any], keys: Sequence[str]) -> Any:
    return next((item[key] for key in keys if key in item), None)


def _as_image(image: Any, name: str) -> Tensor:
    """Return an item's image as (C, H, W): uint8, or floating point from 0 to 1."""
    if isinstance(image, Image.Image):
        pixels = reading.unscaled(pictures.raster_of(image))
        return pixels.expand(3, -1, -1)
    if not isinstance(image, np.ndarray | Tensor):
        raise _not_an_image(f"{name} is a {type(image).__name__}.")
    if image.ndim not in (2, 3):
        raise _not_an_image(f"{name} is of shape {tuple(image.shape)}.")
    if isinstance(image, Tensor):
        if image.is_floating_point():
            image = image.float()  # NumPy has no bfloat16
        image = image.numpy(force=True)
    try:
        pixels = reading.unscaled(Raster(channels_first(np.array(image))))
    except ValueError as error:
        raise UnreadableImageError(f"{name} cannot be used: {error}.") from error
    if pixels.is_floating_point() and ((pixels < -_OVERSHOOT) | (pixels > 1 + _OVERSHOOT)).any():
        low, high = filled(pixels).aminmax()
        raise UserError(
            f"{name} has values from {low:.3g} to {high:.3g}, and floating-point images must be "
            "from 0 to 1. Leave out any Normalize transform: the encoder standardizes its inputs itself."
        )
    return pixels


def _not_an_image(cause: str) -> UserError:
    return UserError(
        f"{cause} An item must be a PIL image, an array or a tensor of (H, W), (H, W, C) or (C, H, W), "
        "alone, first in a tuple, or under 'image' in a dict."
    )


def _as_mask(target: Any, image_width: int) -> Tensor | None:
    """Return a target as a mask if it has two dimensions or more. A class label, a caption or boxes give None."""
    if isinstance(target, Image.Image | np.ndarray):
        values = np.array(target)
        if values.dtype.kind not in "buif":
            return None
        target = torch.from_numpy(values.astype(np.float32 if values.dtype.kind == "f" else np.int64))
    if not isinstance(target, Tensor) or target.dim() < 2:
        return None
    is_boxes = target.shape[1:] == (4,) and image_width != 4
    if is_boxes:
        return None
    return target.squeeze(0).squeeze(-1) if target.dim() == 3 else target
