"""Sparse strategy matrices, against the dense ones that they stand for."""

import math

import pytest
import torch

from dclfw import Pairs, graph
from dclfw.core import geometry, sparse
from support import grid_patches, random_pairs


def random_graph(seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.rand(120, 120, generator=generator) * (torch.rand(120, 120, generator=generator) < 0.01 * (seed + 1))


CASES = {
    "a torus, with each eigenvalue up to eight times": geometry.window((12, 12), 1, circular=True),
    "more copies of 1 than the solver has vectors": torch.block_diag(*[torch.ones(3, 3).triu()] * 60),
    "fewer patches with a pair than k": torch.block_diag(1 - torch.eye(3), torch.zeros(141, 141)),
    "a window with a hole": geometry.window((12, 12), 1) * (torch.arange(144) != 50),
    "no pair": torch.zeros(144, 144),
    **{f"random {seed}": random_graph(seed) for seed in range(3)},
}


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_leading_values_equal_the_dense_solvers(name, aligned):
    expected = graph.spectrum(CASES[name], aligned)[:20]
    for grid in (None, (12, 12)):
        found = graph.leading_spectrum(CASES[name].to_sparse(), 20, aligned, grid)
        torch.testing.assert_close(found, expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_shared_b_of_mostly_zeros_spreads_as_the_dense_product(seed, learned):
    matrix = random_graph(seed).double().requires_grad_(learned)
    pairs = random_pairs(seed, anchors=120, targets=120)._replace(matrix=matrix)
    values = pairs.target.features
    found, expected = pairs.spread(values), pairs.weights(torch.float64) @ values
    torch.testing.assert_close(found, expected)
    inputs = [values, matrix] if learned else [values]
    gradients = [torch.autograd.grad(product.square().sum(), inputs) for product in (found, expected)]
    torch.testing.assert_close(*gradients)


def test_only_a_matrix_with_few_entries_is_made_sparse():
    assert sparse.if_faster(torch.eye(49)).is_sparse
    assert not sparse.if_faster(geometry.window((7, 7), 1).float()).is_sparse


def test_degrees_in_half_precision_are_added_up_in_full():
    matrix = torch.eye(512)
    matrix[0] = 1
    side = grid_patches((1, 512))
    assert Pairs(side, side, matrix).degrees(torch.bfloat16)[0, 0] == 512


def test_a_weighted_product_is_solved_from_its_factors(monkeypatch):
    bands = [torch.rand(side, side).double() * geometry.window((1, side), 1) for side in (9, 11)]
    down, across = (band + band.T for band in bands)
    expected = graph.spectrum(torch.kron(down, across))[:9]
    monkeypatch.setattr(sparse, "_ROUNDS", 0)  # so the iterative solver would give NaN
    torch.testing.assert_close(graph.leading_spectrum(torch.kron(down, across), 9, grid=(9, 11)), expected)


def test_a_solver_that_runs_out_gives_no_number(monkeypatch):
    monkeypatch.setattr(sparse, "_ROUNDS", 1)
    assert math.isnan(graph.leading_spectrum(random_graph(2), 5)[4])
