import numpy as np
import pytest
import torch

from dclfw.data.synthetic import gaussian_mixture_images


def test_synthetic_colors_and_noise():
    clean, labels = gaussian_mixture_images(200, noise=0)
    noisy, same_labels = gaussian_mixture_images(200, noise=0.2)
    assert torch.equal(labels, same_labels)
    assert torch.equal((clean * 5).floor().long(), labels[:, None].expand_as(clean))
    assert (noisy - clean).std() == pytest.approx(0.2, abs=0.003)
    assert (labels == 0).float().mean() == pytest.approx(0.42, abs=0.02)


def test_a_synthetic_object_has_the_area_that_its_density_gives():
    _, labels = gaussian_mixture_images(20, size=100, objects=1, sigma=(3, 3), background=0.007)
    area = np.pi * 2 * 9 * np.log(1 / (2 * np.pi * 9 * 0.007))
    assert labels.sum(dim=(1, 2)).median() == pytest.approx(area, rel=0.05)
