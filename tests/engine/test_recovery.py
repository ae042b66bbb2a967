"""Resuming never destroys a run."""

import shutil
from pathlib import Path

import pytest
import torch

from faults import LONGER, assert_identical, fault
from support import TINY, metrics


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["cut", "a flipped byte", "deleted"])
def test_a_damaged_last_checkpoint_leads_to_the_newest_good_one(cli, damage):
    cli(*LONGER, "--run_dir", "whole")
    last = shutil.copytree("whole", Path("a")) / "checkpoints/last.ckpt"
    content = last.read_bytes()
    place = content.index(next(iter(torch.load(last)["state_dict"].values())).numpy().tobytes()[:64])
    last.write_bytes(content[:5000] if damage == "cut" else content[:place] + b"?" + content[place + 1 :])
    Path("a/checkpoints/best.ckpt").write_bytes(b"")
    if damage == "deleted":
        last.unlink()
    assert "goes on from previous.ckpt, at step 8" in cli(*LONGER, "--run_dir", "a").err
    assert_identical("a", "whole")


def test_a_run_from_before_max_images_does_not_go_on_with_fewer(cli, tiny_run):
    config = Path(shutil.copytree(tiny_run, "a")) / "config.yaml"
    before, _, after = config.read_text().partition("    max_images: null\n")
    assert after
    config.write_text(before + after)
    assert "data.max_images" in cli(*LONGER, "--data.max_images", 4, "--run_dir", "a", status=2).err


def test_without_a_good_checkpoint_nothing_is_overwritten(cli, tiny_run):
    shutil.copytree(tiny_run, "a")
    for path in Path("a/checkpoints").iterdir():
        path.write_bytes(b"")
    assert "it is damaged" in cli("fit", *TINY, "--run_dir", "a", status=2).err
    shutil.rmtree("a/checkpoints")
    assert "other settings" in cli("fit", *TINY, "--model.strategy.size", 5, "--run_dir", "a", status=2).err
    assert metrics("a") == metrics(tiny_run)


def test_a_checkpoint_that_is_not_used_is_mentioned(cli, tiny_run):
    shutil.copytree(tiny_run, "a")
    assert (
        "--ckpt_path is not used" in cli("fit", *TINY, "--ckpt_path", "a/checkpoints/best.ckpt", "--run_dir", "a").err
    )


def test_a_copied_run_keeps_its_best_checkpoint(cli, monkeypatch):
    scores = iter([0.1, 0.9, 0.5, 0.6])
    monkeypatch.setattr("dclfw.metrics.probe.LinearProbe.compute", lambda probe: {"miou": next(scores)})
    cli(*LONGER, *fault("term", 7), "--probe.every_n_epochs", 1, "--run_dir", "a", status=143)
    best = Path("a/checkpoints/best.ckpt").read_bytes()
    shutil.copytree("a", "b")
    cli(*LONGER, "--probe.every_n_epochs", 1, "--run_dir", "b")
    assert [row["probe/miou"] for row in metrics("b").values()] == [0.1, 0.9, 0.5, 0.6]
    assert Path("b/checkpoints/best.ckpt").read_bytes() == Path("a/checkpoints/best.ckpt").read_bytes() == best


def test_a_table_that_a_spreadsheet_saved_resumes(cli, tiny_run):
    path = shutil.copytree(tiny_run, Path("a")) / "metrics.csv"
    path.write_text(path.read_text().replace(",", ";").replace(".", ",") + ";;;\n", "utf-8-sig")
    cli("fit", *TINY, "--trainer.max_epochs", 2, "--run_dir", "a")
    assert metrics("a") == {**metrics(tiny_run), 1: metrics("a")[1]}


def test_a_run_that_failed_in_its_first_step_takes_other_settings(cli, tiny_run):
    command = ("fit", *TINY, "--init_from", tiny_run, "--run_dir", "a")
    cli(*command, *fault("crash", 0), status=9)
    assert [path.name for path in Path("a/checkpoints").iterdir()] == ["best.ckpt"]
    assert "Starting from" in cli(*command, "--data.batch_size", 4).err


def test_a_finished_run_gets_its_last_checkpoint_back(cli, tiny_run):
    last = shutil.copytree(tiny_run, Path("a")) / "checkpoints/last.ckpt"
    last.write_bytes(b"")
    cli("fit", *TINY, "--run_dir", "a")
    assert_identical("a", tiny_run)
