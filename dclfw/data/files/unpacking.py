"""Folders whose images are inside videos or Parquet files. They are unpacked into the cache, and read from there."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.data.files import decode, formats, parquet, video
from dclfw.data.files.listing import survey

_MANY_PICTURES = 10_000  # a folder with so many is one of pictures, and is not searched further
_THUMBNAILS_PER_VIDEO = 2
_THUMBNAIL_WORD = re.compile(r"(?<![a-z])(thumb(nail)?|poster|cover|preview)s?(?![a-z])")
_LABEL_WORD = re.compile(r"(?<![a-z])(mask|label|annotation|segmentation|seg|gt)s?(?![a-z])")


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
        uses_videos = bool(videos) and _are_the_set(folder, videos, pictures, others, fps)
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


def _are_the_set(
    folder: Path, videos: Sequence[str], pictures: Sequence[str], others: Sequence[str], fps: float
) -> bool:
    """Tell whether the videos are the set, and not the pictures beside them. Refuse if either may be."""
    if not pictures:
        return True
    by_stem = {Path(name).stem.lower(): folder / name for name in videos}
    unlike = [name for name in pictures if Path(name).stem.lower() not in by_stem]
    labelled = {Path(name).stem for name in others if name.lower().endswith((".json", ".txt", ".xml"))}
    if any(_LABEL_WORD.search(name.lower()) or Path(name).stem in labelled for name in unlike):
        return False
    seconds = accumulate(video.facts_of(folder / name).seconds for name in videos)
    if not any(fps * total > 2 * len(pictures) for total in seconds):
        return False  # the pictures may be these very frames
    are_few = len(pictures) <= _THUMBNAILS_PER_VIDEO * len(videos)
    doubtful = next((name for name in pictures if not (are_few and _is_thumbnail(folder, name, by_stem))), None)
    if doubtful is not None:
        raise UserError(
            f"{folder} has {len(videos)} video(s), and {len(pictures)} picture(s) such as {doubtful}. Give "
            "--data.videos true to use the videos' frames, or --data.videos false to use the pictures."
        )
    return True


def _is_thumbnail(folder: Path, name: str, videos_by_stem: Mapping[str, Path]) -> bool:
    """Tell whether a picture is called a thumbnail, or is named after a video and no larger than its frames."""
    if _THUMBNAIL_WORD.search(name.lower()):
        return True
    stem = Path(name).stem.lower()
    own = videos_by_stem.get(stem) or videos_by_stem.get(re.sub(r"[-_. ][^-_. ]*$", "", stem))
    with suppress(UnreadableImageError):
        return own is not None and math.prod(decode.upright_size(folder / name)) <= video.facts_of(own).pixels
    return True
