import torch

from dclfw.metrics.pseudo_labels import cluster_maps


def test_clusters_recover_planted_classes():
    labels = torch.randint(0, 4, (3, 6, 6))
    maps = 5 + torch.eye(8)[labels].movedim(-1, 1) + 0.01 * torch.randn(3, 8, 6, 6)
    found = torch.stack(cluster_maps(list(maps), 4))[:, 2::4, 2::4]
    assert len(torch.stack([labels, found]).flatten(1).unique(dim=1).T) == 4 == len(found.unique())
