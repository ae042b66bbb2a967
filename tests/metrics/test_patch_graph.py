"""gamma_{k+1} from moments, against exact spectra."""

import math

import pytest
import torch

from dclfw import Pairs, Patches, graph
from dclfw.core import geometry
from dclfw.metrics.patch_graph import PairMoments, with_features_of
from support import grid_patches, random_pairs


def side(features):
    return Patches(features[None], torch.zeros(1, len(features), 4), torch.ones(1, len(features), dtype=torch.bool))


def moments_of(matrix, features):
    moments = PairMoments(features.shape[1])
    moments.add(Pairs(side(features), side(features), matrix))
    return moments


def random_graph(nodes, seed):
    weights = torch.rand(nodes, nodes, generator=torch.Generator().manual_seed(seed), dtype=torch.float64) ** 6
    return weights + weights.T


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", [torch.Tensor.clone, torch.Tensor.to_sparse])
def test_one_hot_features_give_the_exact_eigenvalues(seed, layout):
    matrix = random_graph(9, seed).triu()  # an asymmetric B stands for its symmetric part
    moments = moments_of(layout(matrix), torch.eye(9, dtype=torch.float64))
    exact = graph.spectrum(matrix)
    assert [moments.gamma(k, ridge=0) for k in range(1, 9)] == pytest.approx(exact[1:].tolist())
    assert math.isnan(moments.gamma(9, ridge=0))


def test_a_kronecker_graph_has_the_products_of_its_factors_eigenvalues():
    images, window = random_graph(4, 0), geometry.window((2, 3), 1).double()
    moments = moments_of(torch.kron(images, window), torch.eye(24, dtype=torch.float64))
    products = sorted((float(a * b) for a in graph.spectrum(images) for b in graph.spectrum(window)), reverse=True)
    assert [moments.gamma(k, ridge=0) for k in range(1, 24)] == pytest.approx(products[1:], abs=1e-9)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("ridge", [0, 0.03])
def test_other_features_give_lower_bounds(seed, ridge):
    matrix = random_graph(12, seed)
    features = 5 + torch.randn(12, 7, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    values, _ = moments_of(matrix, features).solve(ridge)
    assert values[0] > 0
    assert (values <= graph.spectrum(matrix)[1:8].clamp(min=0) + 1e-12).all()


@pytest.mark.parametrize("kind", ["per_image", "weighted", "shared", "sparse"])
def test_the_moments_equal_a_loop_over_the_valid_pairs(kind):
    moments = PairMoments(4)
    own, cross, total = torch.zeros(4, 4).double(), torch.zeros(4, 4).double(), 0
    for seed in range(2):
        pairs = random_pairs(seed, kind)
        moments.add(pairs)
        weights = pairs.weights(torch.float64)
        for n, i, j in weights.nonzero().tolist():
            p, q = pairs.anchor.features[n, i].detach(), pairs.target.features[n, j].detach()
            own += weights[n, i, j] * (p.outer(p) + q.outer(q)) / 2
            cross += weights[n, i, j] * (p.outer(q) + q.outer(p)) / 2
            total += weights[n, i, j]
    torch.testing.assert_close((moments.own, moments.cross, moments.weight), (own, cross, total))


def test_no_pairs_and_constant_features_have_no_gamma():
    assert math.isnan(PairMoments(3).gamma(1))
    assert math.isnan(moments_of(random_graph(5, 0), torch.full((5, 3), 0.7).double()).gamma(1))


def test_frozen_features_are_read_under_each_box():
    maps = torch.rand(1, 5, 4, 6)
    patches = grid_patches((2, 2), [(1, 0, 0.5, 1)])
    read = with_features_of(Pairs(patches, patches, torch.eye(4)), maps).anchor.features
    torch.testing.assert_close(read, geometry.box_means(maps, patches.boxes))
