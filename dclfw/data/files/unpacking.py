"""Folders whose images are inside videos or Parquet files. They are unpacked into the cache, and read from there."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dclfw.base.errors import UserError
from dclfw.data.files import formats, parquet, video
from dclfw.data.files.listing import survey

_MANY_PICTURES = 10_000  # a folder with so many is one of pictures, and is not searched further
_THUMBNAIL_WORDS = ("thumb", "poster", "cover", "preview")
_LABEL_WORDS = ("mask", "label", "annot", "segment", "gt/")


class Unpacked(NamedTuple):
    """Where a root's images are."""

    folder: Path
    notes: Sequence[str] = ()
    titles: dict[str, str] | None = None
    """For each clip, by its path in the folder, the path of its video."""


def unpacked(root: Path, fps: float, uses_videos: bool | None = None) -> Unpacked:
    """Return the folder that has a root's images as files, which for pictures is the root itself.

    Args:
        root: A folder, a video or a Parquet file.
        fps: How many frames of each second of a video are used.
        uses_videos: Whether the videos are read and the pictures beside them are not. By default, the files tell.
    """
    if root.is_file():
        folder, pictures, others = root.parent, [], [root.name]
    elif root.is_dir() and (uses_videos or _has_containers(root)):
        listing = survey(root)
        folder, pictures, others = root, listing.files(), listing.others
    else:
        return Unpacked(root)
    left_out = [f"The {len(pictures)} picture(s) there, such as {pictures[0]}, are left out."] if pictures else []

    tables = [name for name in others if formats.is_parquet(name)]
    if tables and parquet.hold_images(folder, tables, len(pictures)):
        target, note = parquet.images_of(root, folder, tables, others)
        return Unpacked(target, [" ".join([note, *left_out])])
    videos = [name for name in others if formats.is_video(name)]
    if uses_videos is None:
        uses_videos = bool(videos) and _are_the_set(folder, videos, pictures, fps)
    if not uses_videos:
        return Unpacked(root)
    if not videos:
        raise UserError(f"There are no videos in {root}. Leave out --data.videos.")
    target, titles = video.frames_of(root, folder, videos, fps)
    note = f"The images are {fps:g} frames a second (--data.video_fps) of the {len(videos)} video(s) in {root}."
    return Unpacked(target, [" ".join([note, *left_out])], titles)


def _has_containers(root: Path) -> bool:
    """Tell whether a video or a Parquet file is found before many pictures. So a large set is not listed twice."""
    pictures = 0
    for _, _, names in os.walk(root, followlinks=True):
        visible = [name for name in names if not name.startswith(".")]
        pictures += sum(map(formats.is_listed, visible))
        if pictures > _MANY_PICTURES:
            return False
        if any(formats.is_video(name) or formats.is_parquet(name) for name in visible):
            return True
    return False


def _are_the_set(folder: Path, videos: Sequence[str], pictures: Sequence[str], fps: float) -> bool:
    """Tell whether the videos are the set, and not the pictures beside them. Refuse if either may be."""
    if not pictures:
        return True
    if any(word in picture.lower() for picture in pictures for word in _LABEL_WORDS):
        return False
    frames = 0.0
    for name in videos:
        frames += fps * video.seconds_of(folder / name)
        if frames > 2 * len(pictures):
            break
    else:
        return False  # the pictures may be these very frames
    stems = tuple(Path(name).stem.lower() for name in videos)
    others = [name for name in pictures if not _is_thumbnail(name.lower(), stems)]
    if others:
        raise UserError(
            f"{folder} has {len(videos)} video(s), and {len(others)} picture(s) such as {others[0]}. Give "
            "--data.videos true to use the videos' frames, or --data.videos false to use the pictures."
        )
    return True


def _is_thumbnail(picture: str, video_stems: tuple[str, ...]) -> bool:
    return Path(picture).name.startswith(video_stems) or any(word in picture for word in _THUMBNAIL_WORDS)
