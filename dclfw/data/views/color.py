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
_TURNS = 6  # three for the other jitters before the hue shift, and three after it
_FIRST_TURN_AFTER_HUE = 3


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
        brightness: How far the factor on the brightness may be from 1. It is uniform within that range.
        contrast: How far the factor on the contrast may be from 1.
        saturation: How far the factor on the saturation may be from 1.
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
        self.jitter = jitter
        self.strengths = (brightness, contrast, saturation)
        self.hue = hue
        self.gray = gray
        self.blur = blur
        self.sigma = sigma
        self.solarize = solarize

    def draw(self, rng: np.random.Generator) -> ColorDraw:
        """Return random changes for one image."""
        draw = self._draw_jitter(rng) if rng.random() < self.jitter else ColorDraw()
        is_gray = rng.random() < self.gray
        sigma = rng.uniform(*self.sigma)
        if rng.random() >= self.blur:
            sigma = 0.0
        is_solarized = rng.random() < self.solarize
        return draw._replace(gray=float(is_gray), sigma=sigma, solarize=float(is_solarized))

    def _draw_jitter(self, rng: np.random.Generator) -> ColorDraw:
        factors = [rng.uniform(max(0, 1 - strength), 1 + strength) for strength in self.strengths]
        *places, hue_place = rng.permutation(4).tolist()
        # Places 1 to 3 behind the hue shift become turns 3 to 5.
        turns = [place if place < hue_place else place + 2 for place in places]
        hue = rng.uniform(-self.hue, self.hue)
        return ColorDraw(*[*factors, hue, *turns])

    def apply(self, images: Tensor, draws: Tensor) -> Tensor:
        """Return ``images`` (N, C, H, W) changed by ``draws`` (N, P), each row of which is a ``ColorDraw``.

        A GPU gives the whole batch every change, and so never waits for a branch. A CPU takes as many images as fit
        its cache, and skips the changes that none of them drew.
        """
        images = images.contiguous()
        step = max(1, _CACHED // images[0].numel())
        if not images.is_cpu or len(images) <= step:
            return self._apply(images, draws)
        parts = zip(images.split(step), draws.split(step), strict=True)
        return torch.cat([self._apply(some_images, their_draws) for some_images, their_draws in parts])

    def _apply(self, images: Tensor, draws: Tensor) -> Tensor:
        draw = dict(zip(ColorDraw._fields, _per_image(draws), strict=True))
        is_rgb = images.shape[1] == 3
        if self.jitter:
            images = images.clamp(0, 1)  # as a jitter does: it must not matter whether a neighbor drew one
            for turn, factors in enumerate(_factors_by_turn(draws)):
                if turn == _FIRST_TURN_AFTER_HUE and is_rgb and self.hue and _may_change(draw["hue"]):
                    images = _shift_hue(images, draw["hue"])
                if _may_change(factors != 1):
                    images = _blend(images, *_per_image(factors))
        if self.gray and is_rgb and _may_change(draw["gray"]):
            images = torch.lerp(images, _luma(images), draw["gray"])
        if self.blur and _may_change(draw["sigma"]):
            images = _blur(images, draw["sigma"].flatten(), math.ceil(3 * self.sigma[1]))
        if self.solarize and _may_change(draw["solarize"]):
            images = torch.lerp(images, torch.minimum(images, 1 - images), draw["solarize"])
        return images


def _per_image(table: Tensor) -> Tensor:
    """Return the columns of (N, P) as (P, N, 1, 1, 1), so that each can be multiplied with images."""
    return table.T[:, :, None, None, None]


def _factors_by_turn(draws: Tensor) -> Tensor:
    """Return (turns, N, 3): the factors on brightness, contrast and saturation. Each is 1 but in its own turn."""
    first_turn_column = ColorDraw._fields.index("brightness_turn")
    factors = draws[:, :3]
    their_turns = draws[:, first_turn_column : first_turn_column + 3]
    turns = torch.arange(_TURNS, device=draws.device)[:, None, None]
    return torch.where(their_turns == turns, factors, 1)


def _may_change(amounts: Tensor) -> bool:
    """Tell whether any amount may be other than 0. Looking at a GPU's values would mean waiting for them."""
    return not amounts.is_cpu or bool(amounts.any())


def _luma(images: Tensor) -> Tensor:
    """Return the images in gray (N, 1, H, W)."""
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
    """Turn the hue of RGB images by ``shift`` (N, 1, 1, 1), in shares of the color circle."""
    red, green, blue = images.split(1, dim=1)
    value = torch.maximum(torch.maximum(red, green), blue)
    chroma = value - torch.minimum(torch.minimum(red, green), blue)
    # Choosing by lerp, with a weight of 1 where a channel is not the largest, is several times faster than where().
    if_green_is_largest = (blue - red).add_(chroma, alpha=2)
    if_blue_is_largest = (red - green).add_(chroma, alpha=4)
    sector = torch.lerp(if_green_is_largest, if_blue_is_largest, (value - green).sign_())
    sector = torch.lerp(green - blue, sector, (value - red).sign_())
    hue = sector.div_(chroma.clamp(min=1e-12)).add_(6 * shift)  # in sixths of the circle
    hue.sub_((hue / 6).floor_(), alpha=6)
    # Green and blue are full within 1 of hues 2 and 4, and lowest from a distance of 2. Red is the reverse around 3.
    channel = torch.arange(3, device=images.device)[:, None, None]
    centers = torch.where(channel == 0, 3, 2 * channel)
    lack = (hue - centers).abs_().sub_(1)
    lack[:, 0].neg_().add_(1)
    return torch.addcmul(value, chroma, lack.clamp_(0, 1), value=-1)


def _blur(images: Tensor, sigma: Tensor, radius: int) -> Tensor:
    """Blur each image by a Gaussian of its own ``sigma`` (N,), which is cut off at ``radius`` pixels."""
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
