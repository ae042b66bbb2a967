import pytest
import torch
import torch.nn.functional as F
from torch import nn

from dclfw import UserError
from dclfw.encoders.module import as_encoder
from dclfw.features.tiles import Tiling, tiled_map
from dclfw.metrics.probe import class_counts
from dclfw.prediction import head


@pytest.mark.parametrize("grid", [(3, 5), (8, 10), (11, 8), (19, 37)])
def test_a_network_that_sees_only_its_own_patch_gives_the_whole_images_map(grid):
    encoder, image = as_encoder(nn.Conv2d(3, 5, 4, 4)).eval(), torch.rand(3, 4 * grid[0], 4 * grid[1])
    torch.testing.assert_close(tiled_map(encoder, image, Tiling(4, (8, 8))), encoder.feature_map(image[None])[0])


def test_tiles_leave_no_seam():
    """Padding changes the outermost patches of each tile, which must not show inside the image."""
    blur = nn.Sequential(nn.Conv2d(3, 1, 4, 4), nn.AvgPool2d(3, 1, 1))
    encoder, image = as_encoder(blur).eval(), torch.ones(3, 4 * 70, 4 * 90)
    whole = encoder.feature_map(image[None])[0, 0].detach()
    at_an_edge = (whole[0, 5] - whole[5, 5]).abs()
    assert (tiled_map(encoder, image, Tiling(4))[0] - whole).abs().max() < at_an_edge / 50


def test_a_map_beyond_the_limit_is_refused():
    encoder = as_encoder(nn.Conv2d(3, 256, 16, 16)).eval()
    with pytest.raises(UserError, match="smaller --scale"):
        tiled_map(encoder, torch.rand(3, 52, 52), Tiling(0.05))


def test_strips_give_the_classes_of_plain_upsampling(monkeypatch):
    monkeypatch.setattr(head, "_STRIP_VALUES", 4 * 50 * 3)
    maps, classes = [torch.randn(6, 3, 4), torch.randn(6, 7, 9)], torch.tensor([0, 2, 7, 300])
    own = head.MaskHead([Tiling(16), Tiling(8)], torch.randn(2, 4, 6), torch.randn(2, 4), classes)
    logits = [
        torch.einsum("cd,dhw->chw", *own) + bias[:, None, None]
        for *own, bias in zip(own.weights, maps, own.biases, strict=True)
    ]
    plain = classes[sum(F.interpolate(each[None], (37, 50), mode="bilinear")[0] for each in logits).argmax(dim=0)]
    assert torch.equal(own.counts(head.LabelledFeatures(maps, plain)), class_counts(plain, plain))


def test_cross_validation_never_scores_an_image_that_it_was_fitted_on():
    """Each image has features of its own, which tell its labels apart and nobody else's."""
    labels = torch.tensor([[0, 1]])
    examples = [
        head.LabelledFeatures([torch.eye(4)[own, :, None, None] * (2.0 * labels - 1)], labels) for own in range(4)
    ]
    fitted = head.fit_head(examples, [Tiling(16)])
    assert sum(fitted.counts(example)[:, 0].sum() for example in examples) == 8
    assert head.cross_validate(examples, [Tiling(16)])[:, 0].sum() == 4


@pytest.mark.parametrize(("size", "cells"), [((192, 256), [16, 8]), ((96, 128), [8, 4]), ((768, 1024), [64, 32, 16])])
def test_the_first_scale_is_the_probes(size, cells):
    assert [tiling.cell for tiling in head.tilings_for([size, size, (5000, 5000)])] == cells
