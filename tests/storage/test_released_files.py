"""Runs, studies and exports that the first release left on disk."""

import csv
import json
import lzma
import shlex
from pathlib import Path

import pytest

from dclfw import load_backbone
from released import LOG_STEPS, assert_kept, copy, fingerprint, recorded, steps
from support import metrics

STOPPED, BACKBONES, STUDIES = recorded("stopped.yaml"), recorded("backbones.yaml"), recorded("studies.yaml")
MARK = 0.123456  # a score that no training gives, so that a result that was computed again shows


def table(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("by", ["command", "config"])
@pytest.mark.parametrize(
    "name", ["synthetic", "pixpro", *(pytest.param(name, marks=pytest.mark.slow) for name in ("selfpatch", "soco"))]
)
def test_a_run_stopped_within_an_epoch_ends_as_if_it_never_was(cli, name, by):
    copy("blocks", "stopped")
    case, run = STOPPED[name], f"stopped/{name}"
    before = metrics(run)
    command = shlex.split(case["command"]) if by == "command" else ("fit", "--config", f"{run}/config.yaml")
    cli(*command, *LOG_STEPS, "--run_dir", run)
    assert_kept(steps("step/loss"), case["remaining_losses"], tolerance=2e-3)
    assert_kept(metrics(run), before)
    assert_kept(metrics(run)[1], case["metrics"], tolerance=2e-3)


@pytest.mark.slow
def test_a_run_from_before_its_recipe_changed_resumes_again_and_can_be_branched(cli):
    copy("blocks", "stopped")
    command, run = shlex.split(STOPPED["selfpatch"]["command"]), "stopped/selfpatch"
    for _ in range(2):
        assert "Resuming" in cli(*command, "--run_dir", run).err
    cli(*command, "--ckpt_path", f"{run}/checkpoints/last.ckpt", "--trainer.max_epochs", 3, "--run_dir", "branch")
    assert "freeze_fully: true" not in Path("branch/config.yaml").read_text()
    checked = cli("validate", *command[1:], "--ckpt_path", f"{run}/checkpoints/last.ckpt", "--json")
    assert json.loads(checked.out)["val/loss"] == pytest.approx(metrics(run)[1]["val/loss"], rel=1e-5)


def test_a_released_checkpoint_is_inspected_in_a_sweep(cli):
    copy("stopped")
    command = [*shlex.split(STOPPED["synthetic"]["command"])[1:], "--sweep", "size=1,3", "--json"]
    found = json.loads(cli("inspect", *command, "--ckpt_path", "stopped/synthetic/checkpoints/last.ckpt").out)
    assert found["results"][1]["pairs/mu_k1"] == pytest.approx(0.590541, abs=1e-6)


@pytest.mark.slow
def test_new_seeds_of_a_released_comparison_get_the_recipe_that_it_began_with(cli, launched):
    copy("blocks", "stopped")
    Path("c").mkdir()
    Path("stopped/soco").rename("c/soco-seed0")
    flags = shlex.split(STOPPED["soco"]["command"])[2:]
    cli("compare", *flags, "--methods", "soco", "--seeds", 2, "--run_dir", "c")
    assert not any("Muon" in Path("c", name).read_text() for name in ("soco-seed1/config.yaml", "best.yaml"))


@pytest.mark.parametrize("name", BACKBONES)
def test_a_backbone_loads_with_the_same_features(name):
    copy("exports", "stopped")
    case = BACKBONES[name]
    for packed in Path(case["arguments"]["model"]).glob("*.xz"):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
    assert_kept(fingerprint(load_backbone(**case["arguments"])), case["features"], tolerance=1e-4)


@pytest.mark.slow
def test_a_finished_comparison_is_not_trained_again(cli, launched):
    copy("comparison")
    case, path = STUDIES["compare"], Path("comparison/Identity-seed0/metrics.csv")
    assert_kept(json.loads(cli(*shlex.split(case["command"])).out), case["json"], tolerance=1e-6)

    rows = table(path)
    rows[-1]["probe/miou"] = str(MARK)
    path.write_text("".join(",".join(cells) + "\n" for cells in (rows[0], *(row.values() for row in rows))))
    cli(*shlex.split(case["command"]))
    results = table("comparison/results.csv")
    assert set(case["columns"]) <= set(results[0])
    assert (results[0]["strategy"], float(results[0]["probe/miou"])) == ("Identity", MARK)


def test_table1_computes_only_the_missing_cells(cli, launched):
    copy("table1")
    Path("table1/cells").rename("table1/runs")
    case, path = STUDIES["table1"], Path("table1/runs/plain-raw_pixels-0.05-0.json")
    cell = json.loads(path.read_text())
    cell["result"]["probe/accuracy"] = case["json"]["rows"][0]["probe/accuracy"]["0.05"]["mean"] = MARK
    path.write_text(json.dumps(cell))
    assert_kept(json.loads(cli(*shlex.split(case["command"])).out), case["json"], tolerance=2e-3)
    assert set(case["columns"]) <= set(table("table1/results.csv")[0])
