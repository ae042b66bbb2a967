"""Strategies whose scope is the set: their B, and what losses and diagnostics make of it."""

import math

import pytest
import torch
import torch.nn.functional as F

import dclfw
from dclfw import Across, Mix, Neighborhood, PairStrategy, UserError, View
from dclfw.config.expressions import parse_call
from dclfw.core import rows
from dclfw.strategies import base, size
from dclfw.testing import check_strategy
from support import computed, grid_patches

WHOLE = (0, 0, 1, 1)


class BestElsewhere(PairStrategy):
    scope = "set"

    def matrix(self, anchor, target):
        assert anchor.valid.all()
        assert target.valid.all()
        cosines = F.normalize(anchor.features, dim=-1) @ F.normalize(target.features, dim=-1).mT
        cosines = cosines.masked_fill(anchor.images[:, :, None] == target.images[:, None, :], -2)
        return (cosines >= cosines.topk(3).values[..., -1:]) & (cosines > -2)


def batch(seed, ids=(7, 3, 9, 3), grid=(2, 3)):
    """Patches in float64 of which some are invalid. One image comes twice."""
    torch.manual_seed(seed)
    patches = grid_patches(grid, [WHOLE] * len(ids), dim=5)
    view = View(torch.rand(len(ids), 3, 8, 12), torch.tensor([WHOLE] * len(ids)).float(), ids=torch.tensor(ids))
    return patches._replace(features=patches.features.double(), valid=torch.rand(patches.valid.shape) > 0.2, view=view)


def sides(seed):
    return rows.as_row(batch(seed)), rows.as_row(batch(seed + 100))


def by_loops(anchor, pool, k):
    matrix = torch.zeros(anchor.valid.numel(), pool.valid.numel())
    for i in anchor.valid[0].nonzero()[:, 0].tolist():
        others = [j for j in range(matrix.shape[1]) if pool.valid[0, j] and pool.images[0, j] != anchor.images[0, i]]
        others.sort(key=lambda j: -float(F.cosine_similarity(anchor.features[0, i], pool.features[0, j], dim=0)))
        matrix[i, others[:k]] = 1
    return matrix


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("strategy", "k"), [(Across(1), 1), (Across(3), 3), (Across(20), 20), (BestElsewhere(), 3)])
@pytest.mark.parametrize("block", [1, 70, 2**23])
def test_b_is_the_most_alike_valid_patches_of_other_images_in_any_blocks(monkeypatch, seed, strategy, k, block):
    monkeypatch.setattr(base, "_BLOCK", block)
    pairs = strategy(*sides(seed))
    assert pairs.matrix.is_sparse
    assert not pairs.aligned
    assert torch.equal(pairs.weights()[0], by_loops(*sides(seed), k))


def test_one_image_and_no_valid_patch_give_no_pair():
    alone = rows.as_row(batch(0, ids=(4, 4)))
    assert not Across(2)(alone, alone).weights().any()
    anchor, pool = sides(0)
    assert not Across(2)(anchor, pool._replace(valid=torch.zeros_like(pool.valid))).weights().any()


def test_the_scope_implies_no_alignment_and_no_coordinates():
    assert (BestElsewhere.aligned, BestElsewhere.needs_coordinates) == (False, False)
    with pytest.raises(UserError, match="scope of Typo"):
        type("Typo", (PairStrategy,), {"scope": "batch"})


@pytest.mark.parametrize("strategy", [BestElsewhere(), Mix([Across(2), Neighborhood(3)])])
def test_check_strategy_passes(strategy):
    assert check_strategy(strategy) is None


@pytest.mark.parametrize("in_a_mix", [False, True])
def test_check_strategy_refuses_a_row_that_depends_on_other_anchors(in_a_mix):
    class AboveTheMean(PairStrategy):
        scope = "set"

        def matrix(self, anchor, target):
            products = anchor.features @ target.features.mT
            return products > products.mean(dim=1, keepdim=True)

    with pytest.raises(AssertionError, match="only on its anchor and the pool"):
        check_strategy(Mix([Across(2), AboveTheMean()]) if in_a_mix else AboveTheMean())


@pytest.mark.parametrize("within", [Neighborhood(3), dclfw.TopK(2)])
def test_a_mix_gives_each_scope_its_share_of_the_weight(within):
    anchor, pool = sides(1)
    across = by_loops(anchor, pool, 2)
    blocks = torch.block_diag(*within(anchor.by_image, pool.by_image).weights())
    mixed = Mix([Across(2), within], [3, 1])(anchor, pool).weights()[0]
    torch.testing.assert_close(mixed / mixed.sum(), 0.75 * across / across.sum() + 0.25 * blocks / blocks.sum())


def test_a_mix_within_images_keeps_that_scope():
    patches = batch(0)
    mix = Mix([dclfw.Identity(), Neighborhood(3)])
    own, window = (part(patches, patches).weights() for part in mix.strategies)
    mixed = mix(patches, patches)
    assert (mix.scope, mixed.aligned) == ("image", True)
    torch.testing.assert_close(mixed.weights() / mixed.weights().sum(), (own / own.sum() + window / window.sum()) / 2)


