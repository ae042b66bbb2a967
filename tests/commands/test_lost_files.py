"""No command loses the user's files, or ends in a traceback on a full disk."""

import errno
import itertools
import json
import os
import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dclfw import UserError, runs
from dclfw.base.ledger import Ledger
from dclfw.cli import main
from dclfw.datamodules.folder import FolderData
from support import BARE, SMALL_BARE, metrics, write_folder

MODEL = "untrained:test_resnet"


def paint(path, value):
    Image.fromarray(np.full((64, 80), value, np.uint8)).save(path)


def values_in(path):
    return set(np.array(Image.open(path)).ravel().tolist())


def test_predict_keeps_masks_that_were_drawn_or_corrected_and_renews_its_own(masked_folder):
    def predict():
        overrides = {"data.root": masked_folder, "labels": 2, "data.max_unreadable": 1}
        return runs.predict(MODEL, overrides, images="photos/new", out="out")

    write_folder(Path("photos"), {"new": 4}, masks=False)
    predict()
    paint("photos/new/drawn.png", 0)
    for name in ("drawn", "0", "1"):
        paint(f"out/masks/{name}.png", 7)
    Image.new("RGB", (80, 64)).save("photos/new/0.jpg")
    Path("photos/new/1.jpg").write_bytes(b"")
    Image.new("RGB", (48, 32)).save("photos/new/2.jpg")
    Path("photos/new/3.jpg").write_bytes(b"")

    kept = predict().details["kept"]
    assert sorted(Path(path).stem for path in kept) == ["0", "1", "drawn"]
    assert [values_in(path) for path in kept] == [{7}] * 3
    assert Image.open("out/masks/2.png").size == (48, 32)
    assert not Path("out/masks/3.png").exists()


def test_embed_refuses_to_replace_a_changed_map():
    write_folder(Path("photos"), {"new": 2}, masks=False)
    runs.embed(MODEL, images="photos", out="out")
    np.save("out/dense/new/0.npy", np.arange(3))
    Image.new("RGB", (80, 64)).save("photos/new/0.jpg")
    with pytest.raises(UserError, match=r"0\.npy is not as dclfw wrote it"):
        runs.embed(MODEL, images="photos", out="out")
    assert np.load("out/dense/new/0.npy").tolist() == [0, 1, 2]


def test_embed_follows_the_content_of_images_that_were_swapped_with_their_times():
    Path("photos").mkdir()
    for name, value in (("a", 30), ("b", 220)):
        paint(f"photos/{name}.bmp", value)
        os.utime(f"photos/{name}.bmp", (1, 1))
    runs.embed(MODEL, images="photos", out="out")
    before = np.load("out/pooled.npy")
    for old, new in ("ac", "ba", "cb"):
        Path(f"photos/{old}.bmp").rename(f"photos/{new}.bmp")
    runs.embed(MODEL, images="photos", out="out")
    assert not np.array_equal(before[0], before[1])
    assert np.array_equal(np.load("out/pooled.npy"), before[::-1])


@pytest.mark.parametrize(("command", "subfolders"), [("predict", "masks overlays"), ("embed", "dense pca")])
def test_a_renamed_image_leaves_no_result_and_a_removed_one_keeps_it(cli, masked_folder, command, subfolders):
    """The first subfolder is a link, as to a larger disk."""
    Path("disk").mkdir()
    Path("out").mkdir()
    Path("out", subfolders.split()[0]).symlink_to(Path("disk").absolute())
    root = shutil.copytree(masked_folder, Path("set"))
    arguments, _ = commands_into("out", root)[command]
    cli(*arguments)
    renamed, removed, *others = sorted((root / "images/val").iterdir())
    renamed.rename(renamed.with_stem("new.name"))
    removed.unlink()
    cli(*arguments)
    for subfolder in subfolders.split():
        stems = {path.stem for path in Path("out", subfolder).glob("[!.]*")} - {"axes"}
        assert stems == {"new.name", removed.stem, *(path.stem for path in others)}


def commands_into(out, root):
    """Each command's arguments, and other flags with which it writes other results into the same folder."""
    images = ("--images", root / "images/val", "--out", out)
    small = ("--data.val_size", 4, "--data.train_size", 4)
    return {
        "fit": (("fit", *BARE, "--run_dir", out), ("--trainer.max_epochs", 2)),
        "predict": (("predict", MODEL, "--data.root", root, "--labels", 2, *images), ()),
        "embed": (("embed", MODEL, *images), ()),
        "evaluate": (
            ("evaluate", MODEL, "--data.root", root, "--data.probe_size", "[32, 32]", "--run_dir", out),
            ("--labels", 2, "--draws", 1),
        ),
        "inspect": (("inspect", "--config", "synthetic", *small, "--run_dir", out), ("--model.strategy.size", 5)),
        "data": (("data", root, "--run_dir", out), ()),
    }


def visible_files(folder):
    return [path for path in Path(folder).rglob("[!.]*") if path.is_file()]


