"""ncut-pytorch beside the recipe `frozen`, on the same features: python -m benchmarks.ncut DATA [--seeds 3]

It needs ``pip install ncut-pytorch``. DATA and the scores are as in ``dclfw reproduce pairs``, whose cache it shares.
"""

import argparse
import statistics
import time
from pathlib import Path

import torch
from torch import Tensor

from dclfw.config.request import Request
from dclfw.core.component import class_path
from dclfw.features.clusters import fit_clusters
from dclfw.metrics.scores.probe import best_scores
from dclfw.reports.terminal import print_table
from dclfw.studies.measures.frozen_run import BenchmarkData, Labelled, frozen_features
from dclfw.studies.measures.guide import image_sets


def _measure(features: Labelled, seed: int) -> list[float]:
    """Return the cluster mIoU of its own cut and of k-means on its eigenvectors, and the CPU seconds of its fit."""
    from ncut_pytorch import Ncut, kway_ncut

    torch.manual_seed(seed)
    count = len(features.classes())
    patches = features.patches(seed)
    start = time.process_time()
    cut = Ncut(n_eig=count + 1).fit(patches)
    vectors = cut.transform(patches)
    rotation = kway_ncut(vectors, count, ret_R=True)
    seconds = time.process_time() - start

    def embedded(maps: Tensor) -> Tensor:
        rows = maps.movedim(1, -1)
        return cut.transform(rows.flatten(0, 2)).view(*rows.shape[:3], -1).movedim(-1, 1)

    outputs = Labelled(features.train, features._replace(train=[]).through(embedded).scored)
    clusters = fit_clusters(vectors[:, 1:], count, seed)  # without the first eigenvector, which tells no parts apart
    own = outputs.matched_miou(
        lambda maps, size: best_scores(torch.einsum("dhw,dk->khw", maps[:count], rotation), size)
    )
    by_k_means = outputs.matched_miou(lambda maps, size: clusters.predict(maps[1:], size))
    return [100 * own, 100 * by_k_means, seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    table = [["images", "its own cut", "k-means", "CPU seconds"]]
    for name, images in image_sets(options.data).items():
        settings = {"data": class_path(BenchmarkData), "trainer.accelerator": "cpu", **images}
        features = frozen_features(Request.of("frozen", settings))
        columns = zip(*(_measure(features, seed) for seed in range(options.seeds)), strict=True)
        table.append(
            [name, *(f"{statistics.fmean(values):.1f} ± {torch.tensor(values).std():.1f}" for values in columns)]
        )
    print_table(table)


if __name__ == "__main__":
    main()
