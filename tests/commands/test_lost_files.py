"""No command loses the user's files, or ends in a traceback on a full disk."""

import errno
import os
import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dclfw import UserError, runs
from support import write_folder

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
    os.utime("photos/new/0.jpg", (1, 1))  # as a copy does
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
    os.utime("photos/new/0.jpg", (1, 1))
    with pytest.raises(UserError, match=r"0\.npy is not as dclfw wrote it"):
        runs.embed(MODEL, images="photos", out="out")
    assert np.load("out/dense/new/0.npy").tolist() == [0, 1, 2]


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
