"""Turning video files into a folder of frames in the cache, through PyAV."""

import math
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from dclfw.base.errors import UserError, optional
from dclfw.data.files import formats
from dclfw.data.files.listing import survey
from dclfw.data.source import file_state
from dclfw.storage.cache import CACHE_VERSION, Cache, digest

_JPEG_QUALITY = 95
_USUAL_FRAME_RATE = 25  # for a video that states neither times nor a rate
_TIME_ROUNDING = 1e-6
_STAMP = ".source"  # the file in a clip's folder that tells which state of the video the clip shows


def frames_of(root: Path, fps: float) -> Path | None:
    """If ``root`` is a video, or a folder with videos and no images, return a folder in the cache with their frames.

    That folder has the subfolders of ``root``, and in them a clip for each video: a folder with ``fps`` frames of each
    second. Only videos that are new or have changed are read.
    """
    names = _videos(root)
    if not names:
        return None
    cache = Cache("frames")
    entry = _short_digest(f"{CACHE_VERSION} {root.resolve()} {fps}")
    folder = cache.folder / entry
    video_folder = root.parent if root.is_file() else root
    videos_by_clip = {folder / Path(name).parent / f"clip-{_short_digest(name)}": video_folder / name for name in names}
    try:
        with cache.locked(entry):
            folder.mkdir(parents=True, exist_ok=True)
            _update_clips(folder, videos_by_clip, fps)
    except OSError as error:  # unlike other entries, the frames are too many to be held in memory instead
        raise UserError(cache.complaint(error)) from error
    return folder


def _videos(root: Path) -> list[str]:
    """Return the paths of the videos from their folder, or no paths if there are images too."""
    if root.is_file():
        return [root.name] if formats.is_video(root.name) else []
    if not root.is_dir() or not _may_have_videos(root):
        return []
    listing = survey(root)
    if listing.folders:
        return []
    return [name for name in listing.others if formats.is_video(name)]


def _may_have_videos(root: Path) -> bool:
    """Tell whether a video is found before an image. So a large set of images is not listed twice."""
    for _, _, names in os.walk(root, followlinks=True):
        for name in names:
            if name.startswith("."):
                continue
            if formats.is_video(name):
                return True
            if formats.is_listed(name):
                return False
    return False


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
    av = optional("av", "video", "Reading videos")
    partial = clip.with_name(f".{clip.name}")
    partial.mkdir(parents=True, exist_ok=True)
    (partial / _STAMP).write_text(file_state(video))
    count = 0
    try:
        with video.open("rb") as file, av.open(file, options={"protocol_whitelist": "none"}) as container:
            if not container.streams.video:
                raise UserError(f"Cannot read the video {video}: it has no pictures. Repair or remove the file.")
            for picture in _pictures(container, fps):
                picture.save(partial / f"{count:06d}.jpg", quality=_JPEG_QUALITY)
                count += 1
    except av.FFmpegError as error:
        raise UserError(f"Cannot read the video {video}: {error.strerror}. Repair or remove the file.") from error
    if not count:
        raise UserError(f"The video {video} has no frames. Remove the file.")
    partial.rename(clip)


def _pictures(container: Any, fps: float) -> Iterator[Image.Image]:
    """Cut the time of an opened video into ``fps`` slots a second, and yield the first frame of each, upright."""
    stream = container.streams.video[0]
    next_slot = -math.inf
    for number, frame in enumerate(container.decode(stream)):
        seconds = frame.time
        if seconds is None:
            seconds = number / float(stream.guessed_rate or _USUAL_FRAME_RATE)
        slot = math.floor(seconds * fps + _TIME_ROUNDING)
        if slot >= next_slot:
            yield frame.to_image().rotate(frame.rotation, expand=True)
            next_slot = slot + 1


def _short_digest(text: str) -> str:
    return digest([text])[:16]
