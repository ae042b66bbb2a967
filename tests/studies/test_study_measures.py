"""The measures that only the studies compute."""

import itertools

import numpy as np
import pytest
import torch

from dclfw.studies.measures.confusion import confusion_beyond, harmless_share
from dclfw.studies.measures.dse import dse


@pytest.mark.parametrize("reach", [0, 1])
def test_pcr_beyond_a_reach_against_a_loop(reach):
    maps = torch.randn(3, 4, 3, 5).cumsum(dim=3)  # patches in a row are alike
    places, hits = list(itertools.product(range(3), range(3), range(5))), 0
    for image, row, col in places:
        others = [(i, r, c) for i, r, c in places if i != image or max(abs(r - row), abs(c - col)) > reach]
        cosines = [torch.cosine_similarity(maps[image, :, row, col], maps[i, :, r, c], dim=0) for i, r, c in others]
        hits += others[np.argmax(cosines)][0] == image
    assert confusion_beyond(list(maps), reach) == pytest.approx(hits / 45)


def test_the_harmless_share_is_that_of_a_loop_over_labelled_patches():
    maps, masks = torch.randn(3, 4, 3, 5).cumsum(dim=3), torch.randint(-1, 2, (3, 3, 5))
    places, alike = list(itertools.product(range(3), range(3), range(5))), []
    for place in places:
        others = [other for other in places if other != place]
        cosines = [torch.cosine_similarity(maps.movedim(1, 3)[place], maps.movedim(1, 3)[x], dim=0) for x in others]
        if (other := others[np.argmax(cosines)])[0] == place[0] and min(masks[place], masks[other]) >= 0:
            alike.append(bool(masks[place] == masks[other]))
    assert 0 < np.mean(alike) < 1
    assert harmless_share(list(maps), list(masks)) == pytest.approx(np.mean(alike))


def test_dse_equals_lightlys_where_the_clusters_are_clear(lightly):
    from lightly.loss.regularizer.dse import DSERegularizer

    centers = torch.randn(16, 3, 1, 32)
    images = (centers + 0.002 * torch.randn(16, 3, 10, 32)).flatten(1, 2)
    assert dse(list(images)) == pytest.approx(-float(DSERegularizer()(images)), abs=1e-4)
    noise = torch.randn(16, 60, 32)  # where k-means has no clear answer
    assert dse(list(noise)) == pytest.approx(-float(DSERegularizer()(noise)), abs=0.03)
