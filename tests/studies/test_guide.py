"""The studies of which measures predict mIoU."""

import csv
from pathlib import Path

import pytest

from dclfw import runs
from dclfw.reports.comparison import Candidate
from dclfw.studies.measures import guide, references

SMALL = {"data.probe_size": [64, 80], "wandb.mode": "disabled", "seeds": 1}
AGREEMENT, MIOU = "features/agreement", "probe/miou"


def table(result):
    with (result.directory / "results.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_the_guide_judges_each_measure_as_a_run_has_it_and_resumes(launched, masked_folder, unlabelled, monkeypatch):
    helper = f"local-dir:{unlabelled / 'start'}"  # in place of the download
    monkeypatch.setitem(guide.PAIRS["filtered by a reference"]["model.strategy.reference"], "name", helper)
    monkeypatch.setitem(guide.PAIRS["across images"], "data.partner", f"Retrieved('{unlabelled / 'start'}')")
    small = {**SMALL, "model.encoder.name": "test_resnet", "vars.view": 48, "data.epoch_size": 8}
    small |= {"data.root": masked_folder, "pairs.reference": unlabelled / "other"}
    result = runs.reproduce("guide", small)
    ((name, found),) = result.details["sets"].items()
    assert [found[part][AGREEMENT]["rows"] for part in ("all variants", "pairs only")] == [20, 11]
    assert {"features/dse", "features/pcr", "pairs/bound", "pairs/bound_estimate"} <= found["pairs only"].keys()

    own = result.directory / name / "Identity-seed0"
    checked = runs.validate(own / "config.yaml", {"probe.every_n_epochs": 1}, ckpt_path=own / "checkpoints/last.ckpt")
    for key in (MIOU, AGREEMENT):
        assert float(table(result)[0][key]) == pytest.approx(checked.metrics[key])

    launched.clear()
    (own / "measures.json").unlink()
    assert runs.reproduce("guide", small).summary == result.summary
    assert launched == ["Measuring Identity, seed 0,"]


@pytest.mark.slow
def test_every_group_of_runs_from_weights_is_measured(launched, masked_folder, unlabelled, models, monkeypatch):
    start, vit = str(unlabelled / "start"), str(models / "vit")
    monkeypatch.setattr(references, "REFERENCES", [start, vit])
    monkeypatch.setattr(references, "FINISHED", [start, vit])
    small = {"data.epoch_size": 8, "vars.view": 48, "model.encoder.name": "test_resnet"}
    taught = {"model.teacher.model": vit, "vars.teacher_patches": 12}
    groups = {
        "folder": references.Group("folder", start, [1e-3], small),
        "distill": references.Group("distill", start, [1e-3], {**small, **taught, "model.encoder.pretrained": False}),
        "adapt": references.Group("adapt", vit, [1e-3], {"data.epoch_size": 8, "vars.teacher_patches": 12}),
    }
    monkeypatch.setattr(references, "GROUPS", groups)
    rows = table(runs.reproduce("references", {**SMALL, "data.root": masked_folder}))
    assert [(row["group"], row["error"]) for row in rows] == [(name, "") for name in ("finished", "finished", *groups)]
    assert all(0 < float(row[key]) <= 1 for row in rows for key in (MIOU, f"agreement with {vit}"))
    scored = runs.score(start, {"data.root": masked_folder}).metrics
    assert float(rows[0]["features/pcr"]) == pytest.approx(scored["features/pcr"])


def test_a_measure_is_right_about_the_start_where_it_falls_and_rises_with_miou():
    def model(miou, agreement):
        return Candidate("", "", True, [{MIOU: miou, AGREEMENT: agreement}])

    trained = [model(0.6, 0.8), model(0.55, 0.4), model(0.4, 0.3), model(0.1, 0.2)]
    header, row = references.judged(trained, [model(0.5, 0.7)], {AGREEMENT: 1})
    assert [row[header.index(key)] for key in ("rho", "mIoU lost", "right about the start")] == [
        "+0.90",
        "0.0",
        "3 of 4",
    ]


@pytest.mark.parametrize("study", ["guide", "references"])
def test_images_without_masks_are_refused_before_any_run(cli, launched, unlabelled, study):
    assert "masks" in cli("reproduce", study, status=2).err
    assert "needs masks" in cli("reproduce", study, "--data.root", unlabelled / "images", status=2).err
    assert (launched, list(Path("runs").rglob("log.txt"))) == ([], [])
