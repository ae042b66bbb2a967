"""Sparse strategy matrices, against the dense ones that they stand for."""

import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dclfw import Circulant, Identity, InfoNCELoss, MuK1, Neighborhood, Pairs, SpectralLoss, geometry, graph, sparse
from dclfw.losses import base
from dclfw.metrics import spectrum
from support import grid_patches, metrics, random_pairs
from test_losses import assert_same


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


def test_a_weighted_product_is_solved_from_its_factors(monkeypatch):
    down, across = (part + part.T for part in (torch.rand(5, 5).double(), torch.rand(7, 7).double()))
    expected = graph.spectrum(torch.kron(down, across))[:9]
    monkeypatch.setattr(sparse, "undirected", None)
    torch.testing.assert_close(graph.leading_spectrum(torch.kron(down, across), 9, grid=(5, 7)), expected)


def test_a_solver_that_runs_out_gives_no_number(monkeypatch):
    monkeypatch.setattr(sparse, "_ROUNDS", 1)
    assert math.isnan(graph.leading_spectrum(random_graph(2), 5)[4])


def test_a_fixed_matrix_is_solved_once(monkeypatch):
    solved, solve = [], graph.spectrum
    monkeypatch.setattr(spectrum.graph, "spectrum", lambda *args: solved.append(args) or solve(*args))
    side, matrices = grid_patches((3, 3)), torch.rand(2, 9, 9)
    for matrix in (*matrices, *matrices.clone()):
        MuK1(2).update(Pairs(side, side, matrix))
    assert len(solved) == 2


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


class Largest(TorchDispatchMode):
    values = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.layout == torch.strided:
            self.values = max(self.values, result.numel())
        return result


@pytest.mark.slow
@pytest.mark.parametrize(("module", "side"), [("SpectralContrast", 128), ("MSEContrast", 128), ("InfoNCEContrast", 64)])
def test_a_large_grid_trains_without_a_dense_matrix(cli, masked_folder, module, side):
    with Largest() as largest:
        cli(
            *("fit", "--config", "folder", "--data.root", masked_folder, "--model", module, "--vars.view", 2 * side),
            *("--model.encoder", "{name: test_resnet, stride: 2}", "--model.strategy", "Neighborhood"),
            *("--model.projector", "{hidden: [], dim: 8}", "--data.batch_size", 1, "--data.monitor_size", 1),
            *("--trainer.max_steps", 1, "--trainer.num_sanity_val_steps", 0, "--probe.every_n_epochs", 0),
            *("--wandb.mode", "disabled", "--run_dir", "a"),
        )
    assert largest.values < min(side**4 / 2, 2**24)
    row, line = metrics("a")[0], graph.spectrum(geometry.window((1, side), 1))
    assert row["pairs/per_patch"] == pytest.approx((3 * side - 2) ** 2 / side**2)
    assert row["pairs/mu_k1"] == pytest.approx(float(torch.outer(line, line).flatten().topk(9).values[-1]))
