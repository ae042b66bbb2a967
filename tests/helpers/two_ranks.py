"""Run by test_distributed.py: each of two ranks compares its share of the work with all of it done alone."""

import copy
import itertools
import os
import tempfile

import torch
import torch.distributed as dist

import dclfw
from dclfw.base import distributed
from support import random_pairs

LOSSES = [
    dclfw.SpectralLoss("batch"),
    dclfw.SpectralLoss("image", normalize="none"),
    dclfw.SpectralLoss("batch", exclude_positives=True),
    dclfw.InfoNCELoss("batch"),
    dclfw.InfoNCELoss("image"),
    dclfw.InfoNCELoss("queue", queue_size=6),
    dclfw.InfoNCELoss("queue", queue_size=20, queue_patches=2),
    dclfw.DistillationLoss(),
    dclfw.MSELoss(),
    dclfw.InfoNCELoss("views"),
    dclfw.VICRegLoss(),
]


def share(pairs, images, weight=None):
    def side(patches):
        features = patches.features[images].detach()
        return dclfw.Patches(
            features if weight is None else features @ weight, *(part[images] for part in patches[1:3])
        )

    own_view = side(pairs.anchor._replace(features=pairs.anchor.features.flip(-1)))
    return dclfw.Pairs(side(pairs.anchor), side(pairs.target), pairs.matrix[images], False, own_view=own_view)


def train(images):
    """Each loss's value, gradient and state over two steps, averaged over the ranks as DDP does."""
    results = []
    for prototype, dim in itertools.product(LOSSES, (4, 8, 32)):
        torch.manual_seed(0)
        loss, weight = copy.deepcopy(prototype), torch.randn(4, dim, dtype=torch.float64, requires_grad=True)
        loss.build(dim)
        for step in range(2):
            pairs = share(random_pairs(step, "weighted"), images, weight)
            value = loss.double()(pairs)
            loss.update([pairs.target.detach()])
            totals = distributed.sum_over_ranks(value.detach(), *torch.autograd.grad(value, weight))
            results.append([*(total / distributed.world_size() for total in totals), loss.state_dict()])
    return results


def measure(images):
    torch.manual_seed(0)
    pairs, labels, maps = random_pairs(0, images=5), torch.randint(0, 3, (5, 8, 8)), torch.randn(5, 4, 4, 4)
    alpha, mu, counts, pcr, rank, probe = metrics = [
        *(dclfw.Alpha(), dclfw.MuK1(2), dclfw.PairCounts(), dclfw.PCR(64), dclfw.EffectiveRank(), dclfw.LinearProbe())
    ]
    for image in images:
        ids = torch.tensor([image])
        alpha.update(share(pairs, ids), labels[ids])
        mu.update(share(pairs, ids))
        counts.update(share(pairs, ids))
        pcr.update(maps[ids], ids)
        rank.update(maps[ids], ids)
        probe.update(maps[ids], labels[ids], ids, fit=image < 3)
    return [metric.compute() for metric in metrics]


def main(rank, store):
    trained, measured = train(slice(None)), measure(range(5))
    dist.init_process_group("gloo", init_method=f"file://{store}/store", rank=rank, world_size=2)
    torch.testing.assert_close(train(slice(2 * rank, 2 * rank + 2)), trained)
    for shares in ([[4, 0, 2], [1, 3]], [range(5), []]):
        torch.testing.assert_close(measure(shares[rank]), measured)
    print("all equal", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder,), nprocs=2, start_method="fork")
