"""Agreement sees a long strip as it would see its pieces."""

import pytest
import torch
import torch.nn.functional as F

from dclfw import DatasetData
from dclfw.core.geometry import IGNORE
from dclfw.data.loading.order import FixedOrder
from dclfw.data.loading.probe_images import AgreementImages
from dclfw.data.source import TensorSource
from dclfw.evaluation import label_free
from dclfw.features.reference_clusters import ReferenceLabels
from dclfw.weights.load import load_encoder


@pytest.fixture
def reference(unlabelled):
    return str(unlabelled / "other")


def strips_and_pieces(height, width):
    strips = F.interpolate(torch.rand(2, 3, 6, 32), (height, 4 * width))
    return TensorSource(strips), TensorSource(torch.cat([torch.stack(strip.split(width, 2)) for strip in strips]))


def labels_of(reference, source):
    indices = range(len(source))
    images = AgreementImages(source, indices, (48, 64))
    batches = [batch for request in FixedOrder(indices, 8) for batch in images.batches(images.pieces[request], 8)]
    return ReferenceLabels(reference, 4, lambda: batches, "cpu")


def test_score_gives_strips_the_agreement_of_their_pieces(reference):
    model = load_encoder("untrained:test_resnet")
    model.encoder.eval()
    strips, pieces = (
        label_free._agreement(model, reference, source, range(len(source)), "cpu", None)
        for source in strips_and_pieces(192, 256)
    )
    assert strips == pytest.approx(pieces, abs=1e-3)


def test_counts_and_clusters_are_those_of_whole_strips(reference):
    strips, pieces = (labels_of(reference, source) for source in strips_and_pieces(48, 64))
    for labels in (strips, pieces):
        labels.agreement(lambda images: F.avg_pool2d(images, 8))
    assert strips.measured == [0, 1]
    assert torch.equal(strips.counts, pieces.counts.view(2, 4, 1, 3).sum(dim=1))
    assert torch.equal(strips(torch.tensor([1]))[0], torch.cat(list(pieces(torch.arange(4, 8))), dim=1))


def test_beyond_the_cap_a_strip_has_clusters_only_under_some_pieces(reference, monkeypatch):
    monkeypatch.setattr("dclfw.data.loading.probe_images._MOST_CLUSTERED", 4)
    clusters = labels_of(reference, strips_and_pieces(48, 64)[0])(torch.arange(2))
    assert (clusters == IGNORE).float().mean() == 0.5


def test_a_run_sees_the_pieces_of_its_strips():
    strips = list(torch.rand(2, 3, 48, 256))
    (batch,) = DatasetData(strips, strips, probe_size=(48, 64)).monitor_images()
    assert torch.equal(batch.views[0].images, torch.cat([torch.stack(strip.split(64, 2)) for strip in strips]))
