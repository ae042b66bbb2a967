"""Figure 3: B's eigenvalues as random pairs are added to the identity."""

from pathlib import Path

import torch
from matplotlib.axes import Axes
from torch import Tensor
from tqdm import tqdm

from dclfw import graph
from dclfw.base.files import place_for, write_csv
from dclfw.config.request import Request
from dclfw.engine.arguments import only_options
from dclfw.engine.results import Result, Table
from dclfw.options.studies import Figure3Options
from dclfw.pictures.canvas import panels, save
from dclfw.studies.findings import findings

_PATCH_COUNTS = (25, 50)
_TABLE_SHARES = (0, 0.1, 0.25, 0.5, 0.75, 1)  # of all pairs, at which the table has a row


def random_growth(patches: int, seed: int) -> Tensor:
    """Return the spectrum of the identity, and of B after each random pair until it is full: (pairs + 1, patches)."""
    rows, cols = torch.triu_indices(patches, patches, offset=1)
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed)) + 1
    arrival = torch.zeros(patches, patches, dtype=torch.long)  # the step at which each entry becomes 1
    arrival[rows, cols] = order
    arrival[cols, rows] = order
    steps = torch.arange(len(rows) + 1)
    matrices = arrival <= steps[:, None, None]
    return torch.linalg.eigvalsh(graph.normalized_adjacency(matrices)).flip(1)


def run(request: Request, directory: Path) -> Result:
    """Draw the mean spectra for each number of patches, and write them as CSV files."""
    options = only_options(request, Figure3Options, "reproduce figure3")
    figure, all_axes = panels(len(_PATCH_COUNTS), 4.8, 3.6)
    tables = {}
    data = {}
    files = []
    for axes, m in zip(all_axes, _PATCH_COUNTS, strict=True):
        seeds = tqdm(range(options.seeds), f"m = {m}", leave=False)
        spectra = torch.stack([random_growth(m, seed) for seed in seeds]).mean(dim=0)
        ones = m + 2 * torch.arange(len(spectra))  # each pair adds two entries to the identity
        shown = (2, m // 5, m // 2, m)  # the eigenvalues that are named, counted from 1
        _draw(axes, ones, spectra, shown)
        axes.set_title(f"m = {m}, mean of {options.seeds}")
        tables[f"m = {m}"] = _table(ones, spectra, shown)
        data[str(m)] = {"ones": ones.tolist(), **{f"mu_{j}": spectra[:, j - 1].tolist() for j in shown}}
        files.append(_write_spectra(directory / f"figure3_m{m}.csv", ones, spectra))
    return findings(tables, data, [save(figure, directory / "figure3.png"), *files])


def _draw(axes: Axes, ones: Tensor, spectra: Tensor, shown: tuple[int, ...]) -> None:
    axes.plot(ones, spectra.numpy(), color="lightgray", linewidth=0.5)
    for j in shown:
        axes.plot(ones, spectra[:, j - 1], label=rf"$\mu_{{{j}}}$")
    axes.set(xlabel="ones in B", ylabel="eigenvalue")
    axes.legend(frameon=False)


def _table(ones: Tensor, spectra: Tensor, shown: tuple[int, ...]) -> Table:
    table = [["ones in B", *(f"mu_{j}" for j in shown)]]
    for share in _TABLE_SHARES:
        step = round(share * (len(spectra) - 1))
        table.append([str(int(ones[step])), *(f"{spectra[step, j - 1]:z.3f}" for j in shown)])
    return table


def _write_spectra(path: Path, ones: Tensor, spectra: Tensor) -> Path:
    header = ["ones", *(f"mu_{j + 1}" for j in range(spectra.shape[1]))]
    rows = [[count, *values] for count, values in zip(ones.tolist(), spectra.tolist(), strict=True)]
    path = place_for(path)
    write_csv(path, [header, *rows])
    return path
