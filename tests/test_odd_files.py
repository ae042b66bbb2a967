"""Images as people have them, corrupt ones included."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageFile, ImageOps

from dclfw import UserError
from dclfw.data.decode import read_image
from support import metrics, write_folder

SMALL = (
    *("--config", "folder", "--model.encoder.name", "test_resnet", "--vars.view", 32, "--data.batch_size", 4),
    *("--data.epoch_size", "null", "--data.probe_size", "[32, 32]", "--pictures.every_n_epochs", 0),
    *("--trainer.max_epochs", 1, "--wandb.mode", "disabled", "--data.root", "data"),
)


def corrupt(root, *names):
    for name in names:
        path = root / "images" / name
        path.write_bytes(path.read_bytes()[:700] if name.startswith("train") else b"not an image")


def test_corrupt_files_are_named_counted_and_skipped(cli, tmp_path):
    corrupt(write_folder(tmp_path / "data", {"train": 40, "val": 5}), "train/3.jpg", "val/1.jpg")
    error = cli("fit", *SMALL, "--trainer.max_epochs", 2, "--run_dir", "a").err
    assert error.count("train/3.jpg:") == error.count("val/1.jpg:") == 1
    row = metrics("a")[1]
    assert (row["data/skipped"], row["features/pool_size"]) == (2, 4 * 4)
    assert row["probe/miou"] is not None


@pytest.mark.parametrize("workers", [0, 1])
def test_too_many_corrupt_files_stop_the_run(cli, tmp_path, workers):
    corrupt(write_folder(tmp_path / "data", {"train": 12, "val": 4}), "train/3.jpg")
    assert "1 of 16 images cannot be read" in cli("fit", *SMALL, "--data.num_workers", workers, status=2).err
    corrupt(tmp_path / "data", *(f"train/{index}.jpg" for index in range(12)))
    error = cli("fit", *SMALL, "--data.num_workers", workers, "--run_dir", "b", status=2).err
    assert "in a row cannot be read" in error
    assert "Traceback" not in error


def test_an_oversized_image_is_refused_from_its_header(tmp_path, monkeypatch):
    Image.new("1", (9000, 9000)).save("a.png")
    np.lib.format.open_memmap("a.npy", "w+", np.uint8, (9000, 9000))
    monkeypatch.setattr(ImageFile.ImageFile, "load", None)
    for name in ("a.png", "a.npy"):
        with pytest.raises(UserError, match="9000 x 9000 is over the limit"):
            read_image(tmp_path / name)


@pytest.mark.parametrize(
    "save",
    [
        lambda pixels: np.save("a.npy", pixels),
        lambda pixels: np.save("a.npy", pixels.transpose(2, 0, 1) / 65535),
        lambda pixels: tifffile.imwrite(
            "a.tif", pixels, photometric="minisblack", planarconfig="contig", metadata=None
        ),
        lambda pixels: tifffile.imwrite("a.tif", pixels.transpose(2, 0, 1), imagej=True),
    ],
)
def test_arrays_keep_their_channels(tmp_path, save):
    pixels = np.random.default_rng(0).integers(0, 65535, (20, 30, 5), dtype=np.uint16)
    save(pixels)
    np.testing.assert_allclose(read_image(next(tmp_path.glob("a.*"))).permute(1, 2, 0), pixels / 65535, atol=1e-6)


@pytest.mark.parametrize(
    ("array", "message"), [(np.full((4, 4), np.nan), "NaN"), (np.zeros(4), "shape"), (np.array([[{}]]), "Cannot read")]
)
def test_arrays_that_are_no_images(tmp_path, array, message):
    np.save("a.npy", array)
    with pytest.raises(UserError, match=message):
        read_image(tmp_path / "a.npy")


@pytest.mark.parametrize("channels", [1, 5])
def test_gray_and_multispectral_images_train(cli, tmp_path, channels):
    write_folder(tmp_path / "data", {"train": 4, "val": 2})
    for path in list(Path("data/images").glob("*/*.jpg")) * (channels == 5):
        np.save(path.with_suffix(".npy"), np.array(Image.open(path))[..., [0, 1, 2, 0, 1]])
        path.unlink()
    if channels == 5:
        assert "--data.channels 5" in cli("fit", *SMALL, "--run_dir", "b", status=2).err
    result = json.loads(cli("fit", *SMALL, "--data.channels", channels, "--json", "--run_dir", "a").out)
    assert result["probe/miou"] > 0.3
    assert torch.load("a/checkpoints/last.ckpt")["state_dict"]["encoder.model.conv1.0.weight"].shape[1] == channels


def test_the_odd_images_have_the_right_pixels(real_data):
    upright = [read_image(path).float() for path in sorted((real_data / "odd-images/exif-orientation").glob("*.jpg"))]
    assert len(upright) == 9
    assert max((image - upright[1]).abs().mean() for image in upright) < 5, "they differ by the number drawn on them"
    files = [path for path in (real_data / "odd-images/formats").iterdir() if path.suffix != ".txt"]
    assert len(files) == 40
    for path in files:
        found, picture = read_image(path).permute(1, 2, 0).numpy(), ImageOps.exif_transpose(Image.open(path))
        if picture.mode.startswith("I"):
            np.testing.assert_allclose(found[..., 1], np.array(picture) / 65535, atol=1e-6, err_msg=path.name)
        else:
            assert np.array_equal(found, np.array(picture.convert("RGBA"))[..., :3]), path.name
