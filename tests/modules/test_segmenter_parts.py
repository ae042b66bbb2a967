"""The parts of a segmenter, without a run: its loss, its linear part, its pieces and its remixed crops."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from dclfw.data.source import TensorSource
from dclfw.segmentation.linear import LinearPart
from dclfw.segmentation.loss import MaskLoss
from dclfw.segmentation.pieces import Geometry, ScaledPieces
from dclfw.segmentation.remixing import remixed


def test_the_loss_is_the_weighted_cross_entropy_of_the_known_classes():
    logits, labels = torch.randn(2, 3, 5, 4), torch.tensor([-1, 2, 5, 7, 9, 40])[torch.randint(6, (2, 5, 4))]
    places = torch.full_like(labels, -100)
    for place, index in enumerate((2, 5, 9)):
        places[labels == index] = place
    loss = MaskLoss([2, 5, 9], [1.0, 2.0, 0.5])
    torch.testing.assert_close(loss(logits, labels), F.cross_entropy(logits, places, torch.tensor([1, 2, 0.5])))

    missing = []
    for place in range(3):
        predicted, is_true = logits.softmax(dim=1)[:, place][places >= 0], places[places >= 0] == place
        missing.append(1 - predicted[is_true].sum() / (is_true.sum() + predicted[~is_true].sum()))
    with_iou = MaskLoss([2, 5, 9], [1.0, 2.0, 0.5], iou_weight=2)
    torch.testing.assert_close(with_iou(logits, labels), loss(logits, labels) + 2 * sum(missing) / 3)
    assert with_iou(logits, torch.full_like(labels, -1)) == 0


def test_the_linear_part_is_a_plain_mean_if_trusted_and_leaves_an_untrusted_class_alone():
    part = LinearPart(4, 3)
    part.bias.copy_(torch.tensor([0.6, 0.3, 0.1]).log())
    own, images, frozen = torch.randn(1, 3, 8, 8).softmax(dim=1), torch.rand(1, 3, 8, 8), torch.randn(1, 4, 2, 2)
    part.trust.fill_(1)
    mean = 0.6 * own + 0.4 * part.bias.exp()[:, None, None]
    torch.testing.assert_close(part.mixed_into(own, images, frozen, 0.4), mean)
    part.trust[2] = 0
    mixed = part.mixed_into(own, images, frozen, 0.4)
    torch.testing.assert_close(mixed[:, 2], own[:, 2])
    torch.testing.assert_close(mixed.sum(dim=1), torch.ones(1, 8, 8))


@pytest.mark.parametrize("size", [(48, 64), (20, 200), (131, 77), (58, 70)])
def test_pieces_cover_every_pixel_and_keep_labels_on_their_pixels(size):
    labels = torch.arange(size[0])[:, None] // 16 % 2 + 2 * (torch.arange(size[1]) // 16 % 2)
    geometry = Geometry(1, (48, 64))
    pieces = geometry.pieces(0, size)
    pieces += [piece._replace(is_mirrored=True) for piece in pieces]
    covered = torch.zeros(size)
    source = ScaledPieces(TensorSource(labels[None, None] / 3, labels[None]), geometry, pieces, [0])
    for index, piece in enumerate(pieces):
        covered[piece.rows, piece.cols] = 1
        own = source.labels(index)
        assert source.image(index).shape == (1, 48, 64)
        assert ((source.image(index)[0] * 3).round() == own)[own >= 0].float().mean() > 0.9
    assert covered.all()
    assert torch.equal(source.image(len(pieces) // 2), source.image(0).flip(-1))


@pytest.mark.parametrize(("width", "quarters"), [(8, [3, 0, 1, 2]), (16, [2, 0, 2, 0])])
def test_crops_are_turned_and_pasted_with_their_maps_as_in_the_global_batch(width, quarters):
    coarse = torch.rand(4, 3, 8, width)
    labels = coarse[:, 0].repeat_interleave(3, dim=1).repeat_interleave(3, dim=2)
    maps, mixed = remixed([coarse, labels], 3)
    assert torch.equal(mixed[:, 1::3, 1::3], maps[:, 0])
    turned = np.stack([np.rot90(own, k, (-2, -1)) for own, k in zip(coarse, quarters, strict=True)])
    assert np.array_equal(maps[::2], turned[::2])
    is_pasted = maps[1::2].numpy() == turned[::2]
    assert (is_pasted | (maps[1::2].numpy() == turned[1::2])).all()
    assert 1 / 16 <= is_pasted.mean() <= 9 / 16
    assert torch.equal(remixed([coarse[2:]], 3, first=2)[0], maps[2:])


def test_a_large_image_is_shrunk_unless_that_would_lose_a_thin_class():
    labels = (torch.arange(768) >= 384).long().repeat(576, 1)
    image = labels[None].float()
    assert Geometry.of((576, 768), [(image, labels)], 192 * 256) == (0.333333, (192, 256))
    labels[100:102, 50:300] = 2
    assert Geometry.of((576, 768), [(image, labels)], 192 * 256).scale > 0.6
