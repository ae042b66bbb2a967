"""The parts that single methods bring, with geometry proven on an image of its own coordinates."""

import itertools
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import dclfw
from dclfw import BlockMask, Crop, Nearest, Neighborhood, Regions, TensorSource, TopK, UserError, View, geometry
from dclfw.data import proposals
from dclfw.data.batches import Batches, finish
from dclfw.data.order import Request
from dclfw.encoders.query_vit import sinusoids
from dclfw.samplers.regions import read_regions
from dclfw.testing import check_strategy
from support import coordinate_image, grid_patches

VIT = {"name": "vit_tiny_patch16_224", "options": {"depth": 2, "embed_dim": 16, "num_heads": 2, "img_size": 64}}
BOXES = np.array([(0.1, 0.1, 0.5, 0.6), (0.4, 0.3, 0.9, 0.8), (0.0, 0.5, 0.3, 1.0)])


def views_of(*crops, regions=None):
    batches = Batches(TensorSource(coordinate_image(400, 300)[None]), crops, 0, regions=regions and (regions, [BOXES]))
    return finish(batches[Request([0] * 24, range(24))], crops).views


@pytest.mark.parametrize(
    "strategy", [Nearest(), TopK(), TopK(2, dclfw.Distance(1.5)), TopK(99, dclfw.AllPairs(), True)]
)
def test_feature_strategies_keep_the_contract(strategy):
    check_strategy(strategy)


def test_top_k_keeps_the_most_alike_neighbors_on_the_teachers_side():
    anchor, target = grid_patches((4, 5)), grid_patches((4, 5))
    window = Neighborhood(3, circular=True)
    matrix, features = TopK(4, window)(anchor, target).matrix[0], target.features[0]
    for i, candidates in enumerate(window(anchor, target).matrix):
        others = [j for j in candidates.nonzero()[:, 0].tolist() if j != i]
        best = sorted(others, key=lambda j: -F.cosine_similarity(features[i], features[j], dim=0))[:4]
        assert matrix[i].nonzero()[:, 0].tolist() == sorted(best)


@pytest.mark.parametrize(("size", "per_patch"), [(1, 1), (3, 361 / 49), (5, 841 / 49), ("all", 49)])
def test_a_window_average_widens_the_diagnosed_b(size, per_patch):
    patches, counts = grid_patches((7, 7)), dclfw.PairCounts()
    counts.update(dclfw.Pairs(patches, patches, torch.eye(49), mixing=dclfw.WindowAverage(size)(patches)[1]))
    assert counts.compute()["per_patch"] == pytest.approx(per_patch)


def test_block_masks():
    rng = np.random.default_rng(0)
    masks = np.array([BlockMask().draw(rng, 224, 224) for _ in range(600)])
    shares = masks.mean(axis=(1, 2))
    assert (shares == 0).mean() == pytest.approx(0.5, abs=0.06)
    assert shares.max() <= 0.5
    assert shares[shares > 0].mean() == pytest.approx(0.3, abs=0.025)
    assert (masks[:, 1:] & masks[:, :-1]).sum() / masks[:, 1:].sum() > 0.7, "blocks, not scattered patches"


def test_a_masked_vit_is_timms_and_cannot_see_hidden_pixels():
    encoder, (view,) = dclfw.MaskedViT(**VIT), views_of(Crop(64, mask=BlockMask(probability=1)))
    torch.testing.assert_close(encoder(view._replace(mask=None)).maps[-1], encoder.feature_map(view.images))
    hidden = view.mask.repeat_interleave(16, 1).repeat_interleave(16, 2)[:, None]
    assert hidden.any()
    torch.testing.assert_close(encoder(view._replace(images=view.images + hidden)).maps, encoder(view).maps)
    with pytest.raises(UserError, match="Use MaskedViT"):
        dclfw.Encoder(**VIT)(view)


@pytest.mark.parametrize(
    ("kind", "queries"), [(dclfw.CropQueryViT, [Crop(16)] * 3), (dclfw.PositionQueryViT, [Crop(32)])]
)
def test_queries_see_the_image_and_do_not_change_it(kind, queries):
    encoder, views = kind(**VIT), views_of(Crop(64), Crop(64), *queries)
    first, second, plain = encoder.encode(views, 0), encoder.encode(views, 1), encoder(views[0])
    torch.testing.assert_close((first.maps, first.pooled), (plain.maps, plain.pooled), atol=1e-5, rtol=0)
    darker = encoder.encode([views[0]._replace(images=views[0].images * 0), *views[1:]], 0)
    assert not torch.allclose(darker.queries.features, first.queries.features, atol=1e-3)
    assert torch.equal(first.queries.boxes, second.queries.boxes)


def test_a_crop_query_has_its_own_pixels_and_sees_no_other_query():
    encoder, views = dclfw.CropQueryViT(**VIT), views_of(Crop(64), Crop(64), Crop(16), Crop(16))
    both, alone = encoder.encode(views, 0).queries, encoder.encode([*views[:2], views[3]], 0).queries
    torch.testing.assert_close(both.features[:, 1], alone.features[:, 0], atol=1e-5, rtol=0)
    torch.testing.assert_close(
        geometry.centers(both.boxes[:, 1]), views[3].images.mean(dim=(2, 3))[:, :2], atol=1e-3, rtol=0
    )


