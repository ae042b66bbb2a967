"""Runs, studies, exports and heads that the two releases of format 1 left on disk."""

import csv
import json
import lzma
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from lightning import Trainer
from PIL import Image

from dclfw import DenseContrast, HealthMonitor, SyntheticData, load_backbone
from released import FORMAT1, assert_kept, copy, fingerprint, recorded
from support import metrics

STOPPED, BACKBONES, STUDIES = recorded("stopped.yaml"), recorded("backbones.yaml"), recorded("studies.yaml")
SECOND = recorded("d9baa07/expected.yaml")
MARK = 0.123456  # a score that no training gives, so that a result that was computed again shows


def slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


def table(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def resume(cli, run):
    """Resume a run by its own config, and check that its earlier rows stay."""
    before = metrics(run)
    assert "Resuming" in cli("fit", "--config", f"{run}/config.yaml", "--run_dir", run).err
    assert_kept(metrics(run), before)
    assert not list(Path(run).glob("metrics-with-notes*"))


@pytest.mark.parametrize("name", ["pixpro", *slow("synthetic", "selfpatch", "soco")])
def test_a_stopped_run_of_the_first_release_ends_as_if_it_never_stopped(cli, name):
    copy("blocks", "stopped")
    resume(cli, f"stopped/{name}")
    # That release counted a soft B's positives without their weights.
    expected = {key: value for key, value in STOPPED[name]["metrics"].items() if key != "pairs/per_patch"}
    assert_kept(metrics(f"stopped/{name}")[1], expected, tolerance=2e-3)


@pytest.mark.parametrize("name", ["folder", "distill"])
def test_a_stopped_run_of_the_second_release_ends_with_the_same_features(cli, name):
    copy("blocks", "exports", "d9baa07")
    run = f"d9baa07/{name}"
    assert_kept(fingerprint(load_backbone(run)), SECOND[name]["stopped"], tolerance=1e-4)
    resume(cli, run)
    assert_kept(fingerprint(load_backbone(run)), SECOND[name]["finished"], tolerance=2e-3)


def test_a_recipe_that_has_gained_a_setting_since_is_not_resumed_in_silence(cli):
    copy("blocks", "stopped")
    error = cli(*shlex.split(STOPPED["selfpatch"]["command"]), "--run_dir", "stopped/selfpatch", status=2).err
    assert "freeze_fully: False -> True" in error
    assert f"--config {Path('stopped/selfpatch/config.yaml').absolute()}" in error


def test_a_finished_run_is_validated_and_trained_on(cli):
    shutil.copytree(FORMAT1 / "checkpoints", "run/checkpoints")
    for name in ("config.yaml", "metrics.csv"):
        shutil.copy(FORMAT1 / name, "run")
    cli("validate", "--config", "run/config.yaml", "--ckpt_path", "run/checkpoints/last.ckpt", "--run_dir", "check")
    for key in ("val/loss", "pairs/bound", "features/effective_rank"):
        assert metrics("check")[0][key] == pytest.approx(metrics("run")[0][key], rel=1e-4)
    cli("fit", "--config", "run/config.yaml", "--trainer.max_epochs", 2, "--run_dir", "run")
    assert list(metrics("run")) == [-1, 0, 1]


def test_a_trainer_of_the_users_own_goes_on_from_a_released_checkpoint():
    path = FORMAT1 / "stopped/synthetic/checkpoints/last.ckpt"
    model = DenseContrast.load_from_checkpoint(path)
    trainer = Trainer(max_epochs=2, logger=False, enable_checkpointing=False, callbacks=[HealthMonitor()])
    trainer.fit(model, SyntheticData(train_size=12, val_size=5, batch_size=4), ckpt_path=path, weights_only=True)
    assert (trainer.global_step, model.progress) == (6, 1)


@pytest.mark.parametrize("name", BACKBONES)
def test_a_backbone_of_the_first_release_loads_with_the_same_features(name):
    copy("exports", "stopped")
    case = BACKBONES[name]
    for packed in Path(case["arguments"]["model"]).glob("*.xz"):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
    assert_kept(fingerprint(load_backbone(**case["arguments"])), case["features"], tolerance=1e-4)


def test_an_export_of_the_second_release_loads_with_the_same_features():
    assert_kept(fingerprint(load_backbone(FORMAT1 / "d9baa07/export")), SECOND["export"], tolerance=1e-4)


def test_a_head_gives_the_same_masks(cli):
    saved = FORMAT1 / "d9baa07/predicted"
    flags = ("--head", saved / "head.safetensors", "--images", FORMAT1 / "blocks/images/val", "--out", "new")
    cli("predict", FORMAT1 / "exports/timm_resnet", *flags)
    for index in range(5):
        old, new = (np.array(Image.open(folder / f"masks/{index}.png")) for folder in (saved, Path("new")))
        assert (old == new).mean() > 0.999


def test_a_folder_of_features_is_gone_on_with(cli):
    out = Path(shutil.copytree(FORMAT1 / "d9baa07/embedded", "out"))
    record = json.loads((out / "source.json").read_text())
    record["--images"] = str((FORMAT1 / "blocks/images/val").resolve())  # as if they had always been here
    (out / "source.json").write_text(json.dumps(record))
    before = np.load(out / "pooled.npy")
    cli("embed", FORMAT1 / "exports/timm_resnet", "--images", record["--images"], "--out", out)
    np.testing.assert_allclose(np.load(out / "pooled.npy"), before, atol=1e-4)


def test_an_evaluation_of_the_first_release_is_kept_beside_a_new_one(cli):
    Path("old").mkdir()
    shutil.copy(FORMAT1 / "configs/evaluate/default.yaml", "old/linear_config.yaml")
    flags = ("--data.root", FORMAT1 / "blocks", "--data.probe_size", "[32, 32]", "--run_dir", "old")
    cli("evaluate", FORMAT1 / "exports/timm_resnet", *flags)
    assert yaml.safe_load(Path("old/linear_config.yaml").read_text())["data"]["hold_out"] == "group"
    kept = Path("old/linear_config-earlier-1.yaml")
    assert kept.read_bytes() == (FORMAT1 / "configs/evaluate/default.yaml").read_bytes()


def test_a_comparison_whose_recipe_has_changed_is_refused_and_keeps_its_results(cli, launched):
    copy("d9baa07/comparison")
    before = {name: Path("d9baa07/comparison", name).read_bytes() for name in ("results.csv", "best.yaml")}
    error = cli(*shlex.split(SECOND["compare"]), "--data.noise=0.1", status=2).err
    assert "data.noise: 0.5 -> 0.1" in error
    assert {name: Path("d9baa07/comparison", name).read_bytes() for name in before} == before


def test_the_config_of_an_evaluation_gives_the_same_scores(cli):
    copy("blocks")
    saved = FORMAT1 / "d9baa07/evaluated"
    cli("evaluate", FORMAT1 / "exports/timm_resnet", "--config", saved / "linear_config.yaml", "--run_dir", "new")
    old, new = ([float(row["iou"]) for row in table(folder / "linear_classes.csv")] for folder in (saved, Path("new")))
    assert new == pytest.approx(old, abs=0.06), "the release scored only every fourth pixel of a row and a column"


@pytest.mark.parametrize(
    ("folder", "command"), [("comparison", STUDIES["compare"]["command"]), ("d9baa07/comparison", SECOND["compare"])]
)
def test_a_finished_comparison_is_not_trained_again(cli, launched, folder, command):
    copy(folder)
    before = table(f"{folder}/results.csv")
    cli(*shlex.split(command))
    assert launched == []
    for old, new in zip(before, table(f"{folder}/results.csv"), strict=True):
        assert (new["strategy"], new["probe/miou"]) == (old["strategy"], old["probe/miou"])


@pytest.mark.parametrize("wider", ["--seeds=2", "--trainer.max_epochs=2"])
def test_a_comparison_is_not_widened_with_another_definition_of_miou(cli, launched, wider):
    copy("d9baa07/comparison")
    before = {name: Path("d9baa07/comparison", name).read_bytes() for name in ("results.csv", "best.yaml")}
    assert "--accept_changes" in cli(*shlex.split(SECOND["compare"]), wider, status=2).err
    assert launched == []
    assert {name: Path("d9baa07/comparison", name).read_bytes() for name in before} == before


def test_a_comparison_that_is_scored_anew_can_be_widened(cli, launched):
    copy("d9baa07/comparison")
    cli(*shlex.split(SECOND["compare"]), "--accept_changes")
    cli(*shlex.split(SECOND["compare"]), "--seeds=2")
    assert len(launched) == 2
    assert Path("d9baa07/comparison/outdated/1/Identity-seed0/checkpoints/last.ckpt").is_file()


@pytest.mark.slow
def test_table1_computes_only_the_missing_cells(cli, launched):
    copy("table1")
    Path("table1/cells").rename("table1/runs")
    case, path = STUDIES["table1"], Path("table1/runs/plain-raw_pixels-0.05-0.json")
    cell = json.loads(path.read_text())
    cell["result"]["probe/accuracy"] = case["json"]["rows"][0]["probe/accuracy"]["0.05"]["mean"] = MARK
    path.write_text(json.dumps(cell))
    assert_kept(json.loads(cli(*shlex.split(case["command"])).out), case["json"], tolerance=2e-3)
    assert len(launched) == 2


QUICK = ("fit/folder", "evaluate/default")


@pytest.mark.parametrize("name", [*QUICK, *slow(*(n for n in recorded("configs/index.yaml") if n not in QUICK))])
def test_a_printed_config_means_the_same(cli, name):
    printed = cli(name.partition("/")[0], "--config", FORMAT1 / f"configs/{name}.yaml", "--print_config")
    found, expected = yaml.safe_load(printed.out), recorded(f"configs/{name}.yaml")
    expected["format"] = 2
    data = expected["data"].get("init_args", {})
    if "root" in data:
        data.update(channels=None, hold_out="position")
    assert_kept(found, expected)