@pytest.mark.parametrize("command", ["fit", "predict", "embed", "evaluate", "inspect", "data"])
def test_no_command_loses_a_file_that_is_in_the_place_of_one_of_its_outputs(masked_folder, command):
    """Each output in turn is edited after the command, or is there before it. A refusal is as good as going on."""

    def call(out, again=False):
        arguments, others = commands_into(out, masked_folder)[command]
        return main([str(word) for word in (*arguments, *(others if again else ()))])

    assert call("first") == 0
    outputs = [path.relative_to("first") for path in visible_files("first") if path.stem not in "1234"]
    assert outputs
    for name, was_written in itertools.product(outputs, (True, False)):
        shutil.rmtree("out", ignore_errors=True)
        if was_written:
            shutil.copytree("first", "out")
        mine = Path("first", name).read_bytes() + b"\n# mine" if was_written else b"mine"
        Path("out", name).parent.mkdir(parents=True, exist_ok=True)
        Path("out", name).write_bytes(mine)
        assert call("out", again=True) in (0, 2)
        assert mine in [path.read_bytes() for path in visible_files("out")], name


def test_a_second_evaluation_keeps_the_first_and_a_repeated_one_adds_nothing(cli, masked_folder):
    arguments, others = commands_into("out", masked_folder)["evaluate"]
    cli(*arguments)
    first = {path.name: path.read_bytes() for path in visible_files("out")}
    cli(*arguments)
    assert {path.name: path.read_bytes() for path in visible_files("out")} == first
    assert "linear_results-earlier-1.json" in cli(*arguments, *others).out
    assert {name: Path("out", name.replace(".", "-earlier-1.")).read_bytes() for name in first} == first
    assert json.loads(Path("out/linear_results.json").read_text())["train_images"] == 2


def test_a_run_that_was_copied_without_its_hidden_files_resumes_without_copies_of_its_checkpoints():
    runs.fit("synthetic", SMALL_BARE, "first")
    shutil.copytree("first", "copy", ignore=shutil.ignore_patterns(".*"))
    runs.fit("synthetic", {**SMALL_BARE, "trainer.max_epochs": 2}, "copy")
    assert sorted(metrics("copy")) == [0, 1]
    assert sorted(path.name for path in Path("copy/checkpoints").iterdir()) == ["last.ckpt", "previous.ckpt"]
    assert Path("copy/report.html").read_text() != Path("first/report.html").read_text()


@pytest.mark.parametrize("out", ["photos", "photos/new"])
def test_outputs_among_the_users_images_are_never_taken_for_images(cli, masked_folder, out):
    write_folder(Path("photos"), {"new": 4}, masks=False)
    Path("photos/notes.txt").write_text("So that the folder is not empty.")
    for command in ("inspect", "data", "evaluate", "evaluate"):
        cli(*commands_into(out, masked_folder)[command][0])
    assert [runs.embed(MODEL, images="photos", out=out).details["images"] for _ in range(2)] == [4, 4]
    assert sum(map(len, FolderData("photos").sources)) == 4


def test_predict_names_a_class_that_no_mask_holds():
    root = write_folder(Path("set"), {"train": 4})
    (root / "classes.txt").write_text("red\ngreen\nblue\nwater\n")
    result = runs.predict(MODEL, {"data.root": root}, images=root / "images/train/0.jpg", out="out")
    assert result.details["unlabelled_classes"] == ["water"]
    assert "water" in str(result.summary)


@pytest.mark.parametrize("command", ["predict", "embed", "evaluate", "inspect", "data"])
def test_a_full_disk_is_a_message_and_leaves_no_part_of_a_file(cli, masked_folder, monkeypatch, command):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    images = ("--images", masked_folder / "images/val", "--out", "out")
    flags = {
        "predict": (MODEL, "--data.root", masked_folder, "--labels", 2, *images),
        "embed": (MODEL, *images),
        "evaluate": (MODEL, "--data.root", masked_folder, "--data.probe_size", "[32, 32]", "--run_dir", "out"),
        "inspect": ("--config", "synthetic", "--data.val_size", 4, "--data.train_size", 4, "--run_dir", "out"),
        "data": (masked_folder, "--run_dir", "out"),
    }
    monkeypatch.setattr(os, "fsync", no_space)
    assert "No space left on device" in cli(command, *flags[command], status=2).err
    assert [path for path in Path("out").rglob("*") if path.is_file() and path.stat().st_size] == []


def test_a_folder_of_another_user_is_a_message(cli, masked_folder, monkeypatch):
    def denied(self, path, digest):
        raise PermissionError(errno.EACCES, "Permission denied", "out/.dclfw-files")

    arguments, others = commands_into("out", masked_folder)["evaluate"]
    cli(*arguments)
    monkeypatch.setattr(Ledger, "add", denied)
    assert "Permission denied" in cli(*arguments, *others, status=2).err


@contextmanager
def files_of_at_most(size):
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("kind", ["embed", "timm", "torchvision", "detectron2"])
def test_a_disk_that_fills_up_within_a_librarys_writer_is_a_message(kind):
    Image.new("RGB", (512, 512)).save("large.png")

    def write():
        if kind == "embed":
            return runs.embed(MODEL, images="large.png", out="out")
        return runs.export("untrained:resnet18", format=kind, out="out")

    with pytest.raises(UserError, match="Cannot write"), files_of_at_most(50_000):
        write()
    assert [path for path in Path().rglob("*") if path.stat().st_size == 50_000] == []
