"""What makes ImageNet load quickly: reduced decoding, the listing cache and tar shards."""

import io
import os
import tarfile

import pytest
import torch
from PIL import Image

from dclfw import Crop, FolderData, UserError
from dclfw.data import listing
from dclfw.data.batches import Batches
from dclfw.data.decode import open_image, read_image
from dclfw.data.labelled import FileSource, Paths
from dclfw.data.order import Request
from support import coordinate_image, metrics, miniature, spawn, weights, write_folder
from test_distributed import TWO, assert_same_runs


def coordinates(path, orientation=1):
    image = Image.fromarray((255 * coordinate_image(803, 601)).round().byte().permute(1, 2, 0).numpy())
    exif = Image.Exif()
    exif[0x0112] = orientation
    (image.rotate(90, expand=True) if orientation == 6 else image).save(path, quality=98, exif=exif)
    return path


@pytest.mark.parametrize(("shrink", "width"), [(0.5, 803), (1.99, 803), (2, 402), (7.9, 201), (100, 101)])
def test_a_jpeg_shrinks_by_no_more_than_it_may(tmp_path, shrink, width):
    picture = open_image(coordinates(tmp_path / "a.jpg", orientation=6))
    assert (picture.size, picture.decode(shrink).shape[2]) == ((803, 601), width)


@pytest.mark.parametrize("orientation", [1, 6])
def test_reduced_views_show_their_boxes_and_keep_their_draws(tmp_path, orientation):
    source = FileSource(Paths([coordinates(tmp_path / "a.jpg", orientation)]))
    reduced, full = (
        Batches(source, [Crop(32), Crop(16)], 0, reduce=reduce)[Request([0] * 8, range(8))] for reduce in (True, False)
    )
    for view, exact in zip(reduced.views, full.views, strict=True):
        assert not torch.equal(view.boxes, exact.boxes)
        torch.testing.assert_close(view.boxes, exact.boxes, atol=0.007, rtol=0)  # half of a reduced pixel
        steps = (torch.arange(view.images.shape[3]) + 0.5) / view.images.shape[3]
        for channel, line in enumerate((view.images[:, 0, 8], view.images[:, 1, :, 8])):
            expected = torch.lerp(view.boxes[:, channel, None], view.boxes[:, channel + 2, None], steps)
            torch.testing.assert_close(line / 255, expected, atol=0.025, rtol=0)


def age(root):
    for path in (root, *root.rglob("*")):
        os.utime(path, (1e9, 1e9))


def test_a_long_listing_is_kept_until_a_folder_changes(tmp_path, monkeypatch):
    root, walks, walk = write_folder(tmp_path / "data", {"a": 2, "b/é": 2}, masks=False), [], os.scandir
    os.environ["DCLFW_CACHE"] = str(tmp_path / "cache")
    monkeypatch.setattr(listing, "_WORTH_KEEPING", 3)
    age(root)
    names = listing.list_images(root)
    assert names == ["a/0.jpg", "a/1.jpg", "b/é/0.jpg", "b/é/1.jpg"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda path: walks.append(path) or walk(path))
        assert (listing.list_images(root), walks) == (names, [])
    (kept,) = tmp_path.glob("cache/listings/*.npz")
    kept.write_bytes(kept.read_bytes()[:100])
    assert listing.list_images(root) == names
    (root / "b/é/0.jpg").rename(root / "b/é/2.jpg")
    assert listing.list_images(root) == [*names[:2], "b/é/1.jpg", "b/é/2.jpg"]


def test_listing_needs_no_cache(tmp_path):
    (tmp_path / "file").touch()
    os.environ["DCLFW_CACHE"] = str(tmp_path / "file")
    assert listing.list_images(write_folder(tmp_path / "data", {"a": 1}, masks=False)) == ["a/0.jpg"]


def write_shard(path, images):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as shard:
        for image in images:
            shard.add(image, f"set/IMG.{image.stem}.mask.png")
            shard.add(image, f"set/IMG.{image.stem}.jpg")
            shard.addfile(tarfile.TarInfo(f"set/IMG.{image.stem}.cls"), io.BytesIO())


@pytest.fixture
def files(tmp_path):
    return write_folder(tmp_path / "files", {"train": 8, "val": 3}, masks=False)


def sharded(files, root, pattern):
    train = sorted(files.glob("train/*"))
    for name, images in (("train-0", train[:5]), ("train-1", []), ("train-2", train[5:])):
        write_shard(root / pattern.format(*name.split("-")), images)
    write_shard(root / pattern.format("validation", 0), sorted(files.glob("val/*")))
    return root


@pytest.mark.parametrize("pattern", ["{}/{}.tar", "in1k-{}-000{}.tar"])
def test_shards_give_the_images_of_their_files(files, tmp_path, pattern):
    root = sharded(files, tmp_path / "shards", pattern)
    age(root)
    for _ in ("indexed", "from the cache"):
        for source, split in zip(FolderData(str(root)).sources, ("train", "val"), strict=True):
            expected = [read_image(path) for path in sorted(files.glob(f"{split}/*"))]
            torch.testing.assert_close([source.image(index) for index in range(len(source))], expected, atol=0, rtol=0)


def test_shards_without_a_split_get_a_hold_out_and_a_stray_archive_is_ignored(files, tmp_path, caplog):
    write_shard(tmp_path / "shards/0.tar", sorted(files.glob("train/*")))
    train, val = FolderData(str(tmp_path / "shards")).sources
    assert (len(train), len(val)) == (6, 2)
    assert torch.equal(val.image(1), read_image(files / "train" / val.path(1).name[4:]))
    (files / "train/download.tar").write_text("never opened")
    assert len(FolderData(str(files)).sources.train) == 8
    assert "download.tar are not read" in caplog.text


@pytest.mark.parametrize(("length", "message"), [(3000, "whole, uncompressed"), (None, "hold no images")])
def test_a_bad_shard_is_named(files, tmp_path, length, message):
    shard = tmp_path / "shards/0.tar"
    write_shard(shard, sorted(files.glob("train/*")) if length else [])
    shard.write_bytes(shard.read_bytes()[:length])
    with pytest.raises(UserError, match=message):
        FolderData(str(shard.parent)).check()


@pytest.mark.slow
def test_shards_train_as_files_do_on_two_processes_and_resume(cli, files, tmp_path):
    def command(root, *flags):
        sgd = ("--model.optimizer", "SGD", "--model.optimizer.lr", 0.001, "--trainer.accelerator", "cpu")
        return ("fit", *miniature("ibot", root, {"trainer.max_epochs": 2}), *sgd, *flags)

    root = sharded(files, tmp_path / "shards", "{}/{}.tar")
    cli(*command(files, "--run_dir", "from-files"))
    spawn("-m", "dclfw", *command(root, *TWO, "--data.batch_size", 2, "--data.num_workers", 1, "--run_dir", "two"))
    assert_same_runs("from-files", "two")
    cli(*command(root, "--run_dir", "cut", "--trainer.max_time", "00:00:00:00"))
    assert list(metrics("cut")) != list(metrics("from-files"))
    cli(*command(root, "--run_dir", "cut"))
    torch.testing.assert_close(weights("cut"), weights("from-files"), atol=0, rtol=0)
