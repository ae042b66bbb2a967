"""Views that share a pass through the encoder, against a pass for each."""

import pytest
import torch

from dclfw import Encoder, Patches, View
from dclfw.encoders.encodings import Encodings


class Watching(Encoder):
    """Notes the views that it is given, and makes its outputs depend on their side map."""

    def __init__(self, name):
        super().__init__(name, stride=4)
        self.seen = []

    def forward(self, view):
        self.seen.append(view)
        encoding = super().forward(view)
        maps = tuple(level * view.map("depth")[..., :1, :1] for level in encoding.maps)
        queries = Patches(encoding.pooled[:, None], view.boxes[:, None], view.boxes[:, :1] > 0.5, view=view)
        return encoding._replace(maps=maps, queries=queries)


def view(number, size=16, **fields):
    images, original, depth = torch.rand(2, 3, size, size), torch.rand(2, 3, size, size), torch.rand(2, 1, size, size)
    return View(images, torch.rand(2, 4), original=original, number=number, maps={"depth": depth}, **fields)


@pytest.mark.parametrize(("name", "passes"), [("test_convnext", [4, 4, 2]), ("test_resnet", [2] * 5)])
def test_alike_views_share_a_pass_without_batchnorm_and_get_what_they_would_alone(name, passes):
    encoder, views = Watching(name), [view(0), view(1), view(2, 8), view(3, 8), view(4, 12)]
    encodings = Encodings(encoder, views, range(5))
    shared = [encodings[index] for index in range(5)]
    assert [len(seen.images) for seen in encoder.seen] == passes
    alone = [encoder(view) for view in views]
    for ours, expected in zip(shared, alone, strict=True):
        assert ours.view is ours.queries.view is expected.view
        torch.testing.assert_close(
            (ours.maps, ours.pooled, ours.queries[:3]), (expected.maps, expected.pooled, expected.queries[:3])
        )
    trained = [parameter for parameter in encoder.parameters() if parameter.requires_grad]
    gradients = [
        torch.autograd.grad(sum(encoding.maps[-1].square().mean() for encoding in side), trained)
        for side in (shared, alone)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_a_shared_pass_keeps_every_field():
    encoder = Watching("test_convnext")
    partners = {"is_partner": True, "own_coordinates": True}
    views = [view(number, missing=torch.rand(2, 1, 16, 16), **partners) for number in (2, 3)]
    Encodings(encoder, views, range(2))[0]
    (joint,) = encoder.seen
    assert (joint.is_partner, joint.own_coordinates, joint.is_global) == (True, True, False)
    for place, expected in enumerate(views):
        part = joint.of_images(slice(place, None, 2))
        torch.testing.assert_close((part.tensors(), part.maps), (expected.tensors(), expected.maps))


@pytest.mark.parametrize("difference", [{"is_partner": True}, {"number": 2}, {"missing": torch.zeros(2, 1, 16, 16)}])
def test_views_that_one_joint_view_cannot_stand_for_go_apart(difference):
    encoder, views = Watching("test_convnext"), [view(0), view(1)._replace(**difference)]
    Encodings(encoder, views, range(2))[1]
    assert encoder.seen[0] is views[1]
