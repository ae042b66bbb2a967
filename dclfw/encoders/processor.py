"""The pixels that a Hugging Face model takes, found by running its own image processor."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from dclfw.base.errors import log
from dclfw.core.pixel_values import Values
from dclfw.encoders.input_note import InputNote

_COLORS = ((0, 0, 0), (255, 255, 255), (255, 0, 0))  # black and white give the scale, and red the channels' order
_SIDE = 64
_SAME = 1e-4


class Pixels(NamedTuple):
    """How RGB pixels from 0 to 1 become a model's input."""

    mean: Sequence[float] = IMAGENET_DEFAULT_MEAN
    std: Sequence[float] = IMAGENET_DEFAULT_STD
    is_bgr: bool = False
    values: Values | None = None
    """The value range of the scientific images, if the model is an export of a run on such."""


def read_pixels(transformers: Any, name: str, is_needed: bool) -> Pixels:
    """Return what the image processor of the model ``name`` does to pixels.

    Without a processor, ImageNet's mean and std are returned, with a warning if they are needed.
    """
    try:
        settings, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
    except OSError as error:
        if "JSON" in str(error):  # a damaged file, which is not a missing one
            raise
        if is_needed:
            log.warning(
                "No image processor was found for %s, so its pixels are standardized as ImageNet's. If the model has "
                "a preprocessor_config.json, put that beside its weights, or download it while online.",
                name,
            )
        return Pixels()
    if note := InputNote.read(settings.get("description")):
        return Pixels(note.mean, note.std, values=note.values)
    stated = Pixels([0.0], [1.0])
    if settings.get("do_normalize", True):
        usual = Pixels()
        stated = Pixels(settings.get("image_mean", usual.mean), settings.get("image_std", usual.std))
    if torch.tensor(stated.mean).numel() not in (1, 3):
        return stated  # colors say nothing of a model for other bands
    try:
        measured = _measured(transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False))
    except ValueError:  # the file names no processor of the library, or one that gives no plain images
        return stated
    return Pixels(_exact(measured.mean, stated.mean), _exact(measured.std, stated.std), measured.is_bgr)


def _measured(processor: Any) -> Pixels:
    """Solve for the mean and std from what a processor makes of three plain images, whichever steps it takes."""
    images = [Image.new("RGB", (_SIDE, _SIDE), color) for color in _COLORS]
    processed = processor(images=images, return_tensors="pt")["pixel_values"]
    _, _, height, width = processed.shape
    black, white, red = processed[:, :, height // 2, width // 2].double()
    is_bgr = bool((red - black).abs().argmax() == 2)
    if is_bgr:
        black, white = black.flip(0), white.flip(0)
    std = 1 / (white - black)
    return Pixels((0 - black * std).tolist(), std.tolist(), is_bgr)


def _exact(measured: Sequence[float], stated: Sequence[float] | float) -> Sequence[float]:
    """Return the stated numbers if they are the measured ones, which have rounding errors."""
    numbers = torch.tensor(stated, dtype=torch.float64).flatten()
    is_same = (numbers - torch.tensor(measured)).abs().max() < _SAME
    return numbers.tolist() if is_same else [float(f"{number:.6g}") for number in measured]
