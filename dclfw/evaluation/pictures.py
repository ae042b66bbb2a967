"""Predictions beside their labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from dclfw.core.geometry import IGNORE
from dclfw.pictures.classes import LONGEST_NAME, PALETTE, add_legend, colors_of
from dclfw.pictures.pairs import displayable

_MOST_BOXES = 20
_LEAST_SCORE = 0.3


def segmentation_picture(examples: Sequence[tuple[Tensor, ...]], names: Mapping[int, str]) -> Figure:
    """A row for each image (3, H, W), its labels and its predicted classes. Ignored pixels are black."""
    figure, axes = _grid([image for image, _, _ in examples], ("image", "labels", "prediction"))
    shown = np.unique([IGNORE, *(index for _, *maps in examples for own in maps for index in own.unique().tolist())])
    shown = shown[shown != IGNORE]
    for row, (_, *maps) in zip(axes, examples, strict=False):
        for axis, classes in zip(row[1:], maps, strict=True):
            axis.imshow(colors_of(classes.numpy(), shown), interpolation="nearest")
    add_legend(figure, shown, names)
    return figure


def detection_picture(examples: Sequence[tuple[Any, ...]], names: Mapping[int, str]) -> Figure:
    """A row for each image (3, H, W), its objects and its detections, both as torchvision's dicts."""
    figure, axes = _grid([image for image, _, _ in examples], ("labels", f"detections that score above {_LEAST_SCORE}"))
    for row, (image, *sides) in zip(axes, examples, strict=True):
        for axis, side in zip(row, sides, strict=True):
            scores = side.get("scores", torch.ones(len(side["boxes"])))
            tint = np.zeros((*image.shape[1:], 4))
            for index in (scores > _LEAST_SCORE).nonzero()[:_MOST_BOXES, 0].tolist():
                (x0, y0, x1, y1), label = side["boxes"][index].tolist(), int(side["labels"][index])
                color = PALETTE[label % len(PALETTE)]
                axis.add_patch(Rectangle((x0 - 0.5, y0 - 0.5), x1 - x0, y1 - y0, fill=False, color=color))
                text = names[label][:LONGEST_NAME] + (f" {scores[index]:.2f}" if "scores" in side else "")
                frame = {"color": "black", "alpha": 0.6, "pad": 1}
                axis.text(x0, y0, text, size=7, va="top", color="white", bbox=frame, parse_math=False, clip_on=True)
                if "masks" in side:
                    tint[side["masks"][index].numpy()] = (*color, 0.45)
            axis.imshow(tint)
    return figure


def _grid(images: Sequence[Tensor], titles: Sequence[str]) -> tuple[Figure, Any]:
    """A row per image, which fills each of the row's panels."""
    figure = Figure((10, 0.8 + 7.5 / len(titles) * len(images)), layout="constrained")
    axes = figure.subplots(len(images) or 1, len(titles), squeeze=False)
    for row, image in zip(axes, images, strict=False):
        for axis in row:
            axis.imshow(displayable(image).numpy())
            axis.set_axis_off()
    for axis, title in zip(axes[0], titles, strict=True):
        axis.set_title(title)
    return figure, axes
