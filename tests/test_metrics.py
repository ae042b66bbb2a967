import itertools
import math

import numpy as np
import pytest
import torch
from torchmetrics.functional.classification import multiclass_jaccard_index

from dclfw import PCR, Alpha, EffectiveRank, LinearProbe, MuK1, Neighborhood, PairCounts, Pairs, graph
from dclfw.metrics.probe import fit_linear, segmentation_scores
from support import grid_patches


def computed(metric, *args):
    metric.update(*args)
    result = metric.compute()
    return {key: float(value) for key, value in result.items()} if isinstance(result, dict) else float(result)


def pairs_with(matrix, images=1, aligned=True, dim=1):
    sides = [grid_patches((1, count), [(0, 0, 1, 1)] * images, dim) for count in matrix.shape[-2:]]
    return Pairs(*sides, matrix, aligned)


@pytest.mark.parametrize("seed", range(4))
def test_alpha_against_a_loop(seed):
    torch.manual_seed(seed)
    labels, matrix = torch.randint(-1, 3, (3, 1, 6)), torch.rand(3, 6, 6) * (torch.rand(3, 6, 6) > 0.5)
    wrong = total = 0
    for n, i, j in itertools.product(range(3), range(6), range(6)):
        if labels[n, 0, i] >= 0 and labels[n, 0, j] >= 0:
            total += matrix[n, i, j]
            wrong += matrix[n, i, j] * (labels[n, 0, i] != labels[n, 0, j])
    assert computed(Alpha(), pairs_with(matrix, 3), labels) == pytest.approx(float(wrong / total), abs=1e-6)


def test_alpha_divides_sums_and_not_batches():
    alpha = Alpha()
    alpha.update(pairs_with(torch.ones(2, 2)), torch.tensor([[[0, 1]]]))
    assert computed(alpha, pairs_with(torch.eye(2)), torch.tensor([[[0, 1]]])) == pytest.approx(2 / 6)


@pytest.mark.parametrize("labels", [None, torch.full((1, 1, 2), -1)])
def test_alpha_without_labels_is_undefined(labels):
    assert math.isnan(computed(Alpha(), pairs_with(torch.ones(2, 2)), labels))


def test_mu_averages_spectra_and_skips_images_without_pairs():
    matrices = torch.stack([torch.eye(4), torch.ones(4, 4), torch.zeros(4, 4)])
    assert computed(MuK1(1), pairs_with(matrices, 3))["mu_k1"] == pytest.approx(0.5)
    assert computed(PairCounts(), pairs_with(matrices, 3)) == pytest.approx(
        {"per_patch": 20 / 12, "empty_share": 1 / 3}
    )


def test_isolated_patches_are_dropped_before_padding():
    path = torch.tensor([[0, 1, 0], [1, 0, 0], [0, 0, 0]])
    assert graph.spectrum(path).tolist() == pytest.approx([1, -1, 0])


@pytest.mark.parametrize("seed", range(3))
def test_spectra_against_the_explicit_graphs(seed):
    def eigenvalues(adjacency):
        return np.sort(np.linalg.eigvals(adjacency / adjacency.sum(axis=1, keepdims=True)).real)[::-1]

    rng = np.random.default_rng(seed)
    square, wide = rng.random((5, 5)), rng.random((4, 6))
    np.testing.assert_allclose(graph.spectrum(torch.tensor(square)), eigenvalues(square + square.T), atol=1e-10)
    bipartite = np.block([[np.zeros((4, 4)), wide], [wide.T, np.zeros((6, 6))]])
    np.testing.assert_allclose(
        graph.spectrum(torch.tensor(wide), aligned=False), eigenvalues(bipartite)[:4], atol=1e-10
    )


def test_a_mixing_predictor_is_diagnosed_as_its_window():
    patches = grid_patches((7, 7))
    window = Neighborhood(3)(patches, patches).matrix.float()
    mixed = Pairs(patches, patches, torch.eye(49), mixing=window)
    assert computed(MuK1(6), mixed)["mu_k1"] == pytest.approx(0.644088, abs=1e-6)


@pytest.mark.parametrize(("dim", "patches", "k"), [(24, 196, 24), (256, 49, 6), (49, 49, 6), (256, 4, 1)])
def test_default_k(dim, patches, k):
    assert computed(MuK1(), pairs_with(torch.eye(patches), dim=dim)) == {"mu_k1": 1, "k": k}


