"""Predictions beside their labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from torch import Tensor

from dclfw.geometry import IGNORE

_PALETTE = np.array([color for name in ("tab20", "tab20b", "tab20c") for color in colormaps[name](range(20))])[:, :3]
_PALETTE[:20] = np.concatenate([_PALETTE[:20:2], _PALETTE[1:20:2]])  # distinct hues first, their tints after
_MOST_NAMES = 60
_MOST_BOXES = 20
_LEAST_SCORE = 0.3
_LONGEST_NAME = 30


def segmentation_picture(examples: Sequence[tuple[Tensor, ...]], names: Mapping[int, str]) -> Figure:
    """A row for each image (3, H, W), its labels and its predicted classes. Ignored pixels are black."""
    figure, axes = _grid([image for image, _, _ in examples], ("image", "labels", "prediction"))
    shown = torch.cat([classes.flatten().long() for _, *maps in examples for classes in maps]).unique()
    shown = shown[shown != IGNORE]
    for row, (_, *maps) in zip(axes, examples, strict=True):
        for axis, classes in zip(row[1:], maps, strict=True):
            colors = _PALETTE[torch.searchsorted(shown, classes.long()).numpy() % len(_PALETTE)]
            axis.imshow(colors * (classes != IGNORE).numpy()[..., None], interpolation="nearest")
    handles = [
        Patch(color=color, label=f"{index} {names.get(index, '')[:_LONGEST_NAME]}")
        for index, color in zip(shown.tolist()[:_MOST_NAMES], _PALETTE, strict=False)
    ]
    for text in figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False).get_texts():
        text.set_parse_math(False)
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
                color = _PALETTE[label % len(_PALETTE)]
                axis.add_patch(Rectangle((x0 - 0.5, y0 - 0.5), x1 - x0, y1 - y0, fill=False, color=color))
                text = names[label][:_LONGEST_NAME] + (f" {scores[index]:.2f}" if "scores" in side else "")
                frame = {"color": "black", "alpha": 0.6, "pad": 1}
                axis.text(x0, y0, text, size=7, va="top", color="white", bbox=frame, parse_math=False, clip_on=True)
                if "masks" in side:
                    tint[side["masks"][index].numpy()] = (*color, 0.45)
            axis.imshow(tint)
    return figure


def _grid(images: Sequence[Tensor], titles: Sequence[str]) -> tuple[Figure, Any]:
    """A row per image, which fills each of the row's panels."""
    figure = Figure((10, 0.8 + 7.5 / len(titles) * len(images)), layout="constrained")
    axes = figure.subplots(len(images), len(titles), squeeze=False)
    for row, image in zip(axes, images, strict=True):
        for axis in row:
            axis.imshow(image.permute(1, 2, 0).clamp(0, 1).numpy())
            axis.set_axis_off()
    for axis, title in zip(axes[0], titles, strict=True):
        axis.set_title(title)
    return figure, axes
