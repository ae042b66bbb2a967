import errno
import gc
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from dclfw import TensorSource
from dclfw.data.source import identity_of
from dclfw.storage.cache import Cache

VALUES = {"a.npy": np.arange(3), "b/a.npz": {"x": np.arange(3)}, "a.safetensors": {"x": np.arange(3)}}


class Owner:
    pass


@pytest.fixture
def cache(monkeypatch):
    monkeypatch.setenv("DCLFW_CACHE", str(Path("cache").absolute()))
    return Cache("kind")


def counted(value):
    calls = []
    return calls, lambda: calls.append(1) or value


@pytest.mark.parametrize("name", VALUES)
def test_a_value_is_computed_once_and_again_if_its_file_is_damaged(cache, name):
    calls, compute = counted(VALUES[name])
    for _ in range(2):
        np.testing.assert_equal(cache.fetch(name, compute), VALUES[name])
    assert len(calls) == 1
    assert [path for path in cache.folder.rglob("*") if path.is_file()] == [cache.folder / name]
    whole = (cache.folder / name).read_bytes()
    for damaged in (b"", whole[: len(whole) // 2], whole[:-4], b"something else"):
        (cache.folder / name).write_bytes(damaged)
        np.testing.assert_equal(cache.fetch(name, compute), VALUES[name])
    assert len(calls) == 5


def test_an_outdated_value_is_replaced_and_a_passing_one_is_not_kept(cache):
    cache.write("a.npy", np.zeros(1))
    assert cache.fetch("a.npy", lambda: np.ones(1), is_current=lambda value: value[0] == 1) == 1
    assert cache.read("a.npy") == 1
    assert cache.fetch("b.npy", lambda: np.ones(1), is_lasting=lambda value: False) == 1
    assert not cache.has("b.npy")


def test_those_who_want_the_same_entry_wait_for_the_first(cache):
    calls = []

    def compute():
        calls.append(1)
        time.sleep(0.05)
        return np.array([len(calls)])

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: int(cache.fetch("a.npy", compute)[0]), range(4)))
    assert found == [1, 1, 1, 1]


@pytest.mark.parametrize("fault", ["closed", "full"])
def test_a_cache_that_cannot_be_written_only_costs_time(cache, monkeypatch, caplog, fault):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "closed":
        Path("cache").write_text("a file in the folder's place")
    else:
        monkeypatch.setattr(os, "fsync", no_space)
    calls, compute = counted(np.arange(3))
    cache.reserve(Owner(), ["a.npy"], 1, 1)
    for _ in range(2):
        assert cache.fetch("a.npy", compute).tolist() == [0, 1, 2]
    assert len(calls) == 2
    assert caplog.text.count("DCLFW_CACHE") == 1
    assert not list(Path().rglob("*.npy")) + list(Path().rglob(".a.npy*"))


def test_the_oldest_entries_that_nobody_has_reserved_make_room(cache):
    for age, name in enumerate("dcba"):
        cache.write(f"{name}.npy", np.zeros(100))
        os.utime(cache.folder / f"{name}.npy", (0, 1000 - age))
    size = (cache.folder / "a.npy").stat().st_size

    def left():
        return "".join(sorted(path.stem for path in cache.folder.glob("*.npy")))

    running, newcomer = Owner(), Owner()
    cache.reserve(running, ["a.npy"], size, 10 * size)
    assert left() == "abcd"
    cache.reserve(newcomer, ["new.npy"], size, 4 * size)
    assert left() == "acd"
    cache.reserve(newcomer, ["d.npy"], size, 0)
    assert left() == "ad"
    del running
    gc.collect()
    cache.reserve(Owner(), [], size, 0)
    assert left() == "d"


def test_room_is_made_on_a_disk_that_takes_no_reservation(cache, monkeypatch):
    def no_space(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    for name in ("old.npy", "wanted.npy"):
        cache.write(name, np.zeros(100))
    monkeypatch.setattr(Path, "write_text", no_space)
    cache.reserve(Owner(), ["wanted.npy"], 1, 0)
    assert (cache.has("old.npy"), cache.has("wanted.npy")) == (False, True)


def test_an_image_has_the_name_under_which_released_versions_cached_it():
    source = TensorSource(torch.arange(12, dtype=torch.uint8).view(1, 3, 2, 2))
    assert identity_of(source, 0) == "ebbadc1bea0078238523f0f7deaa0581"
