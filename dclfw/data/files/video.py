"""Video files as a folder of frames, through PyAV."""

import hashlib
import math
import os
import shutil
from pathlib import Path

import filelock
from tqdm import tqdm

from dclfw.base.errors import UserError, optional
from dclfw.data.files.listing import READ, survey
from dclfw.storage.cache import CACHE_VERSION, cache_dir

_EXTENSIONS = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts")
_QUALITY = 95
_STAMP = ".source"  # the file in a clip's folder that tells which state of its video it shows


def frames_of(root: Path, fps: float) -> Path | None:
    """If ``root`` is a video, or a folder with videos and no images, return a folder in the cache with their frames.

    It has the same subfolders, and in them a folder for each video. Only videos that are new or have changed are read.
    """
    if not (videos := _videos(root)):
        return None
    start = root.parent if root.is_file() else root
    folder = cache_dir() / "frames" / _digest(f"{CACHE_VERSION} {root.resolve()} {fps}")
    wanted = {folder / Path(name).parent / f"clip-{_digest(name)}": start / name for name in videos}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_suffix(".lock")):
            for stamp in list(folder.rglob(_STAMP)):
                if stamp.parent not in wanted or stamp.read_text() != _state(wanted[stamp.parent]):
                    shutil.rmtree(stamp.parent)
            missing = [clip for clip in wanted if not clip.is_dir()]
            for clip in tqdm(missing, "Reading videos", unit="video", disable=not missing):
                _write_frames(wanted[clip], clip, fps)
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Set DCLFW_CACHE to another folder.") from error
    return folder


def _state(video: Path) -> str:
    return f"{video.stat().st_size} {video.stat().st_mtime_ns}"


def _videos(root: Path) -> list[str]:
    if root.is_file():
        return [root.name] * root.name.lower().endswith(_EXTENSIONS)
    if not root.is_dir() or not _may_have_videos(root):
        return []
    listing = survey(root)
    return [] if listing.folders else [name for name in listing.others if name.lower().endswith(_EXTENSIONS)]


def _may_have_videos(root: Path) -> bool:
    """Look only as far as the first image or video, so that a large set of images is not listed twice."""
    for _, _, names in os.walk(root, followlinks=True):
        for name in (name.lower() for name in names if name[0] != "."):
            if name.endswith(_EXTENSIONS) or name[name.rfind(".") :] in READ:
                return name.endswith(_EXTENSIONS)
    return False


def _write_frames(video: Path, clip: Path, fps: float) -> None:
    av, partial = optional("av", "video", "Reading videos"), clip.with_name(f".{clip.name}")
    partial.mkdir(parents=True, exist_ok=True)
    (partial / _STAMP).write_text(_state(video))
    count, due = 0, -math.inf
    try:
        with video.open("rb") as file, av.open(file, options={"protocol_whitelist": "none"}) as container:
            stream = container.streams.video[0]
            for number, frame in enumerate(container.decode(stream)):
                time = number / float(stream.guessed_rate or 25) if frame.time is None else frame.time
                if (slot := math.floor(time * fps + 1e-6)) >= due:
                    picture = frame.to_image().rotate(frame.rotation, expand=True)
                    picture.save(partial / f"{count:06d}.jpg", quality=_QUALITY)
                    count, due = count + 1, slot + 1
    except (av.FFmpegError, IndexError) as error:
        reason = getattr(error, "strerror", "it has no pictures")
        raise UserError(f"Cannot read the video {video}: {reason}. Repair or remove the file.") from error
    if not count:
        raise UserError(f"The video {video} has no frames. Remove the file.")
    partial.rename(clip)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
