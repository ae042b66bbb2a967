import itertools

import numpy as np
import pytest
import torch

from dclfw import AllPairs, Circulant, Distance, Fixed, Identity, Neighborhood, PairStrategy, UserError, graph
from dclfw.testing import check_strategy
from support import grid_patches


def matrix_of(strategy, grid):
    return strategy(grid_patches(grid), grid_patches(grid)).matrix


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


@pytest.mark.parametrize(("size", "circular"), itertools.product([1, 3, 5, 9], [False, True]))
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
    "content",
    [
        b"1,0.5\n0,2\n",
        b"\xef\xbb\xbf1;0,5\r\n0;2\r\n\r\n",
        "1\t0.5\n0\t2".encode("utf-16"),
        b"1  0.5\n 0 2",
        b'"1","0.5",\n0,2,',
    ],
)
def test_fixed_reads_csv_as_people_save_it(tmp_path, content):
    (tmp_path / "b.csv").write_bytes(content)
    assert matrix_of(Fixed("b.csv"), (1, 2)).tolist() == [[1, 0.5], [0, 2]]


def test_fixed_reads_npy():
    np.save("b.npy", np.tri(16, dtype=bool))
    check_strategy(Fixed("b.npy"), grids=[(4, 4)])
    assert torch.equal(matrix_of(Fixed("b.npy"), (4, 4)), torch.ones(16, 16, dtype=torch.bool).tril())
    with pytest.raises(UserError, match="Give a 9 x 9 matrix"):
        matrix_of(Fixed("b.npy"), (3, 3))


def test_fixed_never_unpickles():
    np.save("b.npy", np.array([[{}]], dtype=object))
    with pytest.raises(UserError, match="array of numbers"):
        Fixed("b.npy")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,0\n0,1", "line 1, column 1: 'a' is not a number"),
        ("1,0\n0", "line 2: 1 values"),
        ("1,0,0\n0,1,0", "square"),
        ("1,-1\n0,1", "row 1, column 2"),
        ("1,nan\n0,1", "row 1, column 2"),
        ("1,000;0\n0;1", "thousands"),
        ("0,0\n0,0", "only zeros"),
        ("", "empty"),
    ],
)
def test_fixed_names_what_is_wrong(tmp_path, text, message):
    (tmp_path / "b.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        Fixed("b.csv")
