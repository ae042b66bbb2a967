"""Images as people have them, corrupt ones included."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from support import UNMEASURED, metrics, write_folder

SMALL = (
    *("--config", "folder", "--model.encoder.name", "test_resnet", "--vars.view", 32, "--data.batch_size", 4),
    *("--data.epoch_size", "null", "--data.probe_size", "[32, 32]", "--pictures.every_n_epochs", 0),
    *("--trainer.max_epochs", 1, "--wandb.mode", "disabled", "--data.root", "data"),
    *("--trainer.num_sanity_val_steps", 0),
)


def corrupt(root, *names):
    for name in names:
        path = root / "images" / name
        path.write_bytes(path.read_bytes()[:700] if name.startswith("train") else b"not an image")


def test_corrupt_files_are_named_counted_and_skipped(cli, tmp_path):
    corrupt(write_folder(tmp_path / "data", {"train": 11, "val": 5}), "train/3.jpg", "val/1.jpg")
    (tmp_path / "data/scan.dcm").touch()
    error = cli("fit", *SMALL, "--trainer.max_epochs", 2, "--data.max_unreadable", 0.2, "--run_dir", "a").err
    assert all(part in error for part in ("Training on 11 images", "1 .dcm files (scan.dcm)"))
    assert error.count("train/3.jpg:") == error.count("val/1.jpg:") == 1
    row = metrics("a")[1]
    assert (row["data/skipped"], row["features/pool_size"]) == (2, 4 * 4)
    assert row["probe/miou"] > 0.8, "color alone tells the classes apart, if each image kept its own mask"


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_too_many_corrupt_files_stop_the_run(cli, tmp_path, workers):
    corrupt(write_folder(tmp_path / "data", {"train": 12, "val": 4}), "train/3.jpg")
    command = ("fit", *SMALL, *UNMEASURED, "--data.num_workers", workers)
    assert "1 of 16 images cannot be read" in cli(*command, status=2).err


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_nothing_but_corrupt_files_stops_the_loader(cli, tmp_path, workers):
    corrupt(write_folder(tmp_path / "data", {"train": 12, "val": 4}), *(f"train/{index}.jpg" for index in range(12)))
    error = cli("fit", *SMALL, *UNMEASURED, "--data.num_workers", workers, status=2).err
    assert "in a row cannot be read" in error
    assert "Traceback" not in error


@pytest.mark.slow
@pytest.mark.parametrize("channels", [1, 5])
def test_gray_and_multispectral_images_train(cli, tmp_path, channels):
    write_folder(tmp_path / "data", {"train": 4, "val": 2})
    if channels == 5:
        for path in list(Path("data/images").glob("*/*.jpg")):
            np.save(path.with_suffix(".npy"), np.array(Image.open(path))[..., [0, 1, 2, 0, 1]])
            path.unlink()
    result = json.loads(cli("fit", *SMALL, "--data.channels", channels, "--json", "--run_dir", "a").out)
    assert result["probe/miou"] > 0.3
    assert torch.load("a/checkpoints/last.ckpt")["state_dict"]["encoder.model.conv1.0.weight"].shape[1] == channels
