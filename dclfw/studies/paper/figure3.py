"""Figure 3: B's eigenvalues as random pairs are added to the identity."""

from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from dclfw import graph
from dclfw.base.files import write_csv
from dclfw.config.request import Request
from dclfw.engine.results import Result
from dclfw.pictures.canvas import panels, save
from dclfw.studies.findings import findings

_SIZES, _REPEATS = (25, 50), 20


def random_growth(patches: int, seed: int) -> Tensor:
    """Return the spectrum of the identity, and of B after each random pair until it is full: (pairs + 1, patches)."""
    rows, cols = torch.triu_indices(patches, patches, offset=1)
    arrival = torch.zeros(patches, patches, dtype=torch.long)
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed)) + 1
    arrival[rows, cols] = arrival[cols, rows] = order
    return torch.linalg.eigvalsh(
        graph.normalized_adjacency(arrival <= torch.arange(len(rows) + 1)[:, None, None])
    ).flip(1)


def run(request: Request, directory: Path) -> Result:
    repeats = request.take_count("seeds", _REPEATS)
    request.refuse_the_rest("reproduce figure3")
    figure, all_axes = panels(len(_SIZES), 4.8, 3.6)
    tables, data, files = {}, {}, []
    for axes, m in zip(all_axes, _SIZES, strict=True):
        seeds = tqdm(range(repeats), f"m = {m}", leave=False)
        mean = torch.stack([random_growth(m, seed) for seed in seeds]).mean(dim=0)
        ones, shown = m + 2 * torch.arange(len(mean)), (2, m // 5, m // 2, m)
        axes.plot(ones, mean.numpy(), color="lightgray", linewidth=0.5)
        for j in shown:
            axes.plot(ones, mean[:, j - 1], label=rf"$\mu_{{{j}}}$")
        axes.set(title=f"m = {m}, mean of {repeats}", xlabel="ones in B", ylabel="eigenvalue")
        axes.legend(frameon=False)

        steps = [round(share * (len(mean) - 1)) for share in (0, 0.1, 0.25, 0.5, 0.75, 1)]
        rows = [[str(int(ones[step])), *(f"{mean[step, j - 1]:z.3f}" for j in shown)] for step in steps]
        tables[f"m = {m}"] = [["ones in B", *(f"mu_{j}" for j in shown)], *rows]
        data[str(m)] = {"ones": ones.tolist(), **{f"mu_{j}": mean[:, j - 1].tolist() for j in shown}}
        files.append(directory / f"figure3_m{m}.csv")
        header = ["ones", *(f"mu_{j + 1}" for j in range(m))]
        write_csv(
            files[-1], [header, *([count, *values] for count, values in zip(ones.tolist(), mean.tolist(), strict=True))]
        )
    return findings(tables, data, [save(figure, directory / "figure3.png"), *files])
