import math

import pytest
import torch

from dclfw.metrics.agreement import agreement


def by_loops(maps, labels):
    rows = torch.cat([features.flatten(1).T for features in maps]).double()
    rows = (rows - rows.mean(0)) / rows.std(0)
    owners = [image for image, features in enumerate(maps) for _ in range(features[0].numel())]
    flat, hits = torch.cat([own.flatten() for own in labels]), []
    for i, row in enumerate(rows):
        others = [j for j in range(len(rows)) if owners[j] != owners[i]]
        others.sort(key=lambda j: -float(torch.cosine_similarity(row, rows[j], dim=0)))
        hits += [bool(flat[j] == flat[i]) for j in others[:5]]
    return sum(hits) / len(hits)


@pytest.mark.parametrize("seed", range(3))
def test_it_equals_a_double_loop_whatever_each_channels_scale(seed):
    torch.manual_seed(seed)
    maps = [torch.randn(6, 3, width) for width in (4, 4, 2, 5)]
    labels = [torch.randint(3, features.shape[1:]) for features in maps]
    scale, shift = torch.rand(2, 6, 1, 1) * 9 + 0.1
    assert agreement([features * scale + shift for features in maps], labels) == pytest.approx(by_loops(maps, labels))


def test_grids_that_differ_are_matched_by_box():
    labels = [torch.randperm(4).view(2, 2) for _ in range(6)]
    maps = [torch.eye(4)[own].permute(2, 0, 1) for own in labels]
    finer = [own.repeat_interleave(3, 0).repeat_interleave(2, 1) for own in labels]
    for own in finer:
        own[0, 0] = 9  # a minority of its box
    assert agreement(maps, finer) == 1
    assert agreement([features.repeat_interleave(2, -1) for features in maps], labels) == 1


def test_it_is_undefined_without_other_images_or_finite_features():
    maps, labels = torch.randn(3, 4, 3, 3), torch.zeros(3, 3, 3).long()
    assert math.isnan(agreement(maps[:1], labels[:1]))
    assert math.isnan(agreement(maps * math.inf, labels))
