"""The loop that turns images into features, and the probe on top of it."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from dclfw.data.files.skipped import Skipped
from dclfw.encoders.module import as_encoder
from dclfw.features.extraction import FeatureExtractor, whole_image_batch
from dclfw.features.probing import run_probe


def test_a_network_gets_its_bands_and_its_number_type_and_no_gradient():
    conv = nn.Conv2d(3, 4, 2, 2).double()
    images = torch.rand(2, 5, 4, 4)
    features = FeatureExtractor(conv, "cpu", torch.float64, channels=3, bands=[5, 1, 2]).features_of(images)
    assert torch.equal(features, conv(images[:, [4, 0, 1]].double()))
    assert not features.requires_grad


def test_an_rgb_encoder_sees_gray_three_times():
    encoder = as_encoder(nn.Conv2d(3, 4, 4, 4)).eval()
    gray = torch.rand(2, 1, 8, 8)
    features = FeatureExtractor.for_any_images(encoder, "cpu").features_of(gray)
    assert torch.equal(features, encoder.feature_map(gray.repeat(1, 3, 1, 1)))


def test_a_filler_is_left_out_but_its_unreadable_files_count():
    images = torch.rand(2, 3, 4, 4)
    filler = whole_image_batch(images, torch.tensor([-1, -1]))._replace(skipped=("a.jpg is cut off",))
    batches = [filler, whole_image_batch(images, torch.tensor([3, 7]))]
    skipped = Skipped()
    (encoded,) = FeatureExtractor(torch.neg, "cpu").encode(batches, skipped)
    assert encoded.ids.tolist() == [3, 7]
    assert torch.equal(encoded.features, -images)
    assert skipped.reasons == {"a.jpg is cut off"}


def test_the_probe_is_fitted_on_the_first_set_and_scored_on_the_second():
    labels = torch.randint(3, (4, 5, 5))
    images = F.one_hot(labels).movedim(-1, 1).float()
    one_image_wrong = torch.cat([labels[:3], (labels[3:] + 1) % 3])
    encode = FeatureExtractor(lambda images: images, "cpu").encode
    train = encode([whole_image_batch(images, torch.arange(4), labels)])
    val = encode(whole_image_batch(images[ids], ids, one_image_wrong[ids]) for ids in torch.arange(4).split(2))
    result = run_probe(train, val, "cpu")
    assert result.scores["accuracy"] == pytest.approx(3 / 4)
    assert result.first_scored.ids.tolist() == [0, 1]