def test_a_positional_query_points_at_its_patchs_pixels_in_a_mirrored_view_too():
    encoder, views = dclfw.PositionQueryViT(**VIT), views_of(Crop(64, scale=(0.6, 1)), Crop(64), Crop(32, (0.05, 0.1)))
    queries = encoder.encode(views, 0).queries
    wanted = F.avg_pool2d(views[2].images, 16).flatten(2).mT[..., :2]
    half = geometry.sizes(queries.boxes) / geometry.sizes(views[0].boxes).abs()[:, None] / 2
    points = encoder.positions(queries.boxes, views[0]) / 4 + half
    found = F.grid_sample(views[0].images, 2 * points[:, None] - 1, align_corners=False)[:, :2, 0].mT
    inside = ((points > 0.02) & (points < 0.98)).all(dim=-1)
    assert inside[views[0].boxes[:, 0] > views[0].boxes[:, 2]].sum() > 8
    torch.testing.assert_close(found[inside], wanted[inside], atol=3e-3, rtol=0)

    blind = encoder.encode([*views[:2], views[2]._replace(images=views[2].images * 0)], 0).queries
    assert torch.equal(blind.features, queries.features), "a query has no pixels"
    torch.testing.assert_close(encoder.model.pos_embed[0, 1 + 2 * 4 + 3], sinusoids(torch.tensor([3.0, 2.0]), 16))
    assert sinusoids(torch.tensor([3.0, 2.0]), 8).tolist() == pytest.approx(
        [f(x * w) for x in (3, 2) for f in (np.sin, np.cos) for w in (1, 0.01)]
    )


def test_paired_regions_cover_the_same_source_area():
    crops = Crop(112, scale=None), Crop(112, (0.5, 1)), Crop(56, (0.5, 1))
    views = views_of(*crops, regions=Regions(jitter=0, cutout=0))
    for group, other in enumerate(views[1:]):
        for view in (views[0], other):
            boxes = view.regions[:, group]
            read = read_regions((view.images,), view, boxes).mean(dim=(2, 3))[:, :2].view(-1, 4, 2)
            torch.testing.assert_close(read, geometry.centers(boxes), atol=5e-3, rtol=0)
        whole, clipped = views[0].regions[:, group], other.regions[:, group]
        assert (torch.cdist(whole, torch.tensor(BOXES).float()).amin(dim=-1) < 1e-3).all()
        common, meets = geometry.intersection(whole, other.boxes[:, None])
        assert meets.all()
        torch.testing.assert_close(clipped, common)


def test_jitter_and_cutout():
    first, second = views_of(Crop(112, scale=None), Crop(112, scale=None), regions=Regions(count=1, cutout=1))
    moved = (first.regions - second.regions).abs().amax(dim=-1).flatten()
    assert 5 < (moved > 0).sum() < 19
    assert moved.max() < 0.2 * 0.5
    blanked = (second.images != second.original).any(dim=1).float().mean(dim=(1, 2))
    shares = blanked / geometry.sizes(second.regions).prod(dim=-1).flatten()
    assert 0.1 < shares.median() < shares.max() < 0.32
    assert torch.equal(first.images, first.original)


def test_a_region_goes_to_the_level_of_its_size():
    pyramid = tuple(torch.full((1, 1, 224 // stride, 224 // stride), float(stride)) for stride in (4, 8, 16, 32))
    boxes = torch.tensor([[(0, 0, side / 224, side / 224) for side in (47, 49, 95, 97, 191, 193, 224)]])
    read = read_regions(pyramid, View(None, torch.tensor([[0.0, 0, 1, 1]])), boxes)
    assert read[:, 0, 3, 3].tolist() == pytest.approx([4, 8, 8, 16, 16, 32, 32])


def test_the_pyramid_is_torchvisions():
    from torchvision.ops import FeaturePyramidNetwork

    ours, theirs = dclfw.FPN(4, levels=3), FeaturePyramidNetwork([3, 5, 6], 4, norm_layer=torch.nn.BatchNorm2d)
    ours.build((2, 3, 5, 6))
    theirs.inner_blocks.load_state_dict(ours.lateral.state_dict())
    theirs.layer_blocks.load_state_dict(ours.output.state_dict())
    maps = tuple(torch.randn(2, width, side, side) for width, side in ((2, 14), (3, 7), (5, 4), (6, 2)))
    torch.testing.assert_close(ours(maps), tuple(theirs(dict(enumerate(maps[1:]))).values()))


def test_selective_search_finds_an_object_once_and_then_reads_its_cache(tmp_path, monkeypatch):
    images = torch.full((18, 3, 100, 160), 30, dtype=torch.uint8)
    for index in range(18):
        images[index, 0, 20:70, 40 + index : 100 + index] = 220
    found = proposals.find_proposals(TensorSource(images), None, tmp_path)
    for index in (0, 17):
        assert np.abs(found[index] * (160, 100, 160, 100) - (40 + index, 20, 100 + index, 70)).max(axis=1).min() <= 3
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert np.array_equal(proposals.find_proposals(TensorSource(images), None, tmp_path)[17], found[17])
    with pytest.raises(UserError, match=r"pip install \"\.\[soco\]\""):
        proposals.find_proposals(TensorSource(images + 1), None, tmp_path)


def test_the_proposal_filter_relaxes_its_rules_in_turn():
    good, small, thin, tiny = (0, 0, 0.5, 0.5), (0, 0, 0.2, 0.2), (0, 0, 0.9, 0.1), (0, 0, 0.05, 0.05)
    boxes = [good, small, thin, tiny]
    for first, expected in zip(itertools.count(), [good, small, thin, (0, 0, 1, 1)], strict=False):
        assert proposals.keep_objects(np.array(boxes[first:]), 400, 400).tolist() == [list(expected)]


def test_prototypes_are_frozen_at_first():
    head = dclfw.Prototypes(8, [4], 4, freeze=0.1)
    head.build(4)
    for progress, moves in ((0.05, False), (0.1, True)):
        (gradient,) = torch.autograd.grad(
            head(grid_patches((2, 2))._replace(progress=progress))[0].sum(), head.directions
        )
        assert gradient.any() == moves
