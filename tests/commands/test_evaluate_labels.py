"""Probing on a few labelled images."""

import statistics

import numpy as np
import pytest
from matplotlib.figure import Figure

from dclfw import DatasetData, UserError, runs
from dclfw.data.layouts.detect import open_layout


@pytest.fixture(autouse=True)
def undrawn(monkeypatch):
    """Rendering the picture of predictions takes longer than a tiny evaluation."""
    monkeypatch.setattr(Figure, "savefig", lambda *args, **kwargs: None)


@pytest.mark.parametrize("task", ["linear", pytest.param("knn", marks=pytest.mark.slow)])
def test_the_mean_and_spread_are_those_of_separate_fits_on_the_drawn_images(masked_folder, task):
    model, size = "untrained:test_vit", {"data.probe_size": (32, 32), "task": task}
    found = runs.evaluate(model, {**size, "data.root": masked_folder, "labels": 3, "draws": 2})
    train, val = ([(s.image(i), s.labels(i)) for i in range(len(s))] for s in open_layout(masked_folder).splits(0, 0))
    scores = []
    for draw in range(2):
        drawn = sorted(np.random.default_rng((0, draw)).choice(len(train), 3, replace=False))
        data = DatasetData([train[index] for index in drawn], val)
        scores.append(runs.evaluate(model, {**size, "data": data}).metrics["probe/miou"])
    tolerance = 1e-9 if task == "linear" else 0.08  # knn's crops follow from an image's index
    assert found.metrics["probe/miou"] == pytest.approx(statistics.fmean(scores), abs=tolerance)
    assert found.metrics["probe/miou_std"] == pytest.approx(statistics.stdev(scores), abs=tolerance)
    assert (found.details["train_images"], found.metrics["probe/draws"]) == (3, 2)


@pytest.mark.parametrize(("flags", "message"), [({"labels": 13}, "only 12"), ({"labels": 0}, "at least 1")])
def test_a_count_that_cannot_be_drawn_is_refused(masked_folder, flags, message):
    with pytest.raises(UserError, match=message):
        runs.evaluate("untrained:test_vit", {"data.root": masked_folder, **flags})
