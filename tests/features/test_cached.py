"""The two things that a frozen reference computes and the cache keeps: clusters, and each image's neighbors."""

import hashlib
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from dclfw import Encoder, FolderData, Retrieved, TensorSource, UserError
from dclfw.config.experiment import Experiment
from dclfw.config.request import Request
from dclfw.data.source import identity_of
from dclfw.features.extraction import whole_image_batch
from dclfw.features.reference_clusters import ReferenceLabels, cluster_maps
from dclfw.weights.identity import identity_of_encoder
from dclfw.weights.load import load_encoder

IMAGES = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
IDS = torch.tensor([0, 2, 5, 6])


@pytest.fixture
def reference(unlabelled):
    os.environ["DCLFW_CACHE"] = "cache"
    return str(unlabelled / "other")


def clusters(reference):
    return ReferenceLabels(reference, 3, lambda: [whole_image_batch(IMAGES, IDS)], "cpu")(IDS)


def neighbors(reference):
    return Retrieved(reference, count=2).among(TensorSource(IMAGES)).table


def test_clusters_recover_planted_classes():
    labels = torch.randint(0, 4, (3, 6, 6))
    maps = 5 + torch.eye(8)[labels].movedim(-1, 1) + 0.01 * torch.randn(3, 8, 6, 6)
    clustered = torch.stack(cluster_maps(list(maps), 4, scale=4))[:, 2::4, 2::4]
    combinations = torch.stack([labels, clustered]).flatten(1).unique(dim=1)
    assert combinations.shape[1] == len(clustered.unique()) == 4


def test_clusters_are_read_from_the_entry_that_users_have(reference):
    encoder = load_encoder(reference).encoder
    head = f"{(1, 'clusters and features', identity_of_encoder(encoder), 3)}{IDS} {IMAGES.shape}"
    key = head.encode() + IMAGES.numpy().tobytes()
    path = Path(f"cache/clusters/{hashlib.sha256(key).hexdigest()[:32]}.safetensors")
    computed = clusters(reference)
    entry = safetensors.torch.load(path.read_bytes())
    assert torch.equal(entry["fine 5"], computed[2].int())
    assert (entry["patches 5"].shape, entry["patches 5"].dtype) == ((2, 2), torch.int32)
    safetensors.torch.save_file({name: labels + 7 for name, labels in entry.items()}, path)
    assert torch.equal(clusters(reference), computed + 7)


def test_neighbors_are_read_from_the_entry_that_users_have(reference):
    images = [identity_of(TensorSource(IMAGES), index) for index in range(4)]
    key = repr((1, identity_of_encoder(load_encoder(reference).encoder), 2, None, images)).encode()
    path = Path(f"cache/neighbors/{hashlib.sha256(key).hexdigest()[:32]}.npy")
    computed = neighbors(reference)
    assert np.array_equal(np.load(path), computed)
    np.save(path, computed[::-1])
    assert np.array_equal(neighbors(reference), computed[::-1])


@pytest.mark.parametrize("compute", [clusters, neighbors])
def test_a_cache_that_cannot_be_written_stops_nothing(reference, compute, tmp_path, caplog):
    expected = compute(reference)
    (tmp_path / "a file").touch()
    os.environ["DCLFW_CACHE"] = str(tmp_path / "a file")
    assert np.array_equal(compute(reference), expected)
    assert "DCLFW_CACHE" in caplog.text


@pytest.mark.parametrize("compute", [clusters, neighbors])
def test_an_untrained_reference_is_refused(compute):
    with pytest.raises(UserError, match="is untrained"):
        compute("untrained:test_resnet")


def test_retrieved_runs_on_the_device_that_its_datamodule_sets(reference, unlabelled, monkeypatch):
    class Devices(Exception):
        pass

    def report_devices(encoder, images, stride):
        raise Devices(encoder.mean.device.type, images.device.type)

    monkeypatch.setattr(Encoder, "feature_map", report_devices)
    data = FolderData(str(unlabelled / "images"), partner=Retrieved(reference))
    data.work_device = torch.device("meta")
    with pytest.raises(Devices) as raised:
        data.check()
    assert raised.value.args == ("meta", "meta")


def test_retrieved_stays_on_the_cpu_if_the_trainer_does(reference, unlabelled, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    settings = {"data.root": unlabelled / "images", "data.partner": f"Retrieved('{reference}')"}
    settings |= {"model.encoder.name": "test_resnet", "trainer.accelerator": "cpu"}
    _, data = Experiment(Request.of("folder", settings)).build()
    assert data.partner.work_device.type == "cpu"
    assert data.companions("train")[1].table.shape == (8, 5)


@pytest.mark.parametrize("compute", [clusters, neighbors])
def test_a_callers_mixed_precision_does_not_reach_the_cache(reference, compute, monkeypatch):
    types = set()
    feature_map = Encoder.feature_map

    def noting(*args, **kwargs):
        features = feature_map(*args, **kwargs)
        types.add(features.dtype)
        return features

    monkeypatch.setattr(Encoder, "feature_map", noting)
    with torch.autocast("cpu", torch.bfloat16):
        compute(reference)
    assert types == {torch.float32}
