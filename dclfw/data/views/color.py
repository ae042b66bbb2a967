"""The photometric step of augmentation: drawn per image in the loader, applied per batch on the training device."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.errors import check_range
from dclfw.core.component import Component

_CACHED = 2**17  # values that a CPU works on at one time


class ColorDraw(NamedTuple):
    """One image's color changes. The defaults change nothing."""

    brightness: float = 1.0
    contrast: float = 1.0
    saturation: float = 1.0
    hue: float = 0.0
    # When each of the first three happens: turns 0 to 2 come before the hue shift, and 3 to 5 after it.
    brightness_turn: float = 0.0
    contrast_turn: float = 1.0
    saturation_turn: float = 2.0
    gray: float = 0.0
    sigma: float = 0.0
    solarize: float = 0.0


class Color(Component):
    """Color jitter in random order, then gray, blur and solarization, each with its own probability.

    Args:
        jitter: The probability of the four jitters.
        brightness: The factor is uniform within this of 1.
        contrast: Likewise.
        saturation: Likewise.
        hue: The shift is uniform within this share of the color circle.
        gray: The probability of dropping all color.
        blur: The probability of a Gaussian blur.
        sigma: The range of the blur's deviation, in pixels of the view.
        solarize: The probability of inverting values from 0.5 up.
    """

    def __init__(
        self,
        jitter: float = 0.8,
        brightness: float = 0.4,
        contrast: float = 0.4,
        saturation: float = 0.2,
        hue: float = 0.1,
        gray: float = 0.2,
        blur: float = 0.0,
        sigma: tuple[float, float] = (0.1, 2.0),
        solarize: float = 0.0,
    ) -> None:
        for name, probability in {"jitter": jitter, "gray": gray, "blur": blur, "solarize": solarize}.items():
            check_range(f"The probability of {name}", probability, 0, 1)
        for name, strength in {"brightness": brightness, "contrast": contrast, "saturation": saturation}.items():
            check_range(name, strength)
        check_range("hue", hue, 0, 0.5)
        check_range("The smallest sigma", sigma[0], 0, sigma[1], open_low=True)
        self.jitter, self.strengths, self.hue = jitter, (brightness, contrast, saturation), hue
        self.gray, self.blur, self.sigma, self.solarize = gray, blur, sigma, solarize

    def draw(self, rng: np.random.Generator) -> ColorDraw:
        draw = ColorDraw()
        if rng.random() < self.jitter:
            factors = [rng.uniform(max(0, 1 - strength), 1 + strength) for strength in self.strengths]
            *places, hue_place = rng.permutation(4).tolist()
            turns = [place if place < hue_place else place + 2 for place in places]
            draw = ColorDraw(*factors, rng.uniform(-self.hue, self.hue), *turns)  # type: ignore[call-arg]
        return draw._replace(
            gray=float(rng.random() < self.gray),
            sigma=rng.uniform(*self.sigma) * (rng.random() < self.blur),
            solarize=float(rng.random() < self.solarize),
        )

    def apply(self, images: Tensor, draws: Tensor) -> Tensor:
        """Change ``images`` (N, C, H, W) by ``draws`` (N, P).

        A GPU gives the whole batch every change, and so never waits for a branch. A CPU takes as many images as fit
        its cache, and skips the changes that none of them drew.
        """
        step = max(1, _CACHED // images[0].numel()) if images.is_cpu else len(images)
        parts = [self._apply(*part) for part in zip(images.contiguous().split(step), draws.split(step), strict=True)]
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def _apply(self, images: Tensor, draws: Tensor) -> Tensor:
        draw = dict(zip(ColorDraw._fields, draws.T[:, :, None, None, None], strict=True))
        rgb = images.shape[1] == 3
        if self.jitter:
            images = images.clamp(0, 1)  # as a jitter does: it must not matter whether a neighbor drew one
            turns = torch.arange(6, device=draws.device)[:, None, None]
            factors = torch.where(draws[:, 4:7] == turns, draws[:, :3], 1)  # (turn, image, kind of jitter)
            for turn, own in enumerate(factors):
                if turn == 3 and rgb and self.hue and _drawn(draw["hue"]):
                    images = _shift_hue(images, draw["hue"])
                if _drawn(own != 1):
                    images = _blend(images, *own.T[:, :, None, None, None])
        if self.gray and rgb and _drawn(draw["gray"]):
            images = torch.lerp(images, _luma(images), draw["gray"])
        if self.blur and _drawn(draw["sigma"]):
            images = _blur(images, draw["sigma"].flatten(), math.ceil(3 * self.sigma[1]))
        if self.solarize and _drawn(draw["solarize"]):
            images = torch.lerp(images, torch.minimum(images, 1 - images), draw["solarize"])
        return images


def _drawn(amounts: Tensor) -> bool:
    return not amounts.is_cpu or bool(amounts.any())


def _luma(images: Tensor) -> Tensor:
    if images.shape[1] != 3:
        return images.mean(dim=1, keepdim=True)
    red, green, blue = images.split(1, dim=1)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _blend(images: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor) -> Tensor:
    """Move each image from black, from its mean gray or from its own gray. At most one of its factors is not 1."""
    luma = _luma(images)
    offset = torch.addcmul((1 - contrast) * luma.mean(dim=(2, 3), keepdim=True), luma, 1 - saturation)
    return torch.addcmul(offset, images, brightness * contrast * saturation).clamp_(0, 1)


def _shift_hue(images: Tensor, shift: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    value = torch.maximum(torch.maximum(red, green), blue)
    chroma = value - torch.minimum(torch.minimum(red, green), blue)
    # Choosing by lerp, with a weight of 1 where a channel is not the largest, is several times faster than where().
    sector = torch.lerp(
        (blue - red).add_(chroma, alpha=2), (red - green).add_(chroma, alpha=4), (value - green).sign_()
    )
    sector = torch.lerp(green - blue, sector, (value - red).sign_())
    hue = sector.div_(chroma.clamp(min=1e-12)).add_(6 * shift)  # in sixths of the circle
    hue.sub_((hue / 6).floor_(), alpha=6)
    # Green and blue are full within 1 of hues 2 and 4, and lowest from a distance of 2. Red is the reverse around 3.
    channel = torch.arange(3, device=images.device)[:, None, None]
    lack = (hue - (2 * channel + 3 * (channel == 0))).abs_().sub_(1)
    lack[:, 0].neg_().add_(1)
    return torch.addcmul(value, chroma, lack.clamp_(0, 1), value=-1)


def _blur(images: Tensor, sigma: Tensor, radius: int) -> Tensor:
    radius = min(radius, images.shape[2] - 1, images.shape[3] - 1)
    if sigma.is_cpu:
        radius = min(radius, int(5.5 * float(sigma.max())))  # the taps beyond weigh less than 1e-6
    offsets = torch.arange(-radius, radius + 1, device=images.device)[:, None]
    taps = (-0.5 * (offsets / sigma.clamp(min=1e-3)) ** 2).softmax(dim=0)[..., None, None, None]
    blurred = F.pad(images, (radius,) * 4, mode="reflect")
    for dim in (2, 3):  # sums of shifted copies: on a CPU, four times as fast as a convolution with a group per image
        copies = [blurred.narrow(dim, start, images.shape[dim]) for start in range(len(taps))]
        blurred = copies[0] * taps[0]
        for copy, tap in zip(copies[1:], taps[1:], strict=True):
            blurred.addcmul_(copy, tap)
    return blurred
