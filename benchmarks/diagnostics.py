"""PCR and mu_{k+1}."""

import os

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.harness import DEVICE, Row, Setting, peak_megabytes, peer, race
from dclfw import PCR, Neighborhood, Patches, graph


def pcr(setting: Setting) -> Row:
    """Exact, on 100,000 patches of 256 values, against faiss's flat index, which runs on the CPU."""
    # The OpenBLAS in faiss's wheel does not know recent processors, and would fall back to its slowest kernels.
    if kernels := {"AVX512": "SkylakeX", "AVX2": "Haswell"}.get(torch.backends.cpu.get_cpu_capability()):
        os.environ.setdefault("OPENBLAS_CORETYPE", kernels)
    faiss, images = peer("faiss"), setting.size(2000, 40)
    features = torch.randn(images, 50, 256) + 0.35 * torch.randn(images, 1, 256)  # about half are confused
    found: dict[str, float] = {}

    def ours() -> None:
        metric = PCR(50 * images).to(DEVICE)
        metric.update(features.to(DEVICE))
        found["ours"] = float(metric.compute()["pcr"])

    def baseline() -> None:
        patches, index = F.normalize(features.flatten(0, 1), dim=-1).numpy(), faiss.IndexFlatIP(256)
        index.add(patches)
        nearest = index.search(patches, 2)[1][:, 1]  # the first is the patch itself
        found["faiss"] = float(np.mean(nearest // 50 == np.arange(len(patches)) // 50))

    megabytes = peak_megabytes(ours)
    row = race(ours, baseline, 1)
    return {"agrees": abs(found["ours"] - found["faiss"]) < 1e-4, **row, "megabytes": megabytes, "pcr": found["ours"]}


def spectrum(setting: Setting) -> Row:
    """mu_129 of a 3 x 3 window on a 64 x 64 grid, against a dense eigensolver, both on the CPU."""
    side, k = setting.size(64, 34), 128
    count = side * side
    patches = Patches(torch.zeros(1, count, 1), torch.zeros(1, count, 4), torch.ones(1, count).bool(), (side, side))
    matrix = Neighborhood(3)(patches, patches).matrix
    dense, found = graph.normalized_adjacency(matrix.to_dense()), {}

    def ours() -> None:
        found["factors"] = graph.leading_spectrum(matrix, k + 1, grid=patches.grid)[k]

    def without_the_grid() -> None:
        found["iterative"] = graph.leading_spectrum(matrix, k + 1)[k]

    def baseline() -> None:
        found["dense"] = torch.linalg.eigvalsh(dense)[-k - 1]

    row, iterative = race(ours, baseline, setting.size(3, 1)), race(without_the_grid, baseline, 1)
    return {
        "agrees": bool(max(found.values()) - min(found.values()) < 1e-7),
        **row,
        "iterative_ratio": iterative["ratio"],
    }
