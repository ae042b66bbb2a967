"""The same set gives the same labels and runs in every command, whichever tool has written it."""

from pathlib import Path

import numpy as np
import pytest

import input_kinds as kinds
from dclfw import FolderData, runs
from support import MINIATURE


@pytest.mark.parametrize("write", kinds.ALL)
def test_each_image_has_its_classes(write):
    write()
    images = FolderData("set").images
    source = images.layout.images("train")
    images.choose_reading([source])
    assert (len(source), source.labelled) == (kinds.COUNT, True)
    for number in range(kinds.COUNT):
        assert np.array_equal(source.labels(number), kinds.truth(number))
        red = source.image(number)[0].flatten()
        assert np.corrcoef(red, kinds.picture(number)[..., 0].ravel())[0, 1] > 0.9
    assert dict(source.class_names) == (kinds.NAMES if write in kinds.NAMED else {})


@pytest.mark.slow
@pytest.mark.parametrize("write", [*kinds.ALL, *kinds.ONE_CLASS])
def test_every_command_runs(write):
    write()
    found = runs.data("set", run_dir="data").details
    assert sum(split["masks"] for split in found["splits"].values()) >= kinds.COUNT - 2
    classes = [0, kinds.ONE_CLASS[write]] if write in kinds.ONE_CLASS else [0, 1, 2]
    assert set(found["class_shares"]) == set(map(str, classes))
    small = {**MINIATURE, "data.root": "set", "model.encoder.name": "resnet10t", "probe.every_n_epochs": 0}
    model = runs.fit("folder", small, "run").directory / "checkpoints/last.ckpt"
    scored = runs.evaluate(model, {"data.root": "set", "data.probe_size": [96, 128]}, "scored")
    assert next(value for key, value in scored.metrics.items() if key.endswith("/miou")) > 0.5
    predicted = runs.predict(model, {"data.root": "set", "labels": 5, "scale": 1}, images="set", out="out")
    assert len([path for path in Path("out/masks").rglob("*.*") if path.name[0] != "."]) == kinds.COUNT
    assert predicted.details["scored"] == 3
    assert predicted.metrics["masks/miou"] > 0.6
