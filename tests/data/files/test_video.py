"""Where a video's frames are kept. The tests of partners check what the frames show."""

import hashlib
import os
import zlib

import pytest
from PIL import Image

from dclfw import UserError
from dclfw.data.files.video import frames_of


def short_digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def test_frames_that_the_cache_has_are_used(tmp_path):
    video = tmp_path / "a.mp4"
    video.write_text("never decoded")
    os.environ["DCLFW_CACHE"] = str(tmp_path / "cache")
    clip = tmp_path / "cache/frames" / short_digest(f"1 {video} 2.0") / f"clip-{short_digest('a.mp4')}"
    clip.mkdir(parents=True)
    (clip / ".source").write_text(f"13 {video.stat().st_mtime_ns} {zlib.crc32(b'never decoded')}")
    Image.new("RGB", (8, 8)).save(clip / "000000.jpg")
    assert list(frames_of(video, 2.0).rglob("*.jpg")) == [clip / "000000.jpg"]


def test_frames_need_a_cache_that_can_be_written(tmp_path):
    (tmp_path / "a.mp4").touch()
    os.environ["DCLFW_CACHE"] = str(tmp_path / "a.mp4")
    with pytest.raises(UserError, match="DCLFW_CACHE"):
        frames_of(tmp_path / "a.mp4", 2.0)
