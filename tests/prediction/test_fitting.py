"""A head, the labels that it is fitted on, and its scales."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from dclfw.data.loading.choosing import with_every_class
from dclfw.features.tiles import Tiling
from dclfw.metrics.scores.probe import class_counts
from dclfw.prediction import fitting, head, pixels
from dclfw.prediction.edges import along_edges
from dclfw.prediction.examples import Example, Tally
from dclfw.prediction.tilings import pieces_of, tilings_for, typical_size


def test_strips_give_the_classes_of_plain_upsampling(monkeypatch):
    monkeypatch.setattr(pixels, "_STRIP_VALUES", 4 * 50 * 3)
    maps, classes = [torch.randn(6, 3, 4), torch.randn(6, 7, 9)], torch.tensor([0, 2, 7, 300])
    own = head.MaskHead([Tiling(16), Tiling(8)], torch.randn(2, 4, 6), torch.randn(2, 4), classes)
    logits = [
        torch.einsum("cd,dhw->chw", *own) + bias[:, None, None]
        for *own, bias in zip(own.weights, maps, own.biases, strict=True)
    ]
    plain = classes[sum(F.interpolate(each[None], (37, 50), mode="bilinear")[0] for each in logits).argmax(dim=0)]
    assert torch.equal(own.classify(maps, 37, 50).labels.long(), plain)


def test_enlarging_along_edges_is_the_weighted_mean_of_a_double_loop():
    probabilities, guide = torch.rand(1, 2, 3, 4), torch.rand(1, 5, 12, 16) / 3
    colors = F.avg_pool2d(guide, 4)[0]
    found = along_edges(probabilities, guide)[0]
    for row, col in itertools.product(range(12), range(16)):
        total = weights = 0
        for down, across in itertools.product(*(range(place // 4 - 1, place // 4 + 2) for place in (row, col))):
            patch = (slice(None), min(max(down, 0), 2), min(max(across, 0), 3))
            distance = ((row + 0.5) / 4 - down - 0.5) ** 2 + ((col + 0.5) / 4 - across - 0.5) ** 2
            difference = 3 * (guide[0, :, row, col] - colors[patch]).square().mean()
            weight = torch.exp(-distance / (2 * 0.5**2) - difference / (2 * 0.1**2))
            total, weights = total + weight * probabilities[0][patch], weights + weight
        torch.testing.assert_close(found[:, row, col], total / weights)


@pytest.mark.parametrize("size", [(37, 50), (9, 11), (130, 90)])
def test_strips_along_edges_give_what_the_whole_image_does(monkeypatch, size):
    monkeypatch.setattr(pixels, "_STRIP_VALUES", 4 * 50 * 3)
    maps, guide = [torch.randn(4, 3, 4), torch.randn(4, 7, 9)], torch.rand(3, 28, 36)
    own = head.MaskHead([Tiling(16), Tiling(8)], torch.eye(4).repeat(2, 1, 1), torch.zeros(2, 4), torch.arange(4))
    logits = F.interpolate(maps[0][None], (7, 9), mode="bilinear") + maps[1]
    whole = F.interpolate(along_edges(logits.softmax(dim=1), guide[None]), size, mode="bilinear")[0].max(dim=0)
    found = own.classify(maps, *size, guide)
    assert torch.equal(found.labels.long(), whole.indices)
    assert (found.confidence - 255 * whole.values).abs().max() <= 0.501


def test_a_tally_counts_every_pixel():
    labels, predicted = torch.randint(-1, 3, (40, 56)), torch.randint(0, 5, (5, 7))
    labels[13, 17] = 9
    enlarged = predicted.repeat_interleave(8, dim=0).repeat_interleave(8, dim=1)
    assert torch.equal(Tally.of(labels, (5, 7)).counts(predicted), class_counts(enlarged, labels))


def test_a_single_click_outlasts_the_thinning_of_patches(monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_PATCHES", 16)
    classes = (torch.arange(20) >= 10).long().repeat(20, 1)
    labels = classes.repeat_interleave(16, dim=0).repeat_interleave(16, dim=1)
    classes[3, 4], labels[48:64, 64:80] = 2, -1
    labels[49, 65] = 2
    maps = [F.one_hot(classes).movedim(-1, 0).float()]
    fitted = fitting.fit_head([Example(maps, Tally.of(labels, (80, 80)))], [Tiling(16)])
    assert torch.equal(fitted.classify(maps, 20, 20).labels.long(), classes)


@pytest.mark.parametrize(("groups", "right"), [([0, 0, 5, 5], 4), ([0, 1, 0, 1], 8)])
def test_cross_validation_never_scores_a_group_that_it_was_fitted_on(groups, right):
    """Each pair of images has features of its own, which tell its labels apart and nobody else's."""
    labels = torch.tensor([[0, 1]])
    tally = Tally.of(labels, (1, 2))
    examples = [Example([torch.eye(2)[own, :, None, None] * (2.0 * labels - 1)], tally) for own in (0, 0, 1, 1)]
    assert fitting.cross_validate(examples, [Tiling(16)], groups)[..., 0].sum() == right


@pytest.mark.parametrize(("size", "cells"), [((192, 256), [16, 8]), ((96, 128), [8, 4]), ((768, 1024), [64, 32, 16])])
def test_the_first_scale_is_the_probes(size, cells):
    assert [tiling.cell for tiling in tilings_for(typical_size([size, size, (5000, 5000)]))] == cells


def test_finer_scales_follow_fine_pixels_even_with_coarse_labels():
    labels = (torch.arange(1024) >= 512).long().repeat(768, 1)
    assert tilings_for((768, 1024), [(labels[None].float(), labels)])[-1].cell == 16
    assert tilings_for((768, 1024), [(torch.rand(1, 768, 1024), labels)])[-1].cell == 8


@pytest.mark.parametrize("size", [(192, 256), (1000, 777), (40, 9001)])
def test_pieces_hold_each_pixel_once(size):
    covered = torch.zeros(size)
    for piece in pieces_of(size, 16):
        covered[piece] += 1
    assert (covered == 1).all()


def test_no_cap_drops_the_only_image_of_a_class():
    classes = [{0, 1}] * 1000
    classes[333], classes[334] = {0, 7}, {8}
    chosen = with_every_class(classes, 10)
    assert (len(chosen), {333, 334} <= set(chosen)) == (10, True)
