"""Single image files, tar shards and aged folders, for the tests of reading images."""

import io
import os
import tarfile
from pathlib import Path

from dclfw.core.pixel_values import Values
from dclfw.data.files.reading import Reading
from dclfw.data.files.source import FileSource, Paths


def loaded(path, channels=3, value_range=None):
    """One file's image as a loader gets it. With None for ``channels``, the file keeps its own."""
    source = FileSource(Paths([Path(path)]))
    source.reading = Reading(channels, Values(value_range))
    return source.image(0)


def age(root):
    for path in (root, *root.rglob("*")):
        os.utime(path, (1e9, 1e9))


def write_shard(path, images):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as shard:
        for image in images:
            shard.add(image, f"set/IMG.{image.stem}.mask.png")
            shard.add(image, f"set/IMG.{image.stem}.jpg")
            shard.addfile(tarfile.TarInfo(f"set/IMG.{image.stem}.cls"), io.BytesIO())


def sharded(files, root, pattern):
    train = sorted(files.glob("train/*"))
    for name, images in (("train-0", train[:5]), ("train-1", []), ("train-2", train[5:])):
        write_shard(root / pattern.format(*name.split("-")), images)
    write_shard(root / pattern.format("validation", 0), sorted(files.glob("val/*")))
    return root
