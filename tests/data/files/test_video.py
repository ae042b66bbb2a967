"""Which frames a video gives, and where they are kept."""

import hashlib
import io
import os
import zlib
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from dclfw import FolderData, UserError, runs
from dclfw.data.files.unpacking import unpacked
from input_kinds import made, picture, save
from support import MINIATURE


def short_digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def test_frames_that_the_cache_has_are_used(tmp_path):
    video = tmp_path / "a.mp4"
    video.write_text("never decoded")
    os.environ["DCLFW_CACHE"] = str(tmp_path / "cache")
    clip = tmp_path / "cache/frames" / short_digest(f"1 {video} 2.0 as shown") / f"clip-{short_digest('a.mp4')}"
    clip.mkdir(parents=True)
    (clip / ".source").write_text(f"13 {video.stat().st_mtime_ns} {zlib.crc32(b'never decoded')}")
    Image.new("RGB", (8, 8)).save(clip / "000000.jpg")
    assert list(unpacked(video, 2.0).folder.rglob("*.jpg")) == [clip / "000000.jpg"]


def test_frames_need_a_cache_that_can_be_written(tmp_path):
    (tmp_path / "a.mp4").touch()
    os.environ["DCLFW_CACHE"] = str(tmp_path / "a.mp4")
    with pytest.raises(UserError, match="DCLFW_CACHE"):
        unpacked(tmp_path / "a.mp4", 2.0)


def encoded(kind, codec, seconds=3, title=None, aspect=None, turn=None, is_hd=False):
    """A video with a red corner at its top left."""
    pixels = np.zeros((48, 64, 3), np.uint8)
    pixels[:24, :32] = 200, 40, 40
    with av.open(content := io.BytesIO(), "w", format=kind) as file:
        file.metadata.update({"title": title} if title else {})
        stream = file.add_stream(codec, 25, width=64, height=48, pix_fmt="yuv420p")
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        if is_hd:
            stream.codec_context.colorspace = 1
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        frame = av.VideoFrame.from_ndarray(pixels).reformat(
            format="yuv420p", dst_colorspace="ITU709" if is_hd else None
        )
        for number in range(25 * seconds):
            frame.pts = number
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return content.getvalue()


def frames(name, content):
    Path(name).write_bytes(content)
    return [Image.open(path) for path in sorted(unpacked(Path(name), 2).folder.rglob("*.jpg"))]


def test_all_of_a_video_is_read():
    assert len(frames("a.avi", encoded("avi", "mpeg4", title="CafeX").replace(b"CafeX", b"Caf\xe9 "))) == 6
    assert len(frames("b.mts", 3 * encoded("mpegts", "mpeg2video"))) in (18, 19)


def test_frames_have_the_shape_and_the_colors_that_a_player_shows():
    assert frames("a.mp4", encoded("mp4", "mpeg4", aspect=Fraction(3, 2)))[0].size == (96, 48)
    assert frames("b.mp4", encoded("mp4", "libx264", is_hd=True))[0].getpixel((8, 8)) == pytest.approx(
        (200, 40, 40), abs=5
    )


@pytest.mark.parametrize("mirrors", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_frames_are_turned_and_mirrored(quarters, mirrors):
    (frame, *_) = frames("a.mp4", encoded("mp4", "mpeg4", 1, turn=(90 * quarters, mirrors)))
    expected = np.rot90([[True, False], [False, False]], quarters)[:, :: -1 if mirrors else 1]
    assert np.array_equal(np.array(frame.resize((2, 2), Image.Resampling.BOX))[..., 0] > 100, expected)


def test_thumbnails_do_not_replace_videos_and_other_pictures_are_asked_about():
    for name in "ab":
        made(f"set/{name}.mp4").write_bytes(encoded("mp4", "mpeg4"))
        save(f"set/{name}.jpg", picture(0))
    assert len(FolderData("set").images.layout.images("train")) == 12
    save("set/other.jpg", picture(1))
    with pytest.raises(UserError, match=r"--data\.videos true.*--data\.videos false"):
        FolderData("set").check()
    assert [len(FolderData("set", videos=own).images.layout.images("train")) for own in (True, False)] == [12, 3]


def test_a_videos_frames_get_masks_under_its_name():
    Path("a.mp4").write_bytes(encoded("mp4", "mpeg4", 1))
    runs.predict("untrained:resnet10t", {"data.video_fps": 3}, images="a.mp4", out="out", clusters=2)
    assert sorted(path.name for path in Path("out/masks/a.mp4").iterdir()) == [f"00000{n}.png" for n in range(3)]


@pytest.mark.slow
def test_videos_are_listed_trained_on_and_predicted():
    for name in range(4):
        with av.open(made(f"set/{name}.mp4"), "w") as file:
            stream = file.add_stream("mpeg4", 2, width=64, height=48)
            for number in range(4):
                file.mux(stream.encode(av.VideoFrame.from_ndarray(picture(4 * name + number))))
            file.mux(stream.encode())
    splits = runs.data("set", run_dir="data").details["splits"]
    assert sum(split["images"] for split in splits.values()) == 16
    run = runs.fit("folder", {**MINIATURE, "data.root": "set", "model.encoder.name": "resnet10t"}, "run").directory
    runs.predict(run, images="set", out="out", clusters=3)
    assert len(list(Path("out/masks").glob("*.mp4/*.png"))) == 16


def test_a_video_does_not_replace_labelled_frames_or_larger_photographs():
    made("set/pond.mp4").write_bytes(encoded("mp4", "mpeg4"))
    save("set/pond.jpg", picture(0).repeat(2, axis=0))
    with pytest.raises(UserError, match=r"--data\.videos true"):
        FolderData("set").check()
    Path("set/pond.jpg").rename("set/pond_0005.jpg")
    Path("set/pond_0005.txt").write_text("0 0.1 0.1 0.9 0.1 0.9 0.9")
    assert FolderData("set").images.layout.images("train").labelled
