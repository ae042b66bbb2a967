"""`evaluate` on the directory of a comparison."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image, ImageOps

from dclfw import UserError, runs
from hub_models import write_model
from support import write_folder

STRATEGIES = ["Neighborhood(3)", "Across(5)"]


@pytest.fixture
def compared(models, launched):
    """The settings of a finished comparison in "c", on the images in "set"."""
    shutil.copytree(models / "vit", "vit")
    settings = {"init_from": "vit", "data.root": write_folder(Path("set"), {"train": 6, "val": 3})}
    settings |= {"vars.view": [64, 80], "model.head.dim": 4, "model.head.centers": 12, "wandb.mode": "disabled"}
    settings |= {"pictures.every_n_epochs": 0, "probe.every_n_epochs": 0}
    runs.compare("frozen", settings, "c", strategies=STRATEGIES, seeds=1, workers=1)
    launched.clear()
    return settings


def evaluate(model="c", **settings):
    return runs.evaluate(model, {"data.root": "set", "data.probe_size": [64, 80], "labels": 3, "draws": 2, **settings})


def column(key):
    with Path("c/summary.csv").open() as file:
        return {row["candidate"]: float(row[key]) if row[key] else None for row in csv.DictReader(file)}


def test_each_run_and_the_start_get_the_score_that_they_get_alone(compared, launched):
    key = "evaluate/linear_miou_3_labels"
    result = evaluate()
    (run,) = Path("c").glob("Across*")
    alone = {"Across(5)": evaluate(run).score, "start": evaluate(compared["init_from"]).score}
    assert alone["start"] != alone["Across(5)"]
    assert {name: result.metrics[name][key] for name in alone} == pytest.approx(alone)
    assert column(key)["Across(5)"] == pytest.approx(alone["Across(5)"])
    assert "linear mIoU 3 labels" in Path("c/summary.tex").read_text()

    launched.clear()
    runs.compare("frozen", compared, "c", strategies=[*STRATEGIES, "Identity"], seeds=1, workers=1)
    assert column(key)["Identity"] is None
    assert column(key)["Across(5)"] == pytest.approx(alone["Across(5)"])
    assert "1 run(s) have no such score yet" in Path("c/report.html").read_text()
    evaluate()
    assert launched == ["Identity, seed 0,"] * 2
    assert column(key)["Identity"] > 0


def test_other_settings_give_another_column_and_other_masks_a_new_score(compared, launched):
    before = evaluate().metrics["Across(5)"]["evaluate/linear_miou_3_labels"]
    assert {"evaluate/linear_miou_3_labels", "evaluate/linear_miou_3_labels_2"} < set(
        evaluate(draws=1).metrics["start"]
    )
    for path in Path("set/masks/val").iterdir():
        with Image.open(path) as mask:
            ImageOps.mirror(mask).save(path)
    assert evaluate().metrics["Across(5)"]["evaluate/linear_miou_3_labels"] != before
    assert len(launched) == 9


def test_a_start_or_a_run_that_has_changed_is_never_shown_with_an_old_score(compared):
    before = evaluate().metrics["start"]["evaluate/linear_miou_3_labels"]
    write_model(Path("vit"), seed=1)
    with pytest.raises(UserError, match="Its start vit has changed"):
        evaluate()
    runs.compare("frozen", {**compared, "accept_changes": True}, "c", strategies=STRATEGIES, seeds=1, workers=1)
    assert "evaluate/" not in Path("c/summary.csv").read_text()
    assert evaluate().metrics["start"]["evaluate/linear_miou_3_labels"] == evaluate("vit").score != before

    (history,) = Path("c").glob("Across*/history.json")
    history.write_text(history.read_text() + "\n")
    with pytest.raises(UserError, match=r"Across.* has changed since the comparison ended"):
        evaluate()


def test_an_evaluation_that_scores_no_run_leaves_no_column(compared):
    with pytest.raises(UserError, match="only 6 labelled images"):
        evaluate(labels=7)
    with pytest.raises(UserError, match=r"No run .* too many patches"):
        evaluate(**{"data.probe_size": [9000, 9000]})
    assert evaluate(checkpoint="last").details["notes"][-1].startswith("linear_miou_3_labels is from")


def test_a_run_that_cannot_be_scored_stops_no_other(compared, cli):
    (run,) = Path("c").glob("Across*")
    shutil.rmtree(run / "checkpoints")
    out = cli("evaluate", "c", "--data.root", "set", "--task", "cluster", "--draws", 1, status=1).out
    assert "Across(5), seed 0, could not be scored" in out
    assert [name for name, score in column("evaluate/cluster_miou").items() if score is None] == ["Across(5)"]

    record = json.loads(Path("c/comparison.json").read_text())
    record["outcomes"][0]["folder"] = "../elsewhere"
    for text, message in ((json.dumps(record), "outside its directory"), ("{", "is damaged")):
        Path("c/comparison.json").write_text(text)
        with pytest.raises(UserError, match=message):
            evaluate()
    Path("c/comparison.json").unlink()
    with pytest.raises(UserError, match="Run its `dclfw compare` command again"):
        evaluate()
