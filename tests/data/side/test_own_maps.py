"""An image never gets the map, mask or partner of another image that has its name."""

import os
from pathlib import Path

import numpy as np
import pytest
from scenes import save_all, scene

from dclfw import FolderData, NearbyFrame, Registered, UserError
from dclfw.data.files.source import FileSource, Paths
from dclfw.data.source import identity_of
from dclfw.data.views import proposals

BLANK = np.zeros((72, 96), np.uint8)


def write(*names, seed=0):
    """Write another picture under each name, and a blank one where the name is that of a map or mask."""
    is_map = [any(word in name for word in ("sam", "masks")) for name in names]
    save_all(".", {name: BLANK if is_map[n] else scene(seed + n) for n, name in enumerate(names)})


def maps_of(data, split):
    paths = data.companions(split)[0]["m"].paths
    return [os.path.relpath(paths[index]) for index in range(len(paths))]


def write_two_roots():
    write(
        *(f"big/{kind}/{name}.png" for kind in ("images", "sam") for name in ("train/2", "train/3", "val/0", "val/1"))
    )
    write(*(f"other/{kind}/{name}.png" for kind in ("images", "masks") for name in ("train/2", "val/0")), seed=50)


@pytest.mark.parametrize("root", ["big", "big/images/train"])
def test_the_monitored_images_do_not_get_the_roots_files(root):
    write_two_roots()
    for arguments in ({"maps": {"m": "big/sam"}}, {"partner": Registered("big/sam")}):
        with pytest.raises(UserError, match=r"big/sam/val/0\.png .*other/images/val/0\.png.*monitor_root"):
            FolderData(root, monitor_root="other", **arguments).check()


@pytest.mark.parametrize("text", ["sam", "*/sam/*"])
def test_each_root_can_have_its_own_maps(text):
    write_two_roots()
    write("other/sam/val/0.png", "other/sam/train/2.png")
    data = FolderData("big", monitor_root="other", maps={"m": text})
    assert maps_of(data, "train") == ["big/sam/train/2.png", "big/sam/train/3.png"]
    assert maps_of(data, "val") == ["other/sam/val/0.png"]
    Path("big/sam/train/2.png").unlink()
    with pytest.raises(UserError, match=r"other/sam/train/2\.png could be for"):
        FolderData("big", monitor_root="other", maps={"m": text}).check()


def test_a_test_images_map_is_not_taken_for_its_namesake():
    write("set/train/0.png", "set/val/1.png", "set/test/0.png", "sam/0.png", "sam/1.png")
    with pytest.raises(UserError, match=r"could be for .*test/0\.png or for .*train/0\.png"):
        FolderData("set", maps={"m": "sam"}).check()


@pytest.mark.parametrize(
    ("root", "images"), [("set", ["a/0", "a/1", "c/2", "c/3"]), ("set/c", ["b/2", "c/2", "c/3"])], ids=["in", "beside"]
)
def test_a_folder_of_maps_for_images_outside_the_set_is_not_taken(root, images):
    write(*(f"set/{name}.png" for name in images), "sam/a/0.png", "sam/a/1.png", "sam/b/2.png", "sam/b/3.png")
    with pytest.raises(UserError, match=r"sam/b/\d\.png is for an image in a folder called b"):
        FolderData(root, maps={"m": "sam"}).check()
    Path("sam/a").rename("sam/batch1")
    Path("sam/b").rename("sam/batch2")
    FolderData(root, maps={"m": "sam"}).check()


def test_two_formats_share_a_map_or_mask_only_if_they_are_one_picture():
    write("set/train/a.jpg", "set/train/a.tif", "set/val/b.jpg", "sam/a.png", "sam/b.png")
    with pytest.raises(UserError, match=r"named like a\.jpg\.png"):
        FolderData("set", maps={"m": "sam"}).check()
    write("sam/a.jpg.png", "sam/a.tif.png")
    assert maps_of(FolderData("set", maps={"m": "sam"}), "train") == ["sam/a.jpg.png", "sam/a.tif.png"]

    write("own/images/a.jpg", "own/images/a.tif", "own/images/b.jpg", "own/masks/a.png", "own/masks/b.png")
    with pytest.raises(UserError, match="different pictures"):
        FolderData("own").check()
    save_all("own/images", {"a.tif": scene(0)})
    assert sum(map(len, FolderData("own", maps={"m": "masks"}).monitor_sources)) == 3


def test_files_that_are_swapped_at_the_same_size_and_time_get_other_entries():
    write("a.bmp", "b.bmp")
    source = FileSource(Paths(["a.bmp"]))
    for name in ("a.bmp", "b.bmp"):
        os.utime(name, (0, 0))
    before = identity_of(source, 0), proposals._entry_name(source, range(1), None)
    Path("b.bmp").replace("a.bmp")
    assert identity_of(source, 0) != before[0]
    assert proposals._entry_name(source, range(1), None) != before[1]


def test_frames_without_any_clip_are_refused():
    write("a.png", "b.png")
    with pytest.raises(UserError, match="finds no clip"):
        NearbyFrame().among(FileSource(Paths(["a.png", "b.png"])))
