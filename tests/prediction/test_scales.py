"""Images leave scale 1 only if several signs agree."""

import pytest
import torch

from dclfw.encoders.module import as_encoder
from dclfw.prediction.gauge import Gauge, Sighting
from dclfw.prediction.scales import Seen, decide

OWN, HALVED, ENLARGED = ([grain] * 4 for grain in (-1.0, -0.7, -2.0))
GAUGE = Gauge(torch.zeros(1), torch.zeros(1, 1), torch.tensor([[OWN, HALVED]] * 12), 0, 0.5, spread=0.4, limit=1.5)


def seen(by_size, reading, gain, grain, distance=1):
    distances = [(0, gain * distance), (by_size or reading, distance)]
    return Seen(Sighting(reading, distances, grain), by_size, by_size != 0)


ORDINARY = seen(0, 0.1, 1, OWN)


@pytest.mark.parametrize(
    ("image", "octaves"),
    [
        pytest.param(seen(1, 0.1, 1, HALVED), 0, id="sharp crops"),
        pytest.param(seen(0.74, 0.36, 1.1, HALVED), 0, id="upright crops"),
        pytest.param(seen(1.7, 0.56, 1.15, HALVED), 0, id="small crops"),
        pytest.param(seen(0, -2, 2.5, OWN), 0, id="bare ground"),
        pytest.param(seen(0, -2, 7, OWN), 0, id="open water"),
        pytest.param(seen(0, 1, 20, OWN, distance=0.01), 0, id="familiar at both scales"),
        pytest.param(seen(1, 0.8, 0.9, HALVED), 1, id="halved, and no nearer when enlarged"),
        pytest.param(seen(0, -1, 0.8, ENLARGED), -1, id="a digital zoom"),
        pytest.param(seen(-1, -0.1, 0.9, OWN), 0, id="mosaics"),
        pytest.param(seen(1, 0.8, 1.1, HALVED), 1, id="halved"),
        pytest.param(seen(-1, -1.1, 1.1, ENLARGED), -1, id="doubled"),
        pytest.param(seen(-1, -1.1, 1.9, OWN), -1, id="a better camera"),
        pytest.param(seen(0, -1, 12, OWN), -1, id="a closer view"),
        pytest.param(seen(-1, -1.1, 1.15, OWN), None, id="a wider view or a better camera"),
    ],
)
def test_a_folders_scale(image, octaves):
    for verdict in decide(GAUGE, [image] * 10):
        assert (verdict.octaves if verdict.is_decided else None) == octaves


@pytest.mark.parametrize(
    ("image", "among_few", "among_many"),
    [
        pytest.param(seen(0, -1, 20, OWN), -1, 0, id="nearer"),
        pytest.param(seen(0, -1, 100, OWN), -1, -1, id="far nearer"),
        pytest.param(seen(0, -1, 4, [-1.75] * 4), -1, 0, id="blurred"),
        pytest.param(seen(-1, -1.1, 1.1, ENLARGED), -1, -1, id="the only one of its size"),
    ],
)
def test_it_takes_more_to_single_out_one_of_many_images(image, among_few, among_many):
    for count, octaves in ((1, among_few), (200, among_many)):
        assert [verdict.octaves for verdict in decide(GAUGE, [image, *[ORDINARY] * count])] == [octaves, *[0] * count]


@pytest.mark.parametrize(
    ("image", "is_contradicted"),
    [
        pytest.param(seen(0, -0.3, 1, ENLARGED), True, id="a zoom that the gauge does not read"),
        pytest.param(seen(0, 0.6, 1, HALVED), True, id="a wider view"),
        pytest.param(seen(0, 0.6, 1, OWN), False, id="smaller things"),
        pytest.param(seen(1, 0.1, 1, HALVED), False, id="sharp crops"),
    ],
)
def test_a_scale_that_is_suspected_but_not_taken_ends_the_estimate(image, is_contradicted):
    assert set(decide(GAUGE, [image] * 10)) == {(0, True, is_contradicted)}


def test_a_rare_kind_of_labelled_scene_is_familiar():
    torch.manual_seed(0)
    encoder = as_encoder(torch.nn.Conv2d(3, 8, 16, 16))
    texture = 0.2 * torch.rand(3, 48, 48)

    def scene(color):
        return (torch.tensor(color) + 0.02 * torch.rand(3))[:, None, None] + texture

    land, water, forest = (0.7, 0.5, 0.1), (0.0, 0.2, 0.7), (0.1, 0.8, 0.1)
    gauge = Gauge.fit(encoder, (scene(water if place == 1 else land) for place in range(32)), 32, cell=4)
    distances = [gauge.sight(encoder, scene(color), [0], searches=False).distance_at(0) for color in (water, forest)]
    assert distances[0] < gauge.limit < distances[1]
