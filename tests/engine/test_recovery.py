"""Resuming never destroys a run."""

import shutil
from pathlib import Path

import pytest
import torch

from dclfw import UserError
from dclfw.engine.resuming import find_start
from dclfw.engine.run_dir import RunDir
from dclfw.storage.history import read_history
from faults import LONGER, assert_identical, fault, script_the_probe
from support import TINY, UNMEASURED, metrics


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


def test_without_a_good_checkpoint_nothing_is_overwritten(cli, tiny_run):
    shutil.copytree(tiny_run, "a")
    for path in Path("a/checkpoints").iterdir():
        path.write_bytes(b"")
    with pytest.raises(UserError, match="damaged"):
        find_start(RunDir("a", "run"), None)
    shutil.rmtree("a/checkpoints")
    Path("a/metrics.csv").unlink()  # it is the history that tells of the results
    assert "other settings" in cli("fit", *TINY, "--model.strategy.size", 5, "--run_dir", "a", status=2).err
    assert read_history(Path("a")) == read_history(tiny_run)


def test_a_checkpoint_that_would_not_be_used_is_refused(tiny_run):
    with pytest.raises(UserError, match="--ckpt_path"):
        find_start(RunDir(str(tiny_run), "run"), str(tiny_run / "checkpoints/best.ckpt"))


def test_a_copied_run_keeps_its_best_checkpoint(cli, monkeypatch):
    script_the_probe(monkeypatch, lambda step: {2: 0.9, 4: 0.5, 6: 0.6}[step])
    command = ("fit", *TINY, "--trainer.num_sanity_val_steps", 0, "--data.val_size", 3, "--trainer.max_epochs", 3)
    cli(*command, *fault("term", 3), "--run_dir", "a", status=143)
    best = Path("a/checkpoints/best.ckpt").read_bytes()
    shutil.copytree("a", "b")
    cli(*command, "--run_dir", "b")
    assert [row["probe/miou"] for row in metrics("b").values()] == [0.9, 0.5, 0.6]
    assert Path("b/checkpoints/best.ckpt").read_bytes() == Path("a/checkpoints/best.ckpt").read_bytes() == best


def test_a_run_that_failed_in_its_first_step_takes_other_settings(cli, tiny_run):
    command = ("fit", *TINY, "--data.probe_images", 2, "--init_from", tiny_run, "--run_dir", "a")
    cli(*command, *fault("crash", 0), status=9)
    assert [path.name for path in Path("a/checkpoints").iterdir()] == ["best.ckpt"]
    assert "Starting from" in cli(*command, *UNMEASURED, "--data.batch_size", 4).err


def test_a_finished_run_gets_its_last_checkpoint_back(cli, tiny_run):
    last = shutil.copytree(tiny_run, Path("a")) / "checkpoints/last.ckpt"
    last.write_bytes(b"")
    cli("fit", *TINY, "--run_dir", "a")
    assert_identical("a", tiny_run)
