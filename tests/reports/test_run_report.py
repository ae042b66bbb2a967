import math
import re
from pathlib import Path

import numpy as np
import pytest

from dclfw import runs
from dclfw.pictures.features import pca_picture
from dclfw.reports import run_report
from dclfw.reports.answer import Answer
from dclfw.reports.panels import CAPTIONS, CURVES, PICTURES
from support import write_folder

ANSWER = Answer(None, "<i>Unknown.", "<i>Try:", ["dclfw <i>"])


def report(history, directory="a", pictures=None):
    path = Path(directory, "report.html")
    texts = {"<i>": "<i>"}
    run_report.write_report(path, history, texts, texts, pictures or {}, "group: </pre><script>", False, ANSWER)
    return path.read_text()


def test_the_report_keeps_names_as_text():
    page = report({0: {"<i>/loss": 0.59054}}, "<b>a")
    assert "<h1>&lt;b&gt;a</h1>" in page
    assert "<script>" not in page
    assert "<i>" not in page
    assert "0.5905" in page


def test_the_curves_are_the_historys_finite_values(monkeypatch):
    figures, draw = [], run_report.to_pixels
    monkeypatch.setattr(run_report, "to_pixels", lambda figure: figures.append(figure) or draw(figure))
    history = {
        1: {"train/loss": 1.0, "val/loss": 2.0, "pairs/bound": math.inf, "probe/miou": 0.5},
        -1: {"val/loss": 4.0, "pairs/bound": math.inf, "probe/miou": 0.25},
        0: {"train/loss": 3.0, "val/loss": math.inf, "pairs/bound": math.inf},
    }
    assert report(history).count("<img") == len(figures) == 2
    assert {line.get_label(): line.get_xydata().tolist() for figure in figures for line in figure.axes[0].lines} == {
        "probe/miou": [[-1, 0.25], [1, 0.5]],
        "train/loss": [[0, 3], [1, 1]],
        "val/loss": [[-1, 4], [1, 2]],
    }


def test_every_panel_has_a_caption():
    assert CAPTIONS.keys() == {title for panels in CURVES.values() for title in panels} | set(PICTURES.values())
    pictures = dict.fromkeys(PICTURES, np.zeros((2, 2, 3), np.uint8))
    assert report({}, pictures=pictures).count("<img") == len(PICTURES)


def test_the_first_screen_has_the_curves_the_pairs_and_the_masks_with_their_classes(monkeypatch):
    root = write_folder(Path("set"), {"train": 8, "val": 4})
    (root / "classes.txt").write_text("sky\n<sea>\nland\n")
    legends, grids = [], []
    monkeypatch.setattr("dclfw.pictures.classes.add_legend", lambda _, __, names: legends.append(names))
    monkeypatch.setattr(
        "dclfw.callbacks.pictures.pca_picture", lambda *given: grids.append(given[1].shape) or pca_picture(*given)
    )
    settings = {"data.root": root, "data.epoch_size": 16, "trainer.max_epochs": 2, "wandb.mode": "disabled"}
    run = runs.fit("folder", {**settings, "model.encoder.name": "test_resnet", "data.probe_size": [32, 32]}, "run")
    first, _, folded = Path("run/report.html").read_text().partition("<details>")
    titles = ["Label error", "Eigenvalue", "Bound", "Patch confusion rate", "Loss", "Positive pairs", "Predictions"]
    assert re.findall(r"<figcaption>([^.]*)", first) == titles
    assert "features/effective_rank" in folded
    ious = dict(re.findall(r"<tr><td>([^<]*)</td><td>[^<]*</td><td>([^<]*)</td>", first))
    assert "1 &lt;sea&gt;" in ious
    assert np.mean(list(map(float, ious.values()))) == pytest.approx(run.metrics["probe/miou"], abs=0.005)
    assert legends[-1][1] == "<sea>"
    assert grids[-1][2:] == (12, 16)
