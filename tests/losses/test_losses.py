"""Each loss against a loop that is written from its formula."""

import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dclfw import DistillationLoss, InfoNCELoss, MSELoss, Pairs, SpectralLoss, UserError
from dclfw.losses import base
from dclfw.losses.moments import unit_moments
from loss_loops import KINDS, assert_same, infonce_loop, mse_loop, spectral_loop
from support import grid_patches, random_pairs


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("negatives", ["image", "batch"])
@pytest.mark.parametrize(
    ("mu", "normalize", "exclude", "dim"), [(1, "none", False, 3), (10, "sphere", True, 8), (4, "ball", False, 32)]
)
def test_spectral(kind, negatives, mu, normalize, exclude, dim):
    pairs = random_pairs(1, kind, dim=dim)
    loss = SpectralLoss(negatives, mu, normalize, exclude)(pairs)
    assert_same(loss, spectral_loop(pairs, negatives, mu, normalize, exclude), pairs)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("negatives", ["image", "batch"])
def test_infonce(kind, negatives):
    pairs = random_pairs(2, kind)
    assert_same(InfoNCELoss(negatives, 0.3)(pairs), infonce_loop(pairs, negatives, 0.3), pairs)


@pytest.mark.parametrize("kind", KINDS)
def test_mse(kind):
    pairs = random_pairs(3, kind)
    assert_same(MSELoss()(pairs), mse_loop(pairs), pairs)


def test_spectral_closed_forms():
    loss = SpectralLoss(mu=10, normalize="ball", exclude_positives=True)
    patches, identity = grid_patches((2, 2)), torch.eye(4)
    orthogonal, equal = (
        patches._replace(features=5 * identity[None]),
        patches._replace(features=torch.full((1, 4, 4), 5.0)),
    )
    assert loss(Pairs(orthogonal, orthogonal, identity)) == pytest.approx(-2)
    assert loss(Pairs(equal, equal, identity)) == pytest.approx(10 - 2)
    assert loss(Pairs(equal, equal, torch.ones(4, 4))) == pytest.approx(-2), "no negatives are left"


def test_no_negatives_add_nothing_even_where_counts_pass_float32():
    side = grid_patches((31, 31), [(0, 0, 1, 1)] * 23, dim=1)
    side = side._replace(features=torch.ones_like(side.features))
    assert SpectralLoss("image", exclude_positives=True)(
        Pairs(side, side, torch.ones(961, 961).bool())
    ) == pytest.approx(-2)


@pytest.mark.parametrize("negatives", ["image", "batch"])
def test_spectral_never_builds_all_patches_against_all(negatives):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    pairs = random_pairs(0, "shared", images=64, anchors=49, targets=49, dim=8)
    with Largest() as largest:
        SpectralLoss(negatives)(pairs).backward()
    assert largest.size == 64 * 49 * 8


@pytest.mark.parametrize(
    "loss", [SpectralLoss("image"), SpectralLoss(), InfoNCELoss(), InfoNCELoss("batch"), MSELoss()]
)
def test_a_batch_without_valid_patches_gives_an_attached_zero(loss):
    pairs = random_pairs(0, images=1)
    value = loss(pairs)
    value.backward()
    assert value == 0
    assert (pairs.anchor.features.grad == 0).all()


@pytest.mark.parametrize("loss", [SpectralLoss(), InfoNCELoss(), MSELoss()])
@pytest.mark.parametrize("seed", range(3))
def test_the_scale_of_b_does_not_matter(loss, seed):
    pairs = random_pairs(seed, "weighted")
    torch.testing.assert_close(loss(pairs), loss(pairs._replace(matrix=pairs.matrix * 1e-3)))


@pytest.mark.parametrize(
    "loss",
    [
        SpectralLoss(normalize="none"),
        InfoNCELoss(temperature=0.01),
        InfoNCELoss("queue", 0.01, 8),
        MSELoss(),
        DistillationLoss(),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_losses_stay_out_of_autocast(loss, dtype):
    loss.build(4)
    side = grid_patches((3, 3))
    half = side._replace(features=(side.features * 200).to(dtype))
    full = half._replace(features=half.features.float())
    with torch.autocast("cpu", dtype):
        value = loss(Pairs(half, half, torch.ones(9, 9).triu()))
    assert value.isfinite()
    assert value == loss(Pairs(full, full, torch.ones(9, 9).triu()))


def test_infonce_without_negatives_is_refused():
    pairs = Pairs(*[grid_patches((2, 2), [(0, 0, 1, 1)] * 2)] * 2, torch.ones(4, 4))
    with pytest.raises(UserError, match="negatives batch"):
        InfoNCELoss("image")(pairs)
    torch.testing.assert_close(InfoNCELoss("batch", 0.3)(pairs), infonce_loop(pairs, "batch", 0.3))


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (MSELoss(), -2),
        (SpectralLoss(mu=10), 8),
        (SpectralLoss(mu=4, normalize="ball"), 2),
        (SpectralLoss(normalize="none"), -1),
        (InfoNCELoss(), math.log(6)),
        (InfoNCELoss("queue", queue_size=9), math.log(10)),
        (DistillationLoss(), math.log(4)),
    ],
)
def test_the_loss_of_constant_features(loss, expected):
    loss.build(4)
    assert loss.collapsed(Pairs(*[grid_patches((2, 3))] * 2, torch.eye(6))) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "loss",
    [SpectralLoss(exclude_positives=True), *(InfoNCELoss(kind, queue_size=8) for kind in ("image", "batch", "queue"))],
)
def test_blocks_of_rows_give_the_dense_loss(loss, monkeypatch):
    monkeypatch.setattr(base, "_BLOCK", 48)
    pairs = random_pairs(0, "sparse")
    dense = pairs._replace(matrix=pairs.matrix.to_dense())
    loss.build(4)
    assert_same(loss(pairs), loss(dense), pairs)
    torch.testing.assert_close(loss.collapsed(pairs), loss.collapsed(dense))


@pytest.mark.parametrize("kind", ["shared", "weighted"])
def test_the_usual_spectral_loss_with_its_own_gradient_equals_the_loop(kind):
    pairs = random_pairs(0, kind, dim=7)  # more channels than an image has patches, and fewer than the batch has
    assert_same(SpectralLoss(mu=3)(pairs), spectral_loop(pairs, "batch", 3, "sphere", False), pairs)


@pytest.mark.parametrize("kind", ["shared", "weighted"])
def test_the_unit_moments_gradient_is_the_numerical_one(kind):
    pairs = random_pairs(0, kind, images=2, anchors=3, targets=4, dim=3)

    def moments(anchor, target):
        sides = pairs.anchor._replace(features=anchor), pairs.target._replace(features=target)
        return unit_moments(Pairs(*sides, pairs.matrix))

    assert torch.autograd.gradcheck(moments, (pairs.anchor.features, pairs.target.features))
