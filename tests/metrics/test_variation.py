import pytest
import torch

from dclfw.metrics.variation import Variation


def test_variation_splits_the_variance():
    metric = Variation()
    metric.update(torch.cat([2 * torch.eye(3).expand(2, 3, 3), torch.eye(2)[:, None].expand(2, 3, 2)], dim=-1))
    position, image = 4 * (2 / 3) / 5, (1 / 2) / 5
    expected = {"spread": position + image, "position_share": position / (position + image)}
    expected |= {"image_share": 1 - expected["position_share"], "collapsed_pcr": 2 / 5}
    assert {key: float(value) for key, value in metric.compute().items()} == pytest.approx(expected)
