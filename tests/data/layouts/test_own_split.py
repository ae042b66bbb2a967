"""Copies of a set's own validation and test images are not trained or fitted on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scenes import save_all, scene

from dclfw import DatasetData, FolderData
from dclfw.base.errors import UserError
from dclfw.data.layouts.detect import open_layout
from dclfw.data.related import related_groups

MASK = np.repeat(np.arange(96, dtype=np.uint8)[None] // 48, 72, axis=0)


def write(split, pictures):
    save_all(f"set/images/{split}", pictures)
    save_all(f"set/masks/{split}", {f"{Path(name).stem}.png": MASK for name in pictures})


def scenes(numbers):
    return {f"{number}.png": scene(number) for number in numbers}


def numbers(source):
    return {int(source.path(index).stem) for index in range(len(source))}


def test_copies_of_the_scored_split_are_left_out(cli):
    write("train", scenes(range(10)))
    write("val", {"20.png": scene(20), "21.jpg": scene(3), "22.png": scene(4)[:, ::-1]})
    write("test", {"30.png": scene(30), "31.png": scene(5)})
    train, val = FolderData("set").monitor_sources
    assert (numbers(train), len(val)) == (set(range(10)) - {3, 4, 5}, 3)
    assert len(FolderData("set", hold_out="name").sources.train) == 10
    result = cli("evaluate", "untrained:test_resnet", "--data.root", "set", "--data.probe_size", "[32,32]", "--json")
    assert [json.loads(result.out)[key] for key in ("split", "train_images", "images")] == ["test", 9, 2]
    assert "set/images/train/5.png is of set/images/test/31.png" in result.err


def test_copies_of_test_images_move_no_image_of_the_hold_out():
    write("train", scenes(range(10)))
    train, val = map(numbers, FolderData("set").sources)
    write("test", {"30.jpg": scene(min(train)), "31.png": scene(31)})
    assert list(map(numbers, FolderData("set").sources)) == [train - {min(train)}, val]


def test_with_a_monitor_root_no_copy_of_its_images_or_of_val_is_trained_on():
    write("train", scenes([0, 1]))
    write("val", scenes([2, 3]))
    save_all("big/train", scenes(range(8)))
    save_all("big/val", {"20.jpg": scene(7)})
    assert numbers(FolderData("big", monitor_root="set").sources.train) == {0, 1, 4, 5, 6}


def test_of_too_many_to_decode_those_with_masks_are_compared(monkeypatch):
    monkeypatch.setattr("dclfw.data.related.budget.MOST_COMPARED", 32)
    save_all("set/images/train", scenes(range(30, 62)))
    write("train", {"7.png": scene(7), "8.png": scene(8), "9.jpg": scene(7)})
    write("val", {"20.png": scene(20), "21.jpg": scene(8)})
    assert numbers(FolderData("set").sources.train) == {7, 9, *range(30, 62)}
    assert related_groups(open_layout(Path("set")).images("train")).tolist() == [*range(34), 32]


def test_of_too_many_to_decode_the_equal_files_are_left_out(monkeypatch):
    monkeypatch.setattr("dclfw.data.related.budget.MOST_COMPARED", 4)
    monkeypatch.setattr("dclfw.data.related.equal_files.checksum_of", lambda file: 0)
    write("train", scenes(range(10)))
    write("val", scenes([20, 21]))
    shutil.copy("set/images/train/7.png", "set/images/val/21.png")
    assert numbers(FolderData("set").sources.train) == set(range(10)) - {7}


@pytest.mark.parametrize(("count", "lengths"), [(2, [1, 1]), (4, [2, 2]), (6, [4, 2]), (12, [10, 2])])
def test_one_folder_for_both_splits_gets_a_hold_out(count, lengths):
    write("a", scenes(range(count)))
    named = {f"{split}_{kind}": f"{kind}/a" for split in ("train", "val") for kind in ("images", "masks")}
    data = FolderData("set", **named)
    for train, val, *_ in (data.monitor_sources, data.images.layout.benchmark(objects=False)):
        assert [len(train), len(val)] == lengths
        assert numbers(train) | numbers(val) == set(range(count))
    assert len(data.images.layout.notes) == 1


def test_one_image_for_both_splits_is_refused_until_it_is_asked_for():
    write("train", scenes([0]))
    write("val", scenes([0]))
    with pytest.raises(UserError, match=r"--data\.hold_out name"):
        FolderData("set").check()
    with pytest.raises(UserError, match="Add another training image"):
        DatasetData([(scene(0), MASK)], [(scene(0), MASK)]).probe_batches()
    assert list(map(len, FolderData("set", hold_out="name").monitor_sources)) == [1, 1]


@pytest.mark.parametrize("count", [2, 12])
def test_a_still_camera_keeps_the_splits_that_it_was_given(count):
    write("train", {f"{number}.png": scene(0) + np.uint8(number) for number in range(count)})
    write("val", {f"{number}.png": scene(0) + np.uint8(number) for number in range(12, 15)})
    train, val, split = open_layout(Path("set")).benchmark(objects=False)
    assert (len(train), len(val), split) == (count, 3, "val")


def test_a_datasets_probe_is_fitted_on_no_copy_of_what_it_scores():
    items = [(scene(number), MASK) for number in range(12)]
    for val_items, lengths in ((items[:3], [9, 3]), (items, [10, 2])):
        data = DatasetData(items, val_items)
        sums = [{int(source.image(i).sum()) for i in range(len(source))} for source in data.monitor_sources]
        assert set.isdisjoint(*sums)
        assert [len(data.sources.train), *map(len, sums)] == [12, *lengths]


@pytest.mark.parametrize(("most", "trained"), [(None, [0, 2, 3, 5]), (2, [0, 3])])
def test_a_dataset_is_trained_on_no_copy_of_its_val_dataset(most, trained):
    items = [scene(number) for number in range(6)]
    data = DatasetData(items, [items[1], items[4][:, ::-1]], batch_size=2, max_images=most)
    assert sorted(index for batch in data.train_dataloader() for index in batch.ids.tolist()) == trained


def test_copies_are_found_in_colors_of_one_brightness():
    colors = np.array([(200, 40, 40), (40, 40, 200)], np.uint8)
    stripe = np.roll(MASK, 20, axis=1)
    save_all("set", {"a.png": colors[MASK], "b.png": colors[stripe], "c.png": colors[MASK]})
    assert related_groups(open_layout(Path("set")).images("train")).tolist() == [0, 1, 0]
