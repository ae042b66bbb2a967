"""Copies of a set's own validation and test images are not trained or fitted on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scenes import save_all, scene

from dclfw import DatasetData, FolderData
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
    assert (numbers(train), len(val)) == (set(range(10)) - {3, 4}, 3)
    assert len(FolderData("set", hold_out="name").sources.train) == 10
    result = cli("evaluate", "untrained:test_resnet", "--data.root", "set", "--data.probe_size", "[32,32]", "--json")
    assert [json.loads(result.out)[key] for key in ("split", "train_images", "images")] == ["test", 9, 2]
    assert "set/images/train/5.png is of set/images/test/31.png" in result.err


def test_of_too_many_to_decode_the_equal_files_are_left_out(monkeypatch):
    monkeypatch.setattr("dclfw.data.related.budget.MOST_COMPARED", 4)
    monkeypatch.setattr("dclfw.data.related.equal_files.checksum_of", lambda file: 0)
    write("train", scenes(range(10)))
    write("val", scenes([20, 21]))
    shutil.copy("set/images/train/7.png", "set/images/val/21.png")
    assert numbers(FolderData("set").sources.train) == set(range(10)) - {7}


@pytest.mark.parametrize(("count", "lengths"), [(1, [1, 1]), (4, [4, 4]), (12, [10, 2])])
def test_one_folder_for_both_splits_gets_a_hold_out_unless_it_is_tiny(count, lengths):
    write("a", scenes(range(count)))
    named = {f"{split}_{kind}": f"{kind}/a" for split in ("train", "val") for kind in ("images", "masks")}
    data = FolderData("set", **named)
    for train, val, *_ in (data.monitor_sources, data.images.layout.benchmark(objects=False)):
        assert [len(train), len(val)] == lengths
        assert numbers(train) | numbers(val) == set(range(count))
    assert len(data.images.layout.notes) == 1


def test_a_still_camera_keeps_the_splits_that_it_was_given():
    write("train", {f"{number}.png": scene(0) + np.uint8(number) for number in range(12)})
    write("val", {f"{number}.png": scene(0) + np.uint8(number) for number in range(12, 15)})
    train, val, split = open_layout(Path("set")).benchmark(objects=False)
    assert (len(train), len(val), split) == (12, 3, "val")


def test_a_datasets_probe_is_fitted_on_no_copy_of_what_it_scores():
    items = [(scene(number), MASK) for number in range(12)]
    for val_items, lengths in ((items[:3], [9, 3]), (items, [10, 2])):
        data = DatasetData(items, val_items)
        sums = [{int(source.image(i).sum()) for i in range(len(source))} for source in data.monitor_sources]
        assert set.isdisjoint(*sums)
        assert [len(data.sources.train), *map(len, sums)] == [12, *lengths]


def test_copies_are_found_in_colors_of_one_brightness():
    colors = np.array([(200, 40, 40), (40, 40, 200)], np.uint8)
    stripe = np.roll(MASK, 20, axis=1)
    save_all("set", {"a.png": colors[MASK], "b.png": colors[stripe], "c.png": colors[MASK]})
    assert related_groups(open_layout(Path("set")).images("train")).tolist() == [0, 1, 0]
