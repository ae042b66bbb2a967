import itertools

import pytest
import torch

from dclfw import DistillationLoss, Pairs
from loss_loops import KINDS, assert_same, built, patches_of, weight_of
from support import grid_patches, random_pairs


@pytest.mark.parametrize("kind", KINDS)
def test_distillation(kind):
    pairs = random_pairs(5, kind)
    pairs = pairs._replace(anchor=pairs.anchor._replace(progress=0.1))
    loss, center = built(DistillationLoss(0.1, 0.04, 0.07, warmup=0.3)), torch.randn(4, dtype=torch.float64)
    loss.center, sums, weights = center, [0] * 4, [0] * 4
    for (n, i, s), (m, j, t) in itertools.product(patches_of(pairs.anchor), patches_of(pairs.target)):
        if n == m:
            entropy = -(torch.softmax((t - center) / 0.05, 0) * torch.log_softmax(s / 0.1, 0)).sum()
            sums[n], weights[n] = sums[n] + weight_of(pairs, n, i, j) * entropy, weights[n] + weight_of(pairs, n, i, j)
    assert_same(
        loss(pairs), sum(total / weight for total, weight in zip(sums, weights, strict=True) if weight) / 4, pairs
    )
    loss.update([pairs.target.detach()])
    torch.testing.assert_close(loss.center, 0.9 * center + 0.1 * pairs.target.features[pairs.target.valid].mean(dim=0))


def test_ibot_agrees_with_lightly(lightly):
    side, mask = grid_patches((4, 4), [(0, 0, 1, 1)] * 3, dim=8), torch.rand(3, 16) > 0.6
    mask[0] = False
    student = torch.randn(3, 16, 8, requires_grad=True)
    ours, theirs = built(DistillationLoss(), 8).float(), lightly.loss.IBOTPatchLoss(8)
    ours.center = torch.randn(8)
    theirs.center.center.copy_(ours.center)
    value = ours(Pairs(side._replace(features=student, valid=mask), side, torch.eye(16)))
    expected = theirs(side.features[mask], student[mask], mask.view(3, 4, 4))
    torch.testing.assert_close(value, expected)
    torch.testing.assert_close(torch.autograd.grad(value, student), torch.autograd.grad(expected, student))
