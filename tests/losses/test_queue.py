import pytest
import torch
import torch.nn.functional as F

from dclfw import InfoNCELoss, Nearest, Pairs
from dclfw.losses import queue
from loss_loops import KINDS, assert_same, built, patches_of, unit, weight_of
from support import grid_patches, random_pairs


@pytest.mark.parametrize("kind", KINDS)
def test_infonce_with_a_queue(kind, monkeypatch):
    monkeypatch.setattr(queue, "_BLOCK", 4)
    pairs, loss, per_image = random_pairs(4, kind), built(InfoNCELoss("queue", 0.2, queue_size=11)), {}
    for n, i, a in patches_of(pairs.anchor):
        row = [(weight_of(pairs, n, i, j), b) for m, j, b in patches_of(pairs.target) if m == n]
        if top := max((weight for weight, _ in row), default=0):
            positive = sum(weight / top * torch.exp(unit(a) @ unit(b) / 0.2) for weight, b in row)
            negative = sum(torch.exp(unit(a) @ key / 0.2) for key in loss.queue.keys)
            per_image.setdefault(n, []).append(-torch.log(positive / (positive + negative)))
    assert_same(loss(pairs), sum(sum(rows) / len(rows) for rows in per_image.values()) / len(per_image), pairs)


def test_the_queue_takes_means_or_patches_and_drops_the_oldest():
    side = grid_patches((2, 3), [(0, 0, 1, 1)] * 2)
    means, patches = (built(InfoNCELoss("queue", queue_size=5, queue_patches=count)).float() for count in (None, 2))
    before = means.queue.keys
    for loss in (means, patches):
        loss.update([side])
    torch.testing.assert_close(
        means.state_dict()["queue.keys"], torch.cat([F.normalize(side.features.mean(1)), before[:3]])
    )
    matches = patches.queue.keys @ F.normalize(side.features.flatten(0, 1)).T > 0.9999
    assert matches.view(5, 2, 6).sum(dim=2).tolist() == [[1, 0], [1, 0], [0, 1], [0, 1], [0, 0]]


def test_densecl_agrees_with_lightly(lightly):
    anchor, target = (grid_patches((3, 3), [(0, 0, 1, 1)] * 4, dim=16) for _ in range(2))
    queries, keys = torch.randn(4, 9, 8, requires_grad=True), torch.randn(4, 9, 8)
    ours, theirs = InfoNCELoss("queue", 0.2, queue_size=64), lightly.loss.NTXentLoss(0.2, memory_bank_size=(64, 8))
    ours.build(8)
    theirs.memory_bank.bank.copy_(ours.queue.keys)
    value = ours(
        Pairs(anchor._replace(features=queries), target._replace(features=keys), Nearest()(anchor, target).matrix)
    )
    matched = lightly.models.utils.select_most_similar(anchor.features, target.features, keys)
    expected = theirs(queries.flatten(0, 1), matched.flatten(0, 1))
    torch.testing.assert_close(value, expected)
    torch.testing.assert_close(torch.autograd.grad(value, queries), torch.autograd.grad(expected, queries))