def test_mu_is_undefined_without_a_k_plus_first_value():
    assert math.isnan(computed(MuK1(4), pairs_with(torch.eye(4)))["mu_k1"])


def test_bound():
    assert graph.bound(0.14, 0.59) == pytest.approx(0.68, abs=0.005)
    assert graph.bound(0.1, 1 - 1e-10) == math.inf
    assert math.isnan(graph.bound(0, 1))
    assert math.isnan(graph.bound(math.nan, 1))


@pytest.mark.parametrize("seed", range(3))
def test_pcr_against_a_loop(seed):
    torch.manual_seed(seed)
    features = torch.randn(5, 7, 4) + torch.randn(5, 1, 4)
    flat, hits = features.flatten(0, 1), 0
    for i in range(35):
        nearest = max((j for j in range(35) if j != i), key=lambda j: torch.cosine_similarity(flat[i], flat[j], dim=0))
        hits += nearest // 7 == i // 7
    assert computed(PCR(), features) == pytest.approx({"pcr": hits / 35, "pool_size": 35})


@pytest.mark.parametrize("value", [0.0, 0.3])
def test_pcr_of_constant_features_is_chance(value):
    assert computed(PCR(), torch.full((5, 7, 4), value))["pcr"] == pytest.approx(6 / 34)


def test_the_pool_ignores_repeats_and_the_order_of_arrival():
    features, ids = torch.randn(9, 4, 2, 3), torch.tensor([8, 2, 5, 0, 2, 7, 1, 3, 4, 6, 0])
    shuffled = PCR(max_patches=30)
    for part in ids.split(4):
        shuffled.update(features[part], part)
    assert {key: float(value) for key, value in shuffled.compute().items()} == computed(PCR(), features[:5])


def test_pcr_of_one_image_is_undefined():
    assert math.isnan(computed(PCR(), torch.randn(1, 7, 4))["pcr"])


def test_effective_rank():
    assert computed(EffectiveRank(), torch.eye(6).view(2, 3, 6)) == pytest.approx(6)
    assert computed(EffectiveRank(), torch.ones(2, 9, 6)) == pytest.approx(1, abs=1e-4)
    features = torch.randn(3, 10, 5)
    shares = np.linalg.svd(features.flatten(0, 1).numpy(), compute_uv=False)
    shares /= shares.sum()
    assert computed(EffectiveRank(), features) == pytest.approx(np.exp(-(shares * np.log(shares)).sum()), rel=1e-5)


def test_the_probe_is_at_the_optimum_of_its_objective():
    labels = torch.randint(-1, 3, (8, 12, 12))
    shares = torch.nn.functional.avg_pool2d((labels[:, None] == torch.arange(3)[:, None, None]).double(), 2)
    features = 5 + 3 * (torch.randn(8, 3, 6, 6) * 0.2 + shares.float())
    classifier = fit_linear(list(zip(features, labels, strict=True)))
    inputs, targets = features.double().movedim(1, -1).flatten(0, 2), shares.movedim(1, -1).flatten(0, 2)
    weight, bias = classifier.weight.clone().requires_grad_(), classifier.bias.clone().requires_grad_()
    loss = -(targets * (inputs @ weight + bias).log_softmax(dim=1)).sum() / targets.sum()
    (loss + 1e-4 * (weight * inputs.std(dim=0)[:, None]).square().sum()).backward()
    assert weight.abs().max() > 0.1
    assert max(weight.grad.abs().max(), bias.grad.abs().max()) < 1e-3


def test_the_probe_scores_held_out_images_only():
    labels = torch.randint(0, 3, (4, 5, 5))
    features, ids = torch.nn.functional.one_hot(labels).movedim(-1, 1).float(), torch.arange(4)
    for val_labels, expected in ((labels, 1), ((labels + 1) % 3, 0)):
        probe = LinearProbe()
        probe.update(features, labels, ids, fit=True)
        assert computed(probe, features, val_labels, ids, False) == {"accuracy": expected, "miou": expected}


def test_miou_equals_torchmetrics():
    predicted, labels = torch.randint(0, 4, (500,)), torch.randint(-1, 4, (500,))
    expected = multiclass_jaccard_index(predicted, labels, 4, ignore_index=-1)
    assert segmentation_scores(predicted, labels)["miou"] == pytest.approx(float(expected), abs=1e-6)