def test_a_mix_is_written_as_a_call():
    assert parse_call("Mix([Across(4), Identity], [0.7, 0.3])") == {
        "class_path": "Mix",
        "strategies": [{"class_path": "Across", "k": 4}, "Identity"],
        "weights": [0.7, 0.3],
    }


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Mix([]), "one strategy or more"),
        (lambda: Mix([Across()], [1, 2]), "a weight for each"),
        (lambda: Mix([Across()], [0]), "weight"),
        (lambda: dclfw.TopK(2, Across(4))(batch(0), batch(0)), "in a Mix"),
        (lambda: dclfw.Term(dclfw.VICRegLoss(), Across()), "Use SpectralLoss"),
        (lambda: dclfw.Term(dclfw.MSELoss(), Across(), pool="positives"), "cannot pair across"),
        (lambda: dclfw.SpectralContrast(strategy=Across(), memory=10**12), r"Give at most \d+"),
    ],
)
def test_refusals(make, words):
    with pytest.raises(UserError, match=words):
        make()


def test_too_many_pairs_are_refused_after_the_first_block(monkeypatch):
    monkeypatch.setattr(size, "_SURELY_FITS", 0)
    monkeypatch.setattr(size, "memory_of", lambda device: 128 * 50)
    with pytest.raises(UserError, match="holds 50"):
        Across(10)(*sides(0))


def loops_over(pairs):
    """For each valid anchor: its image's place, and its cosines, weights and same-image flags to valid targets."""
    weights = pairs.weights(torch.float64)[0]
    valid = pairs.target.valid[0]
    for i in pairs.anchor.valid[0].nonzero()[:, 0].tolist():
        cosines = F.cosine_similarity(pairs.anchor.features[0, i], pairs.target.features[0], dim=1)
        yield i // 6, cosines[valid], weights[i, valid], pairs.target.images[0, valid] == pairs.anchor.images[0, i]


def mean_by_image(values):
    images = {image for image, _ in values}
    return sum(torch.stack([v for own, v in values if own == image]).mean() for image in images) / len(images)


@pytest.fixture(params=range(2))
def pairs(request):
    return Mix([Across(3), Neighborhood(3)])(*sides(request.param))


@pytest.mark.parametrize("negatives", ["batch", "image"])
@pytest.mark.parametrize("exclude", [False, True])
def test_the_spectral_loss_equals_a_loop(pairs, negatives, exclude):
    _, *columns = zip(*loops_over(pairs), strict=True)
    cosines, weights, is_own = map(torch.cat, columns)
    is_negative = (is_own | (negatives == "batch")) & ~((weights > 0) & exclude)
    expected = 3 * cosines[is_negative].square().mean() - 2 * (weights * cosines).sum() / weights.sum()
    torch.testing.assert_close(dclfw.SpectralLoss(negatives, 3, exclude_positives=exclude)(pairs), expected)


@pytest.mark.parametrize("negatives", ["batch", "image"])
def test_infonce_equals_a_loop(pairs, negatives):
    losses = []
    for image, cosines, weights, is_own in loops_over(pairs):
        scores = (cosines / 0.3).exp()
        counted = is_own | (weights > 0) | (negatives == "batch")
        losses.append((image, -((weights / weights.max() * scores).sum() / scores[counted].sum()).log()))
    torch.testing.assert_close(dclfw.InfoNCELoss(negatives)(pairs), mean_by_image(losses))


def test_mse_counts_each_image_alike(pairs):
    sums = torch.zeros(4, 2, dtype=torch.float64)
    for image, cosines, weights, _ in loops_over(pairs):
        sums[image] += torch.stack([(weights * cosines).sum(), weights.sum()])
    torch.testing.assert_close(dclfw.MSELoss()(pairs), -2 * (sums[:, 0] / sums[:, 1]).mean())


def test_alpha_the_counts_and_mu_of_pairs_across_images(pairs):
    cells = torch.randint(-1, 3, (4, 2, 3), generator=torch.Generator().manual_seed(0))
    labels = cells.repeat_interleave(4, 1).repeat_interleave(4, 2)
    flat = cells.flatten()
    weights = pairs.weights(torch.float64)[0]
    labelled = weights * ((flat[:, None] >= 0) & (flat >= 0))
    assert computed(dclfw.Alpha(), pairs, labels) == pytest.approx(
        (labelled * (flat[:, None] != flat)).sum() / labelled.sum()
    )
    counts = computed(dclfw.PairCounts(), pairs)
    positives = sum(row.sum() ** 2 / row.square().sum() for row in weights if row.any())
    assert counts == pytest.approx({"per_patch": float(positives / pairs.anchor.valid.sum()), "empty_share": 0})
    normalized = (weights / (weights.sum(1, keepdim=True) * weights.sum(0)).sqrt()).nan_to_num()
    assert computed(dclfw.MuK1(2), pairs)["mu_k1"] == pytest.approx(float(torch.linalg.svdvals(normalized)[2]))


def test_a_wide_sparse_b_has_the_singular_values_of_the_dense_one():
    matrix = (torch.rand(40, 1500, generator=torch.Generator().manual_seed(0)) < 0.02).double()
    matrix[3] = 0
    for shape in (matrix, matrix.T):
        values = dclfw.graph.leading_spectrum(shape.to_sparse(), 9, aligned=False)
        torch.testing.assert_close(values, dclfw.graph.spectrum(shape, aligned=False)[:9])


def test_a_mixing_predictor_widens_the_pairs_within_the_anchors_image():
    pairs = Across(2)(*sides(0))
    mixing = torch.rand(4, 6, 6)
    unmixed = pairs._replace(mixing=rows.block_diagonal(mixing, 4)).unmixed()
    expected = torch.block_diag(*mixing).T.double() @ pairs.weights(torch.float64)[0]
    assert math.isclose((unmixed.matrix.to_dense() - expected).abs().max(), 0, abs_tol=1e-12)
