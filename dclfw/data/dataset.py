"""A user's map-style Dataset as a source of images."""

import copy
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.core.geometry import IGNORE
from dclfw.core.pixel_values import filled
from dclfw.data.files import arrays, decode
from dclfw.data.source import ImageSource, Picture

_IMAGE_KEYS = ("image", "img", "pixel_values")
_MASK_KEYS = ("mask", "segmentation", "annotation", "labels", "label", "target")
_OVERSHOOT = 0.25  # what a bicubic resize can add beyond black and white


class DatasetSource(ImageSource):
    """The items of a Dataset at ``indices``. See ``DatasetData`` for what an item may be, and for the arguments."""

    def __init__(
        self, dataset: Any, indices: Sequence[int] | np.ndarray, ignore_index: int | None, channels: int | None
    ) -> None:
        self._dataset, self._indices, self._ignore_index = dataset, indices, ignore_index
        self._entropy = (0, 0)
        self._latest: tuple[int, Tensor, Any] | None = None
        _, first, mask = self._item(0)
        self.channels, self.labelled = channels or len(first), mask is not None

    def __len__(self) -> int:
        return len(self._indices)

    def at_visit(self, seed: int, visit: int) -> Self:
        source = copy.copy(self)
        source._entropy, source._latest = (seed, visit), None
        return source

    def image(self, index: int) -> Tensor:
        return filled(self.picture(index).decode(1))

    def picture(self, index: int) -> Picture:
        image = self._item(index)[1]
        if len(image) != self.channels and {len(image), self.channels} != {1, 3}:
            raise UserError(f"{self._name(index)} has {len(image)} channel(s), not {self.channels} like the others.")
        return Picture.of(decode.Reading(self.channels).fitted(image))

    def labels(self, index: int) -> Tensor:
        _, image, mask = self._item(index)
        if mask is None:
            raise UserError(f"{self._name(index)} has no mask, although the first item has one. Give all a mask.")
        if mask.shape != image.shape[1:] or (mask.is_floating_point() and bool((mask % 1 != 0).any())):
            raise UserError(
                f"{self._name(index)} has a mask of {tuple(mask.shape)} {mask.dtype} for an image of "
                f"{tuple(image.shape[1:])}. A mask must have its image's size, and a whole class index for each pixel."
            )
        mask = mask.long()
        ignored = mask < 0 if self._ignore_index is None else (mask < 0) | (mask == self._ignore_index)
        return mask.masked_fill(ignored, IGNORE)

    def _name(self, index: int) -> str:
        return f"Item {self._indices[index]} of the {type(self._dataset).__name__}"

    def _item(self, index: int) -> tuple[int, Tensor, Any]:
        """Fetch an item once for both its image and its mask, which a random transform changes together."""
        if self._latest is None or self._latest[0] != index:
            place = int(self._indices[index])
            try:
                with _seeded(*self._entropy, place):
                    image, target = _parts(self._dataset[place])
                pixels = _as_image(image, self._name(index))
                self._latest = index, pixels, _as_mask(target, pixels.shape[1:])
            except OSError as error:
                raise UnreadableImageError(f"{self._name(index)} cannot be read: {error}") from error
        return self._latest


@contextmanager
def _seeded(*entropy: int) -> Iterator[None]:
    """Make a Dataset's own random transforms follow from ``entropy``, and leave the global generators as they were."""
    seed = int(np.random.SeedSequence((*entropy, 3)).generate_state(1)[0])
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _parts(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        image, target = (next((item[key] for key in keys if key in item), None) for keys in (_IMAGE_KEYS, _MASK_KEYS))
        return item if image is None else image, target
    image, target, *_ = (*item, None, None) if isinstance(item, tuple | list) else (item, None)
    return image, target


def _as_image(image: Any, name: str) -> Tensor:
    if isinstance(image, Image.Image):
        pixels = decode.unscaled(decode.raster_of(image))
        return pixels.expand(3, -1, -1)
    if not isinstance(image, np.ndarray | Tensor) or image.ndim not in (2, 3):
        found = f"of shape {tuple(image.shape)}" if hasattr(image, "shape") else f"a {type(image).__name__}"
        raise UserError(
            f"{name} is {found}. An item must be a PIL image, an array or a tensor of (H, W), (H, W, C) or (C, H, W), "
            "alone, first in a tuple, or under 'image' in a dict."
        )
    if isinstance(image, Tensor):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    try:
        pixels = decode.unscaled(arrays.Raster(arrays.channels_first(np.array(image))))
    except ValueError as error:
        raise UnreadableImageError(f"{name} cannot be used: {error}.") from error
    if pixels.is_floating_point() and ((pixels < -_OVERSHOOT) | (pixels > 1 + _OVERSHOOT)).any():
        low, high = filled(pixels).aminmax()
        raise UserError(
            f"{name} has values from {low:.3g} to {high:.3g}, and floating-point images must be "
            "from 0 to 1. Leave out any Normalize transform: the encoder standardizes its inputs itself."
        )
    return pixels


def _as_mask(target: Any, size: Sequence[int]) -> Tensor | None:
    """Return a target as a mask if it has two dimensions or more. A class label, a caption or boxes are not used."""
    if isinstance(target, Image.Image | np.ndarray):
        values = np.array(target)
        if values.dtype.kind not in "buif":
            return None
        target = torch.from_numpy(values.astype(np.float32 if values.dtype.kind == "f" else np.int64))
    if not isinstance(target, Tensor) or target.dim() < 2 or (target.shape[1:] == (4,) and size[1] != 4):
        return None
    return target.squeeze(0).squeeze(-1) if target.dim() == 3 else target
