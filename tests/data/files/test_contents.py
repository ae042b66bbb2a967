"""Files that are too many to read show an edit by their times, and may still be copied."""

import os
import shutil
from pathlib import Path

import pytest

from dclfw.data.files.contents import contents_of, differ


def record(folder):
    return contents_of(5, lambda index: Path(folder, str(index)))


@pytest.mark.parametrize("limit", ["_MOST_WHOLE_FILES", "_MOST_WHOLE_BYTES"])
def test_an_edit_of_equal_size_counts_but_no_kind_of_copy(limit, monkeypatch):
    monkeypatch.setattr(f"dclfw.data.files.contents.{limit}", 4)
    Path("set").mkdir()
    for index in range(5):
        Path("set", str(index)).write_text("old")
        os.utime(f"set/{index}", (0, 1000.5 if index else 1000))
    before = record("set")
    shutil.copytree("set", "with times")
    shutil.copytree("set", "with new times", copy_function=shutil.copyfile)
    for file in Path(shutil.copytree("set", "unpacked")).iterdir():
        os.utime(file, (0, 1000))
    for folder in ("set", "with times", "unpacked"):
        assert not differ(before, record(folder))
        Path(folder, "3").write_text("new")
        assert differ(before, record(folder))
    assert not differ(before, record("with new times"))
    Path("with new times/3").write_text("longer")
    assert differ(before, record("with new times"))


def test_a_copy_that_keeps_only_even_seconds_is_no_edit(monkeypatch):
    monkeypatch.setattr("dclfw.data.files.contents._MOST_WHOLE_FILES", 4)
    for folder, times in (("set", [1000.5, 1001.5, 1002.5, 1003.5, 1004.5]), ("zip", [1000, 1000, 1002, 1002, 1004])):
        Path(folder).mkdir()
        for index, time in enumerate(times):
            Path(folder, str(index)).write_text("old")
            os.utime(f"{folder}/{index}", (0, time))
    assert not differ(record("set"), record("zip"))
