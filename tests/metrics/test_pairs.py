import itertools
import math

import pytest
import torch

from dclfw import Alpha, MuK1, Neighborhood, PairCounts, Pairs, graph
from dclfw.metrics import spectrum
from support import computed, grid_patches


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


def test_a_fixed_matrix_is_solved_once(monkeypatch):
    solved, solve = [], graph.spectrum
    monkeypatch.setattr(spectrum.graph, "spectrum", lambda *args: solved.append(args) or solve(*args))
    side, matrices = grid_patches((3, 3)), torch.rand(2, 9, 9)
    for matrix in (*matrices, *matrices.clone()):
        MuK1(2).update(Pairs(side, side, matrix))
    assert len(solved) == 2
