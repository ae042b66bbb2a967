"""Which proposals each pair of views shares (SoCo; Wei et al., 2021)."""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import check_range
from dclfw.core import geometry
from dclfw.core.component import Component
from dclfw.core.types import View
from dclfw.data.source import ImageSource
from dclfw.data.views.crop import Window
from dclfw.data.views.placement import Placement
from dclfw.data.views.proposals import Proposals, find_proposals

_CROP_ATTEMPTS = 5
_JITTER_PROBABILITY = 0.5
_CUTOUT_AREA = (0.1, 0.3)  # as shares of the box
_MEAN_COLOR = (0.485, 0.456, 0.406)  # what is 0 after ImageNet's standardization


class Shared(NamedTuple):
    """The regions that the first view shares with one other view, as (R, 4) in shares of the source image."""

    window: Window
    in_first: np.ndarray
    in_other: np.ndarray
    cutouts: np.ndarray
    """Squares to blank in the other view. An empty box blanks nothing."""


class Regions(Component, Placement):
    """Object proposals from selective search, paired between the first view and each of the others.

    Each view's ``regions`` is (N, views - 1, R, 4): for each view after the first, the source boxes that it shares
    with the first. ``cutouts`` is (N, R, 4).

    Args:
        count: Proposals per pair of views. If there are too few, some are repeated.
        jitter: How far half of the first view's boxes are moved and resized, as a share of their size.
        cutout: The chance that a square of a box is blanked in the other view.
        search_side: Shrink images to this longer side for the search, which is quicker and finds fewer boxes.
        cache_dir: Where proposals are kept. By default, in ``$DCLFW_CACHE`` or else ``~/.cache/dclfw``.
    """

    _proposals: Proposals

    def __init__(
        self,
        count: int = 4,
        jitter: float = 0.1,
        cutout: float = 0.5,
        search_side: int | None = None,
        cache_dir: str | None = None,
    ) -> None:
        check_range("The regions' count", count, 1)
        check_range("The regions' jitter", jitter, 0, 0.5)
        check_range("The regions' cutout", cutout, 0, 1)
        if search_side is not None:
            check_range("search_side", search_side, 32)
        self.count = count
        self.jitter = jitter
        self.cutout = cutout
        self.search_side = search_side
        self.cache_dir = cache_dir

    def for_source(self, source: ImageSource) -> Self:
        regions = copy.copy(self)
        regions._proposals = find_proposals(source, self.search_side, self.cache_dir)
        return regions

    def place(
        self, rng: np.random.Generator, index: int, first: Window, crop: Callable[[], Window], size: tuple[int, int]
    ) -> tuple[Window, Shared]:
        shared = self.draw(rng, self._proposals[index], first, crop, size)
        return shared.window, shared

    def annotate(self, views: list[View], notes: Sequence[Shared]) -> list[View]:
        if not notes:
            return views
        in_first = _as_tensor([note.in_first for note in notes])
        in_others = _as_tensor([note.in_other for note in notes])
        cutouts = _as_tensor([note.cutouts for note in notes])
        annotated = [views[0]._replace(regions=in_first)]
        for view, its_cutouts in zip(views[1:], cutouts, strict=True):
            annotated.append(view._replace(regions=in_others, cutouts=its_cutouts))
        return annotated

    def finish(self, view: View) -> View:
        if view.cutouts is None:
            return view
        return view._replace(images=cut_out(view.images, view.boxes, view.cutouts), cutouts=None)

    def draw(
        self,
        rng: np.random.Generator,
        proposals: np.ndarray,
        first: Window,
        crop: Callable[[], Window],
        size: tuple[int, int],
    ) -> Shared:
        """Draw the other view with ``crop`` until it meets some of ``proposals``. ``size`` is (width, height)."""
        first_frame = _frame(first, size)
        for attempt in range(_CROP_ATTEMPTS):
            window = crop()
            frame = _frame(window, size)
            in_both = proposals[_has_area(_clipped(_clipped(proposals, first_frame), frame))]
            enough = 2 if attempt == 0 else 1
            if len(in_both) >= enough:
                break
        if len(in_both):
            chosen = self._choose(rng, in_both)
            in_first = self._jittered(rng, _clipped(chosen, first_frame), first_frame)
            in_other = _clipped(chosen, frame)
        else:  # the whole views stand in for the regions
            in_first = np.tile(first_frame, (self.count, 1))
            in_other = np.tile(frame, (self.count, 1))
        return Shared(window, in_first, in_other, self._cutouts(rng, in_other, frame))

    def _choose(self, rng: np.random.Generator, boxes: np.ndarray) -> np.ndarray:
        """Return ``count`` of the boxes, with repeats only if there are too few."""
        distinct = rng.permutation(len(boxes))[: self.count]
        repeats = rng.choice(distinct, self.count - len(distinct))
        return boxes[np.concatenate([distinct, repeats])]

    def _jittered(self, rng: np.random.Generator, boxes: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """Return the boxes, some of them moved and resized within ``frame``."""
        amounts = rng.uniform(-self.jitter, self.jitter, boxes.shape)
        amounts[rng.random(len(boxes)) >= _JITTER_PROBABILITY] = 0
        sizes = boxes[:, 2:] - boxes[:, :2]
        corners = boxes[:, :2] + amounts[:, :2] * sizes
        return _clipped(np.concatenate([corners, corners + sizes * (1 + amounts[:, 2:])], axis=1), frame)

    def _cutouts(self, rng: np.random.Generator, boxes: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """Return a square around a random point of each box. A box without a cutout gets an empty square."""
        view_size = frame[2:] - frame[:2]  # squares are square in the view, not in the source
        areas = ((boxes[:, 2:] - boxes[:, :2]) / view_size).prod(axis=1) * rng.uniform(*_CUTOUT_AREA, len(boxes))
        areas[rng.random(len(boxes)) >= self.cutout] = 0
        halves = np.sqrt(areas)[:, None] * view_size / 2
        centers = rng.uniform(boxes[:, :2], boxes[:, 2:])
        return np.concatenate([centers - halves, centers + halves], axis=1)


def cut_out(images: Tensor, frames: Tensor, cutouts: Tensor) -> Tensor:
    """Blank the source boxes ``cutouts`` (N, R, 4) in ``images``, whose own boxes are ``frames``."""
    channels, height, width = images.shape[1:]
    in_view = geometry.ordered(geometry.relative_to(cutouts, frames[:, None]))
    x0, y0, x1, y1 = in_view[..., None, None].unbind(dim=2)
    x = (torch.arange(width, device=images.device) + 0.5) / width
    y = (torch.arange(height, device=images.device)[:, None] + 0.5) / height
    in_columns = (x > x0) & (x < x1)
    in_rows = (y > y0) & (y < y1)
    is_blank = (in_columns & in_rows).any(dim=1, keepdim=True)
    color = torch.tensor(_MEAN_COLOR, dtype=images.dtype).to(images.device, non_blocking=True)[:, None, None]
    if channels != 3:
        color = color.mean()
    return torch.where(is_blank, color, images)


def _as_tensor(boxes: Sequence[np.ndarray]) -> Tensor:
    return torch.tensor(np.stack(boxes), dtype=torch.float32)


def _frame(window: Window, size: tuple[int, int]) -> np.ndarray:
    """Return a window as an ordered box, in shares of the image."""
    return np.array(window._replace(mirrored=False).box(*size))


def _clipped(boxes: np.ndarray, frame: np.ndarray) -> np.ndarray:
    return np.clip(boxes, np.tile(frame[:2], 2), np.tile(frame[2:], 2))


def _has_area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
