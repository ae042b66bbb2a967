"""The masked and query ViTs, with geometry proven on an image of its own coordinates."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import dclfw
from dclfw import BlockMask, Crop, UserError
from dclfw.core import geometry
from dclfw.encoders.query_vit import sinusoids
from support import views_of

VIT = {"name": "vit_tiny_patch16_224", "options": {"depth": 2, "embed_dim": 16, "num_heads": 2, "img_size": 64}}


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
