"""Tar shards, against the files that they hold."""

import pytest
import torch

from dclfw import FolderData, UserError
from image_files import age, loaded, sharded, write_shard
from support import write_folder


@pytest.fixture
def files(tmp_path):
    return write_folder(tmp_path / "files", {"train": 8, "val": 3}, masks=False)


@pytest.mark.parametrize("pattern", ["{}/{}.tar", "in1k-{}-000{}.tar"])
def test_shards_give_the_images_of_their_files(files, tmp_path, pattern):
    root = sharded(files, tmp_path / "shards", pattern)
    age(root)
    for _ in ("indexed", "from the cache"):
        for source, split in zip(FolderData(str(root)).sources, ("train", "val"), strict=True):
            expected = [loaded(path) for path in sorted(files.glob(f"{split}/*"))]
            torch.testing.assert_close([source.image(index) for index in range(len(source))], expected, atol=0, rtol=0)


def test_shards_without_a_split_get_a_hold_out_and_a_stray_archive_is_ignored(files, tmp_path, caplog):
    write_shard(tmp_path / "shards/0.tar", sorted(files.glob("train/*")))
    train, val = FolderData(str(tmp_path / "shards")).sources
    assert (len(train), len(val)) == (6, 2)
    assert torch.equal(val.image(1), loaded(files / "train" / val.path(1).name[4:]))
    (files / "train/download.tar").write_text("never opened")
    assert len(FolderData(str(files)).sources.train) == 8
    assert "1 shards beside image files (train/download.tar)" in caplog.text


@pytest.mark.parametrize(("length", "message"), [(3000, "whole, uncompressed"), (None, "hold no images")])
def test_a_bad_shard_is_named(files, tmp_path, length, message):
    shard = tmp_path / "shards/0.tar"
    write_shard(shard, sorted(files.glob("train/*")) if length else [])
    shard.write_bytes(shard.read_bytes()[:length])
    with pytest.raises(UserError, match=message):
        FolderData(str(shard.parent)).check()
