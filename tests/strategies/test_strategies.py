import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import dclfw
from dclfw import (
    AllPairs,
    Circulant,
    Distance,
    Identity,
    MuK1,
    Nearest,
    Neighborhood,
    PairStrategy,
    TopK,
    UserError,
    graph,
)
from dclfw.core import geometry
from dclfw.testing import check_strategy
from support import grid_patches, matrix_of


class Returns(PairStrategy):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def matrix(self, anchor, target):
        return self.function(anchor)


@pytest.mark.parametrize(
    "strategy", [Identity(), AllPairs(), Neighborhood(3), Neighborhood(5, circular=True), Circulant(2), Distance()]
)
def test_built_ins_keep_the_contract(strategy):
    check_strategy(strategy)


@pytest.mark.parametrize(("size", "circular"), list(itertools.product([1, 3, 5, 9], [False, True])))
def test_neighborhood_against_a_loop(size, circular):
    rows, cols = 4, 6
    expected = torch.zeros(24, 24, dtype=torch.bool)
    offsets = range(-(size // 2), size // 2 + 1)
    for row, col, down, right in itertools.product(range(rows), range(cols), offsets, offsets):
        if circular or (0 <= row + down < rows and 0 <= col + right < cols):
            expected[row * cols + col, (row + down) % rows * cols + (col + right) % cols] = True
    assert torch.equal(matrix_of(Neighborhood(size, circular), (rows, cols)), expected)


@pytest.mark.parametrize(
    ("strategy", "side", "k", "expected"),
    [
        (Neighborhood(1), 14, 24, 1),
        (Neighborhood(3), 14, 24, 0.590541),
        (Neighborhood(5), 14, 24, 0.176011),
        (Neighborhood(27), 14, 24, 0),
        (Neighborhood(3, circular=True), 14, 24, 0.560991),
        (Neighborhood(5, circular=True), 14, 24, 0.161957),
        (Neighborhood(3), 7, 6, 0.644088),
        (Neighborhood(5), 7, 6, 0.205172),
    ],
)
def test_known_eigenvalues(strategy, side, k, expected):
    assert graph.spectrum(matrix_of(strategy, (side, side)))[k] == pytest.approx(expected, abs=1e-6)


def test_circulant_spectrum_is_signed():
    expected = [1, 0.8047, 0.8047, 0.3333, 0.3333, -0.1381, -0.1381, -0.3333]
    assert graph.spectrum(matrix_of(Circulant(1), (2, 4))).tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("first", "second", "threshold", "count"),
    [
        ((0, 0, 1, 1), (0, 0, 1, 1), 0.7, 49),
        ((0, 0, 1, 1), (0, 0, 1, 1), 0.71, 217),
        ((0, 0, 1, 1), (1, 0, 0, 1), 0.7, 49),
        ((0, 0, 1, 0.75), (0, 0, 1, 0.75), 0.7, 133),
        ((0, 0, 1, 1), (0, 0, 0.5, 0.5), 0.7, 133),
        ((0, 0, 0.4, 0.4), (0.6, 0.6, 1, 1), 0.7, 0),
    ],
)
def test_distance_has_pixpros_pair_counts(first, second, threshold, count):
    assert Distance(threshold)(grid_patches((7, 7), [first]), grid_patches((7, 7), [second])).matrix.sum() == count


def test_distance_follows_a_flip():
    matrix = Distance()(grid_patches((7, 7)), grid_patches((7, 7), [(1, 0, 0, 1)])).matrix[0]
    assert torch.equal(matrix.int().argmax(dim=1), torch.arange(49).view(7, 7).flip(1).flatten())


def test_invalid_patches_have_no_pairs():
    patches = grid_patches((1, 3))._replace(valid=torch.tensor([[True, False, True]]))
    expected = [[[1, 0, 1], [0, 0, 0], [1, 0, 1]]]
    shared, own = AllPairs()(patches, patches), Returns(lambda _: torch.ones(1, 3, 3))(patches, patches)
    assert shared.matrix.shape == (3, 3)
    assert shared.weights().tolist() == own.matrix.tolist() == expected


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda anchor: torch.ones(3, 3), "shape"),
        (lambda anchor: np.eye(16), "torch.Tensor"),
        (lambda anchor: -torch.eye(16), "negative"),
        (lambda anchor: torch.eye(16) / 0, "NaN"),
        (lambda anchor: 1 / 0, r"Returns raised ZeroDivisionError at .*test_strategies.py"),
        (lambda anchor: torch.zeros(16, 16), "no pair"),
        (lambda anchor: anchor.features.abs_() @ anchor.features.mT, "in place"),
        (lambda anchor: torch.tensor(np.random.default_rng().random((16, 16))), "another B"),
        (lambda anchor: torch.eye(16) * anchor.features.std(), "device count"),
    ],
)
def test_the_contract_test_finds_faults(function, message):
    with pytest.raises(AssertionError, match=message):
        check_strategy(Returns(function), grids=[(4, 4)])


@pytest.mark.parametrize("size", [0, 2, -3])
def test_a_window_must_be_odd_and_positive(size):
    with pytest.raises(UserError, match="odd and positive"):
        Neighborhood(size)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        (Neighborhood(3), lambda: geometry.window((30, 40), 1)),
        (Neighborhood(5, circular=True), lambda: geometry.window((30, 40), 2, circular=True)),
        (Circulant(2), lambda: geometry.window((1, 1200), 2, circular=True)),
        (Identity(), lambda: torch.eye(1200).bool()),
    ],
)
def test_a_large_window_is_sparse_and_has_the_same_mu(strategy, expected):
    side = grid_patches((30, 40))
    pairs = strategy(side, side)
    assert pairs.matrix.is_sparse
    assert torch.equal(pairs.matrix.to_dense(), expected())
    assert float(MuK1(7)(pairs)["mu_k1"]) == pytest.approx(float(graph.spectrum(expected())[7]), abs=1e-7)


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
