import hashlib
import itertools
import sys

import numpy as np
import pytest
import torch

from dclfw import TensorSource, UserError
from dclfw.data.files.source import FileSource, Paths
from dclfw.data.source import identity_of
from dclfw.data.views import proposals
from support import write_folder


def test_selective_search_finds_an_object_once_and_then_reads_its_cache(tmp_path, monkeypatch):
    images = torch.full((18, 3, 100, 160), 30, dtype=torch.uint8)
    for index in range(18):
        images[index, 0, 20:70, 40 + index : 100 + index] = 220
    found = proposals.find_proposals(TensorSource(images), None, tmp_path)
    for index in (0, 17):
        assert np.abs(found[index] * (160, 100, 160, 100) - (40 + index, 20, 100 + index, 70)).max(axis=1).min() <= 3
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert np.array_equal(proposals.find_proposals(TensorSource(images), None, tmp_path)[17], found[17])
    with pytest.raises(UserError, match='pip install "opencv-contrib-python-headless>='):
        proposals.find_proposals(TensorSource(images + 1), None, tmp_path)


def test_the_proposal_filter_relaxes_its_rules_in_turn():
    good, small, thin, tiny = (0, 0, 0.5, 0.5), (0, 0, 0.2, 0.2), (0, 0, 0.9, 0.1), (0, 0, 0.05, 0.05)
    boxes = [good, small, thin, tiny]
    for first, expected in zip(itertools.count(), [good, small, thin, (0, 0, 1, 1)], strict=False):
        assert proposals.keep_objects(np.array(boxes[first:]), 400, 400).tolist() == [list(expected)]


def test_an_entry_keeps_its_name_and_its_form(tmp_path):
    file = write_folder(tmp_path, {"train": 1}, masks=False) / "train/0.jpg"
    text = f"1 64{identity_of(FileSource(Paths([file])), 0)}"
    entry = tmp_path / f"{hashlib.sha256(text.encode()).hexdigest()[:32]}.npy"
    source = FileSource(Paths([file]))
    found = proposals.find_proposals(source, 64, tmp_path)[0]
    assert (np.load(entry).dtype, np.load(entry).tolist()) == (np.float32, [[0, *box] for box in found.tolist()])
    np.save(entry, np.float32([[0, 0, 0.25, 0.5, 1]]))
    assert proposals.find_proposals(source, 64, tmp_path)[0].tolist() == [[0, 0.25, 0.5, 1]]


def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path):
    source = TensorSource(torch.rand(2, 3, 40, 40))
    expected = proposals.find_proposals(source, None, tmp_path)[1]
    (entry,) = tmp_path.glob("*.npy")
    entry.write_bytes(b"damaged")
    for folder in (entry / "below a file", tmp_path):
        assert np.array_equal(proposals.find_proposals(source, None, folder)[1], expected)
