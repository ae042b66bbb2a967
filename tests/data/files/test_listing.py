import hashlib
import os

import numpy as np

from dclfw.data.files import listing
from dclfw.storage.cache import cache_dir
from image_files import age
from support import write_folder


def test_a_long_listing_is_kept_until_a_folder_changes(tmp_path, monkeypatch):
    root, walks, walk = write_folder(tmp_path / "data", {"a": 2, "b/é": 2}, masks=False), [], os.scandir
    os.environ["DCLFW_CACHE"] = str(tmp_path / "cache")
    monkeypatch.setattr(listing, "WORTH_KEEPING", 3)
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


def test_a_kept_listing_follows_a_link_that_starts_to_lead_somewhere(tmp_path, monkeypatch):
    root = write_folder(tmp_path / "data", {"a": 3}, masks=False)
    (root / "disk").symlink_to(tmp_path / "mounted")
    monkeypatch.setattr(listing, "WORTH_KEEPING", 3)
    for folder in (root, root / "a"):
        os.utime(folder, (1e9, 1e9))
    assert listing.survey(root).unread == {listing.DANGLING: ["disk"]}
    assert list(cache_dir().glob("listings/*.npz"))
    write_folder(tmp_path / "mounted", {"b": 1}, masks=False)
    assert listing.list_images(root)[3:] == ["disk/b/0.jpg"]


def test_a_listing_keeps_its_name_and_its_form_in_the_cache(tmp_path, monkeypatch):
    root = write_folder(tmp_path / "data", {"a": 3}, masks=False)
    os.environ["DCLFW_CACHE"] = str(tmp_path / "cache")
    monkeypatch.setattr(listing, "WORTH_KEEPING", 3)
    listing.survey(root)
    assert not list(tmp_path.glob("cache/listings/*.npz")), "a folder that has just changed may change again unnoticed"
    age(root)
    listing.survey(root)
    endings = ".avif .bmp .gif .jfif .jpeg .jpg .mpo .npy .pgm .png .ppm .tar .tif .tiff .webp"
    name = hashlib.sha256(f"1 survey {root} {endings.split()}".encode()).hexdigest()[:32]
    with np.load(tmp_path / f"cache/listings/{name}.npz") as entry:
        assert entry["states"].shape == (2, 3)
        assert {key: entry[key].tobytes() for key in entry if key != "states"} == {
            "paths": f"{root}\0{root}/a".encode(),
            "folders": b"/a/",
            "names": b"0.jpg/1.jpg/2.jpg",
            "others": b"",
            "runs and exports": b"",
            "folders that cannot be listed": b"",
            "links that lead nowhere": b"",
        }
