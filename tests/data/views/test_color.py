"""Batched color augmentation against torchvision's functions, one image at a time."""

import numpy as np
import pytest
import torch
import torchvision.transforms.v2.functional as TF

import dclfw
from dclfw import Color
from dclfw.data.views import color


def one_by_one(image, draw):
    steps = [
        (draw.brightness_turn, TF.adjust_brightness, draw.brightness),
        (draw.contrast_turn, TF.adjust_contrast, draw.contrast),
        (draw.saturation_turn, TF.adjust_saturation, draw.saturation),
        (2.5, TF.adjust_hue, draw.hue),
    ]
    for _, function, amount in sorted(steps, key=lambda step: step[0]):
        image = function(image, amount)
    if draw.gray:
        image = TF.rgb_to_grayscale(image, 3)
    if draw.sigma:
        image = TF.gaussian_blur(image, [13, 13], [draw.sigma] * 2)
    return TF.solarize(image, 0.5) if draw.solarize else image


@pytest.mark.parametrize("seed", range(3))
def test_a_batch_equals_torchvision(seed):
    color, rng = Color(saturation=0.6, hue=0.5, blur=0.5, solarize=0.3), np.random.default_rng(seed)
    images, draws = torch.rand(48, 3, 16, 20), [color.draw(rng) for _ in range(48)]
    images[:, :, :2] = images[:, :1, :2]  # gray pixels have no hue
    expected = torch.stack([one_by_one(image, draw) for image, draw in zip(images, draws, strict=True)])
    torch.testing.assert_close(color.apply(images, torch.tensor(draws)), expected, atol=1e-4, rtol=0)


def test_draws_have_their_probabilities_and_every_order():
    color, rng = Color(jitter=0.8, gray=0.2, blur=0.5, solarize=0.1), np.random.default_rng(0)
    draws = [color.draw(rng) for _ in range(4000)]
    shares = np.mean([(draw.hue != 0, draw.gray, draw.sigma > 0, draw.solarize) for draw in draws], axis=0)
    np.testing.assert_allclose(shares, [0.8, 0.2, 0.5, 0.1], atol=0.025)
    assert len({tuple(np.argsort([*draw[4:7], 2.5])) for draw in draws}) == 24


@pytest.mark.parametrize("channels", [1, 5])
def test_other_channel_counts_get_brightness_and_contrast(channels):
    color = Color(jitter=1, contrast=0, saturation=0, gray=1)
    images, draw = torch.rand(1, channels, 8, 8), color.draw(np.random.default_rng(0))
    torch.testing.assert_close(color.apply(images, torch.tensor([draw])), (images * draw.brightness).clamp(0, 1))


def test_color_is_the_same_without_branches(monkeypatch):
    changes, rng = dclfw.Color(blur=0.5, solarize=0.5), np.random.default_rng(0)
    images, draws = torch.rand(16, 3, 12, 12), torch.tensor([changes.draw(rng) for _ in range(16)])
    assert changes.apply(images.to("meta"), draws.to("meta")).shape == images.shape
    whole = changes.apply(images, draws)
    monkeypatch.setattr(color, "_CACHED", 1)
    torch.testing.assert_close(changes.apply(images, draws), whole)
