"""Predictions beside their labels."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from dclfw.core.geometry import IGNORE
from dclfw.pictures.classes import LONGEST_NAME, PALETTE, add_legend, colors_of
from dclfw.pictures.pairs import displayable

_MOST_BOXES = 20
_LEAST_SCORE = 0.3
_MASK_OPACITY = 0.45
_CAPTION_FRAME = {"color": "black", "alpha": 0.6, "pad": 1}


class SegmentedImage(NamedTuple):
    """An image (3, H, W), with its true and its predicted classes."""

    image: Tensor
    labels: Tensor
    predicted: Tensor


class DetectedImage(NamedTuple):
    """An image (3, H, W), with its true and its detected objects, both as torchvision's dicts."""

    image: Tensor
    objects: dict[str, Tensor]
    detections: dict[str, Tensor]


def segmentation_picture(examples: Sequence[SegmentedImage], names: Mapping[int, str]) -> Figure:
    """Draw a row for each image, with its labels and its predicted classes. Ignored pixels are black."""
    figure, axes = _grid([example.image for example in examples], ("image", "labels", "prediction"))
    occurring: set[int] = set()
    for example in examples:
        occurring.update(example.labels.unique().tolist(), example.predicted.unique().tolist())
    shown = np.array(sorted(occurring - {IGNORE}), dtype=int)
    for (_, left, right), example in zip(axes, examples, strict=False):
        left.imshow(colors_of(example.labels.numpy(), shown), interpolation="nearest")
        right.imshow(colors_of(example.predicted.numpy(), shown), interpolation="nearest")
    add_legend(figure, shown, names)
    return figure


def detection_picture(examples: Sequence[DetectedImage], names: Mapping[int, str]) -> Figure:
    """Draw a row for each image, with its objects and its detections."""
    titles = ("labels", f"detections that score above {_LEAST_SCORE}")
    figure, axes = _grid([example.image for example in examples], titles)
    for (left, right), example in zip(axes, examples, strict=True):
        _draw_objects(left, example.objects, example.image.shape[1:], names)
        _draw_objects(right, example.detections, example.image.shape[1:], names)
    return figure


def _draw_objects(axis: Axes, objects: dict[str, Tensor], size: Sequence[int], names: Mapping[int, str]) -> None:
    """Draw the box, the caption and any mask of each object that scores high enough."""
    scores = objects.get("scores", torch.ones(len(objects["boxes"])))
    tint = np.zeros((*size, 4))
    for index in (scores > _LEAST_SCORE).nonzero()[:_MOST_BOXES, 0].tolist():
        x0, y0, x1, y1 = objects["boxes"][index].tolist()
        label = int(objects["labels"][index])
        color = PALETTE[label % len(PALETTE)]
        axis.add_patch(Rectangle((x0 - 0.5, y0 - 0.5), x1 - x0, y1 - y0, fill=False, color=color))
        caption = names[label][:LONGEST_NAME]
        if "scores" in objects:
            caption += f" {scores[index]:.2f}"
        axis.text(x0, y0, caption, size=7, va="top", color="white", bbox=_CAPTION_FRAME, parse_math=False, clip_on=True)
        if "masks" in objects:
            tint[objects["masks"][index].numpy()] = (*color, _MASK_OPACITY)
    axis.imshow(tint)


def _grid(images: Sequence[Tensor], titles: Sequence[str]) -> tuple[Figure, Any]:
    """Return a figure and its axes: a column for each title, and a row whose panels all show one image."""
    figure = Figure((10, 0.8 + 7.5 / len(titles) * len(images)), layout="constrained")
    axes = figure.subplots(max(1, len(images)), len(titles), squeeze=False)
    for row, image in zip(axes, images, strict=False):
        for axis in row:
            axis.imshow(displayable(image).numpy())
            axis.set_axis_off()
    for axis, title in zip(axes[0], titles, strict=True):
        axis.set_title(title)
    return figure, axes
