"""`evaluate --task cluster`, and the matching behind it."""

import itertools
import json

import pytest
import torch
from torch import nn

import dclfw
from dclfw import UserError, runs
from dclfw.features.clusters import fit_clusters
from dclfw.metrics.scores.matching import match, matched_counts, overlaps
from dclfw.metrics.scores.probe import class_counts
from support import TWO, spawn, write_folder


@pytest.mark.parametrize("seed", range(4))
def test_the_matching_is_the_best_of_all_and_counts_as_its_classes_would(seed):
    generator = torch.Generator().manual_seed(seed)
    classes = torch.tensor([0, 2, 3, 7])
    clusters = torch.randint(4, (3, 6, 5), generator=generator)
    labels = torch.tensor([-1, 0, 2, 3, 7])[torch.randint(5, (3, 6, 5), generator=generator)]
    by_image = [overlaps(lambda own, size: own, own, mask) for own, mask in zip(clusters, labels, strict=True)]
    class_of = match(by_image, 4, classes)
    best = max((classes[list(order)][clusters] == labels).sum() for order in itertools.permutations(range(4)))
    assert (class_of[clusters] == labels).sum() == best
    assert sorted(class_of.tolist()) == classes.tolist()
    assert torch.equal(
        sum(matched_counts(rows, class_of) for rows in by_image), class_counts(class_of[clusters], labels)
    )


def test_clusters_use_only_the_channels_that_they_are_given():
    generator = torch.Generator().manual_seed(0)
    kinds = torch.arange(90) % 3
    patches = torch.cat([torch.eye(3)[kinds], 50 * torch.randn(90, 4, generator=generator)], dim=1)
    found = fit_clusters(patches, 3, seed=0, channels=3).predict(patches.T.reshape(7, 9, 10), (9, 10)).flatten()
    assert len(set(zip(found.tolist(), kinds.tolist(), strict=True))) == len(found.unique()) == 3
    with pytest.raises(UserError, match="at most 90"):
        fit_clusters(patches, 91, seed=0)


class MeanColor(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = nn.AvgPool2d(8)

    def forward(self, images):
        return self.pool(images)


def test_classes_with_a_color_of_their_own_are_found_without_labels(tmp_path):
    root = write_folder(tmp_path / "set", {"train": 6, "val": 4})
    settings = {"data.root": root, "data.probe_size": [64, 80], "draws": 2}
    result = runs.evaluate(dclfw.ModuleEncoder(MeanColor()), settings, task="cluster")
    assert result.metrics["cluster/miou"] > 0.95
    assert result.metrics["cluster/accuracy"] >= result.metrics["cluster/miou"]
    assert (result.metrics["cluster/clusters"], result.metrics["cluster/draws"]) == (3, 2)
    assert (result.directory / "cluster_predictions.png").is_file()
    with pytest.raises(UserError, match="without labels"):
        runs.evaluate(MeanColor(), {**settings, "labels": 2}, task="cluster")


@pytest.mark.slow
def test_one_process_equals_two(cli, models, masked_folder):
    command = ("evaluate", models / "cnn", "--data.root", masked_folder, "--task", "cluster", "--json")
    command += ("--data.batch_size", 5, "--draws", 2)  # so that the second rank has no image to score
    one, two = json.loads(cli(*command).out), json.loads(spawn("-m", "dclfw", *command, *TWO).out)
    for key in ("cluster/miou", "cluster/accuracy", "cluster/miou_std", "cluster/patches"):
        assert two[key] == pytest.approx(one[key], abs=1e-4)
