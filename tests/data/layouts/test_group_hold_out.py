"""Hold-outs keep related images on one side."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from scenes import frames, save_all, scene, tiles

from dclfw import DatasetData, FolderData, NearbyFrame
from dclfw.data.layouts.detect import open_layout
from dclfw.storage import migrate

MASK = np.zeros((48, 64), np.uint8)


def stems(source):
    return [source.path(index).stem for index in range(len(source))]


def clips_in(source):
    return {stem.partition("_")[0] for stem in stems(source)}


def numbers(source):
    return [tuple(int(part.lstrip("rc")) for part in stem.split("_")[1:]) for stem in stems(source)]


def clips(count, length):
    return {f"clip{clip}_{n}.png": frame for clip in range(count) for n, frame in enumerate(frames(clip, length))}


def test_whole_clips_are_held_out_by_every_command_and_from_shards():
    save_all("set/images", clips(10, 4))
    save_all("set/masks", dict.fromkeys(clips(10, 4), MASK))
    Path("shards").mkdir()
    with tarfile.open("shards/0.tar", "w") as archive:
        archive.add("set/images", "")
    divisions = [FolderData("set", seed=seed).sources for seed in range(3)]
    divisions += [FolderData("shards").sources, FolderData("shards", monitor_root="set").monitor_sources]
    for train, val, *_ in [*divisions, open_layout(Path("set")).benchmark(objects=False)]:
        assert (len(train), len(val)) == (36, 4)
        assert clips_in(train).isdisjoint(clips_in(val))
    assert len({stems(val)[0] for _, val in divisions}) > 1
    train, val = FolderData("set", hold_out="name").sources
    assert clips_in(train) & clips_in(val)


def test_frames_without_masks_follow_their_clip():
    save_all("set/images", clips(6, 4))
    save_all("set/masks", {f"clip{clip}_1.png": MASK for clip in range(6)})
    data = FolderData("set")
    train, val = data.sources
    assert (len(train), len(val), val.labelled) == (16, 2, True)
    assert clips_in(train).isdisjoint(clips_in(val))
    assert stems(open_layout(Path("set")).benchmark(objects=False).scored) == stems(val)


def test_one_clip_gives_its_end_and_a_gap_that_no_partner_crosses():
    save_all("set", clips(1, 30))
    data = FolderData("set", partner=NearbyFrame(5))
    train, val = map(sorted, map(numbers, data.sources))
    assert val == [(27,), (28,), (29,)]
    assert (20,) <= train[-1] <= (23,), "frames up to three apart share a quarter or more"
    assert len(train) == train[-1][0] + 1
    assert data.companions("train")[1].table.max() < len(train)
    save_all("set", clips(1, 40))
    assert set(numbers(FolderData("set").sources.val)).isdisjoint(train)


@pytest.mark.parametrize(("stride", "apart"), [(48, 2), (16, 3)])
def test_one_scene_gives_a_block_that_touches_no_training_tile(stride, apart):
    save_all("set", {f"town_r{r}_c{c}.png": tile for (r, c), tile in tiles(0, 7, stride).items()})
    train, val = (np.array(numbers(source)) for source in FolderData("set", monitor_size=4).sources)
    assert len(val) == 4
    assert len(train) >= 30
    assert np.abs(train[:, None] - val).max(axis=2).min() >= apart


@pytest.mark.parametrize("name", ["15/{0}/{1}.png", "{0}/{1}.png"])
def test_a_web_map_gives_a_block_that_touches_no_training_tile(name):
    save_all("set", {name.format(998 + c, 700 + r): tile for (r, c), tile in tiles(0, 6).items()})
    train, val = (
        np.array([(int(path.parent.name), int(path.stem)) for path in map(source.path, range(len(source)))])
        for source in FolderData("set").sources
    )
    assert (len(train), len(val)) == (27, 4)
    assert np.abs(train[:, None] - val).max(axis=2).min() == 2


def test_two_still_scenes_are_not_cut_and_a_few_strays_do_not_stand_for_a_clip():
    save_all("still", {f"{word}_{n}.png": scene(len(word)) + np.uint8(n) for word in ("a", "bb") for n in range(5)})
    assert [len(clips_in(source)) for source in FolderData("still").sources] == [1, 1]
    save_all("mixed", {**clips(1, 30), **{f"{word}.png": scene(ord(word)) for word in "abcd"}})
    assert all("clip0" in clips_in(source) for source in FolderData("mixed").sources)


def test_unrelated_images_are_held_out_as_by_name_and_copies_go_with_their_originals():
    save_all("set", {f"{n}.png": scene(n) for n in range(30)})
    held_out = stems(FolderData("set").sources.val)
    assert held_out == stems(FolderData("set", hold_out="name").sources.val)
    save_all("set", {f"other {chr(65 + n % 26)}{'x' * (n // 26)}.png": scene(n)[:, ::-1] for n in range(30)})
    train, val = ({int(source.image(i).sum()) for i in range(len(source))} for source in FolderData("set").sources)
    assert train.isdisjoint(val)
    assert 2 <= len(val) <= 4


@pytest.mark.parametrize("count", [4, 16])
@pytest.mark.parametrize("kind", ["same", "moving", "flat", "noise"])
def test_a_few_simple_pictures_get_a_hold_out(kind, count):
    rng = np.random.default_rng(0)
    for n in range(count):
        mask = MASK + (np.arange(64) > 16 + 2 * n * (kind == "moving"))
        pictures = {"flat": np.full((48, 64, 3), 15 * n), "noise": rng.integers(0, 256, (48, 64, 3))}
        pixels = pictures.get(kind, np.array([(200, 40, 40), (90, 140, 230)])[mask])
        save_all("set", {f"images/img_{n}.png": pixels.astype(np.uint8), f"masks/img_{n}.png": mask})
    for train, val, *_ in (FolderData("set").monitor_sources, open_layout(Path("set")).benchmark(objects=False)):
        assert len(val) == 2
        assert len(train) >= count / 2
        assert set(stems(train)).isdisjoint(stems(val))


def test_a_datasets_copies_and_frames_stay_on_one_side():
    def sums(items, **arguments):
        sources = DatasetData(items, **arguments).sources
        return [{int(source.image(i).sum()) for i in range(len(source))} for source in sources]

    twice = 2 * [scene(n) for n in range(15)]
    assert set.isdisjoint(*sums(twice))
    assert not set.isdisjoint(*sums(twice, hold_out="position"))
    clip = frames(0, 30)
    assert sums(clip)[1] == {int(frame.sum()) for frame in clip[-3:]}


def test_an_older_run_on_a_dataset_keeps_its_split():
    assert migrate.checkpoint({"dclfw": {"format": 1, "hold_out": None}}, "it")["dclfw"]["hold_out"] == "position"
    saved = {"format": 1, "data": {"init_args": {"val_dataset": None}}}
    assert migrate.config(saved, "it")["data"]["init_args"]["hold_out"] == "position"


def test_the_data_command_names_the_groups_and_counts_copies_across_a_sets_own_split(cli):
    save_all("set/train", {**clips(2, 3), "a.png": scene(7), "b.png": scene(8)})
    save_all("set/val", {"c.png": scene(9), "d.jpg": scene(8)})
    related = json.loads(cli("data", "set", "--json").out)["related"]
    assert (related["groups"], related["grouped_images"], related["largest_group"]) == (2, 6, 3)
    assert related["copies"] == {"val": {"images": 1, "compared": 2, "example": ["set/val/d.jpg", "set/train/b.png"]}}
