"""Hugging Face's data sets are read as the plain files that they hold."""

from pathlib import Path

import numpy as np
import pytest
import torch

from dclfw import Crop, FolderData, UserError
from input_kinds import picture, save, truth, write_table


def batches(root):
    data = FolderData(root, batch_size=3, views={"a": Crop(16)}, hold_out="name")
    return torch.cat([batch.views[0].images for batch in data.train_dataloader()])


def test_the_order_and_the_views_are_those_of_plain_files():
    write_table("set/default/train/0000.parquet", [4, 2, 7], mask=None)
    write_table("set/default/train/0001.parquet", [0, 1, 3], mask=None)
    write_table("set/default/validation/0000.parquet", [5, 6], mask=None)
    save("set/figure.png", picture(9))
    for number in range(8):
        save(f"plain/{'val' if number in (5, 6) else 'train'}/leaf{number}.png", picture(number))
    assert torch.equal(batches("set"), batches("plain"))


@pytest.mark.parametrize("names", [None, "same.png", "../../{}.png"])
def test_no_name_loses_a_row_or_leaves_the_cache(names):
    write_table("set/train.parquet", range(4), names, mask="label_map")
    source = FolderData("set").images.layout.images("train")
    assert [np.array_equal(source.labels(number), truth(number)) for number in range(4)] == [True] * 4
    assert source.path(0).parent.name == "images"


def test_a_changed_file_is_unpacked_again_and_an_unchanged_one_is_not():
    write_table("set/train.parquet", range(4))
    first = FolderData("set").images.layout.images("train").path(0)
    time = first.stat().st_mtime_ns
    assert FolderData("set").images.layout.images("train").path(0).stat().st_mtime_ns == time
    write_table("set/train.parquet", range(1, 3))
    assert len(FolderData("set").images.layout.images("train")) == 2


def test_faulty_tables_are_named():
    write_table("set/one/train.parquet", range(2))
    write_table("set/two/train.parquet", range(2))
    with pytest.raises(UserError, match="several sets of Parquet files, in one, two"):
        FolderData("set").check()
    Path("set/one/train.parquet").write_text("version https://git-lfs")
    with pytest.raises(UserError, match=r"Cannot read set/one/train\.parquet"):
        FolderData("set/one").check()


def test_only_the_training_split_is_trained_on():
    for split, numbers in (("train", range(4)), ("eval", (4, 5)), ("ood", (6, 7))):
        write_table(f"set/data/{split}-00000.parquet", numbers)
    assert [len(source) for source in FolderData("set").images.layout.all_images()] == [4, 2]
