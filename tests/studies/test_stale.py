"""A study never mixes work on old and new inputs, and loses none."""

import shutil
from pathlib import Path

import pytest
import torch

import dclfw
from dclfw import UserError, runs
from dclfw.config.request import Request
from dclfw.studies.basis import Basis
from dclfw.studies.kept_work import Work, on_the_same_inputs
from dclfw.studies.paper import table1
from support import SAME_COLUMN, SMALL, SMALL_BARE, write_folder

FOLDER = {
    **{"model.encoder.name": "test_resnet", "vars.view": 32, "data.batch_size": 4, "data.epoch_size": 8},
    **{"data.probe_size": (32, 32), "pictures.every_n_epochs": 0, "trainer.max_epochs": 1, "wandb.mode": "disabled"},
    **{"data.root": "data", "data.num_workers": 0, "trainer.num_sanity_val_steps": 0},
}


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("dclfw.reports.comparison_report._plots", lambda candidates: [])


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def swap(first, second):
    Path(first).rename("swapped")
    Path(second).rename(first)
    Path("swapped").rename(second)


def do_work(settings, recipe="folder", meanwhile=lambda: None):
    with on_the_same_inputs([Work(Path("c/job"), Basis(Request.of(recipe, settings)))], Path("c")):
        Path("c/job/result.json").write_text("1")
        meanwhile()


@pytest.mark.parametrize("halving", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_swapped_masks_are_refused_and_one_flag_trains_again_and_keeps_the_old_runs(launched, halving):
    def compare(**more):
        return runs.compare("folder", FOLDER | more, "c", strategies=["Identity"], seeds=1, halving=halving)

    write_folder(Path("data"), {"train": 4, "val": 2})
    first = compare().metrics["Identity"]["probe/miou"]
    before = files_in("c")
    swap("data/masks/val/0.png", "data/masks/val/1.png")
    with pytest.raises(UserError, match=r"(?s)validation images: 2 with other labels.*--accept_changes"):
        compare()
    assert (files_in("c"), len(launched)) == (before, 1)
    assert compare(accept_changes=True).metrics["Identity"]["probe/miou"] != first
    (kept,) = Path("c/outdated").rglob("last.ckpt")
    assert kept.read_bytes() == before[Path("c", *kept.parts[3:])]


@pytest.mark.slow
@pytest.mark.parametrize("halving", [False, True])
def test_a_plugin_may_gain_a_class_but_a_used_one_may_not_change(launched, halving):
    def compare(*names):
        settings = {**SMALL, "plugins": "mine.py", "trainer.max_epochs": 4, "trainer.check_val_every_n_epoch": 4}
        return runs.compare("synthetic", settings, "c", strategies=names, seeds=1, halving=halving)

    Path("mine.py").write_text(SAME_COLUMN)
    compare("Identity", "SameColumn")
    launched.clear()
    Path("mine.py").write_text(SAME_COLUMN + "\nclass Another(SameColumn):\n    pass\n")
    assert compare("Identity", "SameColumn", "Another").failures == []
    assert halving or launched == ["Another, seed 0,"]
    Path("mine.py").write_text(Path("mine.py").read_text().replace("==", "<="))
    with pytest.raises(UserError, match=r"the plugin mine\.py"):
        compare("Identity", "SameColumn", "Another")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"), [({"init_from": "untrained:test_vit"}, "init_from"), ({"trainer.max_epochs": 1}, "longer")]
)
def test_other_settings_are_refused_before_the_results_are_touched(launched, change, message):
    settings = {**SMALL_BARE, "trainer.max_epochs": 2}
    runs.compare("synthetic", settings, "c", strategies=["Identity"], seeds=1)
    before = files_in("c")
    with pytest.raises(UserError, match=message):
        runs.compare("synthetic", settings | change, "c", strategies=["Identity"], seeds=1)
    assert files_in("c") == before


@pytest.mark.parametrize("key", ["init_from", "pairs.reference"])
def test_a_models_folder_counts_by_its_weights(unlabelled, key):
    shutil.copytree(unlabelled / "start", "model")
    settings = {**FOLDER, "data.root": unlabelled / "images", key: "model"}
    do_work(settings)
    do_work({**settings, key: unlabelled / "start"})
    shutil.copytree(unlabelled / "other", "model", dirs_exist_ok=True)
    with pytest.raises(UserError, match=f"the weights of {key}"):
        do_work(settings)


def test_a_change_while_the_work_is_done_gives_no_results():
    write_folder(Path("data"), {"train": 4, "val": 2})
    with pytest.raises(UserError, match=r"(?s)changed while.*1 added"):
        do_work(FOLDER, meanwhile=lambda: shutil.copy("data/images/train/0.jpg", "data/images/train/new.jpg"))


def test_looking_at_a_live_part_leaves_it_as_it_was():
    projector = dclfw.MLP(8)
    Basis(Request.of("synthetic", {**SMALL, "model.projector": projector}))
    assert list(projector.parameters()) == []


def test_table1_notices_an_edited_config(launched, monkeypatch):
    monkeypatch.setattr(table1, "_NOISES", (0.2,))
    monkeypatch.setattr(table1, "_ROWS", ("raw pixels",))
    monkeypatch.setattr(table1, "_ENCODERS", {"plain": "A plain ViT"})

    def accuracy(size, **more):
        Path("small.yaml").write_text(f"data: {{train_size: 4, val_size: {size}, batch_size: 4}}")
        result = runs.reproduce("table1", {"seeds": 1, "workers": 1, **more}, "t", "small.yaml")
        return result.details["rows"][0]["probe/accuracy"]["0.2"]["mean"]

    first = accuracy(2)
    with pytest.raises(UserError, match=r"data\.val_size: 2 -> 3"):
        accuracy(3)
    assert first != accuracy(3, accept_changes=True) == accuracy(3)
    assert len(launched) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"init_from": "start", "pairs.reference": "other"}, "from trained weights"),
        ({"model.encoder": torch.nn.Conv2d(3, 4, 8, 8), "pairs.reference": "other"}, "from trained weights"),
        ({"model.teacher": "FrozenTeacher('other')", "model.projector.dim": None, "pairs.reference": "other"}, "circ"),
    ],
)
def test_halving_drops_nothing_by_an_agreement_that_does_not_hold(launched, unlabelled, flags, message):
    for name in ("start", "other"):
        shutil.copytree(unlabelled / name, name)
    settings = {**FOLDER, "data.root": unlabelled / "images", **flags}
    if "model.encoder" in flags:
        del settings["model.encoder.name"]
    with pytest.raises(UserError, match=f"{message}.*--data.monitor_root"):
        runs.compare("folder", settings, "c", strategies=["Identity", "Distance"], halving=True)
    assert launched == []


@pytest.mark.slow
def test_a_new_candidate_is_scored_on_the_images_that_the_earlier_ones_held_out(launched):
    write_folder(Path("data"), {"a": 12})
    runs.compare("folder", FOLDER | {"data.hold_out": "position"}, "c", strategies=["Identity"], seeds=1)
    runs.compare("folder", FOLDER, "c", strategies=["Identity", "Distance"], seeds=1)
    assert launched == ["Identity, seed 0,", "Distance, seed 0,"]
    assert "hold_out: position" in Path("c/Distance-seed0/config.yaml").read_text()
