import numpy as np
import pytest
import torch
import torch.nn.functional as F

from dclfw.core.geometry import IGNORE, cell_boxes, majority_labels, segment_labels
from dclfw.core.labels import packed, patch_shares, resized_labels, unpacked
from dclfw.metrics.scores.probe import mask_counts


@pytest.fixture(autouse=True)
def small_bands(monkeypatch):
    monkeypatch.setattr("dclfw.core.labels._PIXELS_AT_ONCE", 300)


def clicks():
    labels = torch.full((300, 900), IGNORE)
    labels[3, 2], labels[3, 897], labels[296, 2] = 0, 4, 2
    return labels


def test_full_masks_are_pooled_resized_and_packed_as_usual():
    labels = torch.randint(-1, 4, (24, 35))
    shares, classes = patch_shares(labels, (4, 5))
    torch.testing.assert_close(shares, F.avg_pool2d((labels == classes[:, None, None]).float(), (6, 7)).flatten(1).T)
    assert torch.equal(resized_labels(labels, (8, 7)), labels[1::3, 2::5])
    assert torch.equal(unpacked(F.pad(packed(labels), (0, 0, 0, 3))), labels)


def test_a_large_mask_is_counted_as_a_loop_counts_it(monkeypatch):
    monkeypatch.setattr("dclfw.metrics.scores.probe._MOST_PREDICTED", 8 * 12)
    labels, predicted = torch.randint(-1, 4, (24, 36)), torch.randint(5, (8, 12))
    expected = torch.zeros(5, 3, dtype=torch.long)
    for y, x in np.argwhere(labels.numpy() >= 0):
        guess, label = predicted[y // 3, x // 3], labels[y, x]
        expected[label, 0] += guess == label
        expected[guess, 1] += 1
        expected[label, 2] += 1
    assert torch.equal(mask_counts(lambda features, size: predicted.view(size), torch.zeros(1, 2, 3), labels), expected)


def test_a_click_speaks_for_its_patch_and_a_thin_line_in_a_full_mask_for_its_pixels():
    shares, classes = patch_shares(clicks(), (2, 2))
    assert (shares.tolist(), classes.tolist()) == ([[1, 0, 0], [0, 0, 1], [0, 1, 0], [0, 0, 0]], [0, 2, 4])
    full = torch.zeros(32, 32, dtype=torch.long)
    full[0] = 1
    assert patch_shares(full, (2, 2))[0][:, 1].tolist() == [1 / 16, 1 / 16, 0, 0]


def test_clicks_label_alphas_patches_and_segments():
    labels = resized_labels(clicks(), (256, 256))[None]
    whole = torch.tensor([[0.0, 0, 1, 1]])
    assert majority_labels(labels, cell_boxes(whole, (2, 2))).tolist() == [[0, 4, 2, IGNORE]]
    quarters, mirrored = torch.arange(4).view(1, 2, 2), torch.tensor([[1.0, 0, 0, 1]])
    assert segment_labels(labels, mirrored, quarters, quarters.flatten(1)).tolist() == [[4, 0, IGNORE, 2]]
