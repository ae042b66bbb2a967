"""Turning video files into a folder of frames in the cache, through PyAV."""

import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from dclfw.base.errors import UserError, optional
from dclfw.data.source import file_state
from dclfw.storage.cache import CACHE_VERSION, Cache, digest

_JPEG_QUALITY = 95
_USUAL_FRAME_RATE = 25  # for a video that states neither times nor a rate
_BT709 = 1  # FFmpeg's number for the colors of HD video
_TIME_ROUNDING = 1e-6
_STAMP = ".source"  # the file in a clip's folder that tells which state of the video the clip shows


def frames_of(root: Path, video_folder: Path, names: Sequence[str], fps: float) -> tuple[Path, dict[str, str]]:
    """Return a folder in the cache with the frames of some videos, and each clip's video by the clip's path in it.

    That folder has the subfolders of ``video_folder``, and in them a clip for each video: a folder with ``fps`` frames
    of each second. Only videos that are new or have changed are read. ``root`` is what the user has named.
    """
    cache = Cache("frames")
    entry = _short_digest(f"{CACHE_VERSION} {root.resolve()} {fps} as shown")
    folder = cache.folder / entry
    titles = {(Path(name).parent / f"clip-{_short_digest(name)}").as_posix(): name for name in names}
    try:
        with cache.locked(entry):
            folder.mkdir(parents=True, exist_ok=True)
            _update_clips(folder, {folder / clip: video_folder / name for clip, name in titles.items()}, fps)
    except OSError as error:  # unlike other entries, the frames are too many to be held in memory instead
        raise UserError(cache.complaint(error)) from error
    return folder, titles


class Facts(NamedTuple):
    """A video's length, and the pixels of a frame. By default, those of a short clip in HD."""

    seconds: float = 10
    pixels: int = 1920 * 1080


def facts_of(video: Path) -> Facts:
    """Return what a video's header says, as far as it can be read."""
    with suppress(UserError), _opened(video) as container:
        if container.duration and (stream := container.streams.best("video")):
            return Facts(container.duration / 1e6, stream.width * stream.height)
    return Facts()


@contextmanager
def _opened(video: Path) -> Iterator[Any]:
    av = optional("av", "video", "Reading videos")
    try:
        with video.open("rb") as file:
            options = {"protocol_whitelist": "none"}
            with av.open(file, options=options, metadata_errors="ignore") as container:
                yield container
    except av.FFmpegError as error:
        raise UserError(f"Cannot read the video {video}: {error.strerror}. Repair or remove the file.") from error


def _update_clips(folder: Path, videos_by_clip: Mapping[Path, Path], fps: float) -> None:
    """Delete the clips whose video has changed or is gone, and write the clips that are missing."""
    for stamp in list(folder.rglob(_STAMP)):
        clip = stamp.parent
        if clip not in videos_by_clip or stamp.read_text() != file_state(videos_by_clip[clip]):
            shutil.rmtree(clip)
    missing = [clip for clip in videos_by_clip if not clip.is_dir()]
    for clip in tqdm(missing, "Reading videos", unit="video", disable=not missing):
        _write_clip(videos_by_clip[clip], clip, fps)


def _write_clip(video: Path, clip: Path, fps: float) -> None:
    """Write a video's frames into a hidden folder, which becomes the clip once it is whole."""
    partial = clip.with_name(f".{clip.name}")
    partial.mkdir(parents=True, exist_ok=True)
    (partial / _STAMP).write_text(file_state(video))
    count = 0
    with _opened(video) as container:
        if not container.streams.video:
            raise UserError(f"Cannot read the video {video}: it has no pictures. Repair or remove the file.")
        for picture in _pictures(container, fps):
            picture.save(partial / f"{count:06d}.jpg", quality=_JPEG_QUALITY)
            count += 1
    if not count:
        raise UserError(f"The video {video} has no frames. Remove the file.")
    partial.rename(clip)


def _pictures(container: Any, fps: float) -> Iterator[Image.Image]:
    """Cut the time of an opened video into ``fps`` slots a second, and yield the first frame of each."""
    stream = container.streams.best("video") or container.streams.video[0]
    step = 1 / float(stream.guessed_rate or _USUAL_FRAME_RATE)
    next_slot = -math.inf
    seconds, offset = -step, 0.0
    for frame in _frames(container, stream):
        if frame.time is None:
            seconds += step
        else:
            if frame.time + offset < seconds - step:  # the times begin anew where recordings were joined
                offset = seconds + step - frame.time
            seconds = frame.time + offset
        slot = math.floor(seconds * fps + _TIME_ROUNDING)
        if slot >= next_slot:
            yield _as_shown(frame, stream)
            next_slot = slot + 1


def _frames(container: Any, stream: Any) -> Iterator[Any]:
    """Yield a stream's frames. A damaged packet is passed over, as a player does."""
    av = optional("av", "video", "Reading videos")
    for packet in container.demux(stream):
        with suppress(av.InvalidDataError):
            yield from packet.decode()


def _as_shown(frame: Any, stream: Any) -> Image.Image:
    """Return a frame with the colors, the square pixels and the orientation that its file states."""
    aspect = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio or 1
    colorspace = "ITU709" if frame.colorspace == _BT709 else None
    picture = frame.to_image(width=max(1, round(frame.width * aspect)), src_colorspace=colorspace)
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return picture
    (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
    if a * d < b * c:  # it mirrors
        picture, a, b = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT), -a, -b
    return picture.rotate(-round(math.degrees(math.atan2(b, a))), expand=True)


def _short_digest(text: str) -> str:
    return digest([text])[:16]
