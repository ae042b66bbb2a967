import itertools
import sys

import numpy as np
import pytest
import torch

from dclfw import TensorSource, UserError
from dclfw.data.views import proposals


def test_selective_search_finds_an_object_once_and_then_reads_its_cache(tmp_path, monkeypatch):
    images = torch.full((18, 3, 100, 160), 30, dtype=torch.uint8)
    for index in range(18):
        images[index, 0, 20:70, 40 + index : 100 + index] = 220
    found = proposals.find_proposals(TensorSource(images), None, tmp_path)
    for index in (0, 17):
        assert np.abs(found[index] * (160, 100, 160, 100) - (40 + index, 20, 100 + index, 70)).max(axis=1).min() <= 3
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert np.array_equal(proposals.find_proposals(TensorSource(images), None, tmp_path)[17], found[17])
    with pytest.raises(UserError, match=r"pip install \"\.\[soco\]\""):
        proposals.find_proposals(TensorSource(images + 1), None, tmp_path)


def test_the_proposal_filter_relaxes_its_rules_in_turn():
    good, small, thin, tiny = (0, 0, 0.5, 0.5), (0, 0, 0.2, 0.2), (0, 0, 0.9, 0.1), (0, 0, 0.05, 0.05)
    boxes = [good, small, thin, tiny]
    for first, expected in zip(itertools.count(), [good, small, thin, (0, 0, 1, 1)], strict=False):
        assert proposals.keep_objects(np.array(boxes[first:]), 400, 400).tolist() == [list(expected)]
