"""The paper's theory against brute force."""

import itertools
import math

import numpy as np
import pytest
import torch

from dclfw import Circulant, Pairs, SpectralLoss, graph
from dclfw.core import geometry
from support import grid_patches

SEEDS = range(5)


def random_graph(nodes, seed, density=0.5):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.random((nodes, nodes)) * (rng.random((nodes, nodes)) < density), 1)
    return torch.tensor(upper + upper.T + 0.1 * np.eye(nodes))


def walk_eigenvalues(adjacency):
    """Those of D^-1 A, which is similar to the normalized adjacency."""
    walk = (adjacency / adjacency.sum(dim=1, keepdim=True)).numpy()
    return np.sort(np.linalg.eigvals(walk).real)[::-1]


def spectral_loss(features, adjacency):
    patches = grid_patches((1, len(features)))._replace(features=features[None])
    return SpectralLoss("image", normalize="none")(Pairs(patches, patches, adjacency))


def test_normalized_adjacency():
    matrix = random_graph(6, 0)
    matrix[2] = matrix[:, 2] = 0
    for i, j in itertools.product(range(6), repeat=2):
        expected = matrix[i, j] / math.sqrt(matrix[i].sum() * matrix[j].sum()) if matrix[i, j] else 0
        assert graph.normalized_adjacency(matrix)[i, j] == pytest.approx(float(expected))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_kronecker_lemmas_and_both_bounds(seed):
    images, matrix = random_graph(4, seed, 0.9), random_graph(6, seed + 100)
    whole = torch.kron(images, matrix)
    factors = torch.kron(graph.normalized_adjacency(images), graph.normalized_adjacency(matrix))
    torch.testing.assert_close(graph.normalized_adjacency(whole), factors)
    np.testing.assert_allclose(graph.kronecker_spectrum(images, matrix), walk_eigenvalues(whole), atol=1e-9)
    assert graph.patch_bound(0.1, images, matrix, 7) == pytest.approx(0.2 / (1 - walk_eigenvalues(whole)[7]))
    assert graph.image_bound(0.1, images, 2) == pytest.approx(0.4 / (1 - walk_eigenvalues(images)[2]))
    with pytest.raises(ValueError, match="no eigenvalue"):
        graph.image_bound(0.1, images, 4)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("aligned", [True, False])
def test_components_against_merging_sets(seed, aligned):
    matrix = torch.rand(20, 20, generator=torch.Generator().manual_seed(seed)) < 0.02
    groups = []
    for i, j in matrix.nonzero().tolist():
        edge = {i, j if aligned else j + 20}
        groups = [group for group in groups if not group & edge] + [edge.union(*(g for g in groups if g & edge))]
    assert graph.components(matrix, aligned) == len(groups) > 1


@pytest.mark.parametrize(("patches", "radius"), [(8, 0), (8, 1), (9, 4), (25, 3), (50, 12)])
def test_the_circulant_closed_form(patches, radius):
    matrix = Circulant(radius)(*[grid_patches((1, patches))] * 2).matrix.double()
    closed = graph.circulant_spectrum(patches, radius)
    np.testing.assert_allclose(closed, np.fft.fft(matrix[0] / matrix[0].sum()).real, atol=1e-12)
    torch.testing.assert_close(closed.sort(descending=True).values, graph.spectrum(matrix))


@pytest.mark.parametrize("patches", [8, 25, 50, 97])
def test_theorem_2_8_holds_under_its_condition_and_not_beyond(patches):
    values = torch.stack([graph.circulant_spectrum(patches, radius) for radius in range((patches + 1) // 2)])
    radius, frequency = torch.arange(1, len(values))[:, None], torch.arange(1, patches)
    falls = (values[1:] < values[:-1])[:, 1:]
    assert falls[2 * radius * frequency < patches].all()
    assert not falls.all()


@pytest.mark.parametrize("seed", SEEDS)
def test_spectral_and_factorization_losses_differ_by_a_constant(seed):
    adjacency = geometry.window((4, 5), 1, circular=True).double()  # regular
    features = torch.randn(20, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    normalized, rows = adjacency / 9, features / math.sqrt(20)
    factorization = (normalized - rows @ rows.T).square().sum()
    assert factorization - spectral_loss(features, adjacency) == pytest.approx(float(normalized.square().sum()))


def test_training_reaches_the_top_eigenspace():
    adjacency = geometry.window((1, 24), 2, circular=True).double()
    features = torch.randn(24, 5, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.SGD([features], lr=0.5, momentum=0.8)
    for _ in range(300):
        optimizer.zero_grad()
        (loss := spectral_loss(features, adjacency)).backward()
        optimizer.step()
    angles = 2 * math.pi * torch.arange(24.0, dtype=torch.float64)[:, None] * torch.arange(3) / 24
    waves = torch.cat([angles.cos(), angles[:, 1:].sin()], dim=1)
    for basis in (features.detach(), graph.spectral_embedding(adjacency, 5)):
        torch.testing.assert_close(basis @ basis.pinverse(), waves @ waves.pinverse(), atol=1e-4, rtol=0)
    assert loss.item() == pytest.approx(-float(graph.spectrum(adjacency)[:5].square().sum()))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("k", [2, 3, 6])
def test_the_probes_error_is_that_of_least_squares_and_within_the_bound(seed, k):
    labels = torch.arange(30) // 10
    adjacency = random_graph(30, seed) * torch.where(labels[:, None] == labels, 1, 0.05)
    labels[seed] = 2
    alpha = sum(adjacency[i, j] for i, j in itertools.product(range(30), repeat=2) if labels[i] != labels[j])
    assert graph.label_error(adjacency, labels) == pytest.approx(float(alpha / adjacency.sum()))

    degrees = adjacency.sum(dim=1).numpy()
    values, vectors = np.linalg.eig(adjacency.numpy() / degrees[:, None])
    features, root = vectors[:, np.argsort(-values.real)[:k]].real, np.sqrt(degrees)[:, None]
    fitted = features @ np.linalg.lstsq(root * features, root * np.eye(3)[labels], rcond=None)[0]
    error = graph.probe_error(adjacency, labels, k)
    assert error == pytest.approx(degrees[fitted.argmax(axis=1) != labels.numpy()].sum() / degrees.sum())
    assert 0 < error <= graph.bound(graph.label_error(adjacency, labels), float(graph.spectrum(adjacency)[k]))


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


def test_bound():
    assert graph.bound(0.14, 0.59) == pytest.approx(0.68, abs=0.005)
    assert graph.bound(0.1, 1 - 1e-10) == math.inf
    assert math.isnan(graph.bound(0, 1))
    assert math.isnan(graph.bound(math.nan, 1))
