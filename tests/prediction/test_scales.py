"""Images leave scale 1 only if several signs agree."""

import pytest
import torch

from dclfw.prediction.gauge import Gauge, Sighting
from dclfw.prediction.scales import Seen, decide

OWN, HALVED, ENLARGED = ([grain] * 4 for grain in (-1.0, -0.7, -2.0))
GAUGE = Gauge(torch.zeros(1), torch.zeros(1, 1), torch.tensor([[OWN, HALVED]] * 12), 0, 0.5, spread=0.4, limit=1.5)


def seen(by_size, reading, gain, grain):
    return Seen(Sighting(reading, [(0, 1), (by_size or reading, 1 / gain)], grain), by_size, by_size != 0)


@pytest.mark.parametrize(
    ("image", "octaves"),
    [
        pytest.param(seen(1, 0.1, 1, HALVED), 0, id="sharp crops"),
        pytest.param(seen(0.74, 0.36, 1.1, HALVED), 0, id="upright crops"),
        pytest.param(seen(1.7, 0.56, 1.15, HALVED), 0, id="small crops"),
        pytest.param(seen(0, -2, 2.5, OWN), 0, id="bare ground"),
        pytest.param(seen(-1, -0.1, 0.9, OWN), 0, id="mosaics"),
        pytest.param(seen(1, 0.8, 1.1, HALVED), 1, id="halved"),
        pytest.param(seen(-1, -1.1, 1.1, ENLARGED), -1, id="doubled"),
        pytest.param(seen(-1, -1.1, 1.9, OWN), -1, id="a better camera"),
        pytest.param(seen(0, -1, 10, OWN), -1, id="a closer view"),
        pytest.param(seen(-1, -1.1, 1.15, OWN), None, id="a wider view or a better camera"),
    ],
)
def test_a_folders_scale(image, octaves):
    for verdict in decide(GAUGE, [image] * 10):
        assert (verdict.octaves if verdict.is_decided else None) == octaves
