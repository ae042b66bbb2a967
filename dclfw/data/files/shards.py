"""WebDataset's tar shards. Each shard is indexed once, and its images are then read by offset, in any order."""

import tarfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.data.files import formats
from dclfw.data.files.listing import paths_in
from dclfw.data.files.listing_cache import cached, packed, unpacked
from dclfw.data.files.source import FileSource, Paths
from dclfw.storage.cache import Arrays


class ShardSource(FileSource):
    """The images in some shards. An image's path is its shard's path, followed by its name in the shard.

    Args:
        folder: The folder of the shards.
        shards: The paths of the shards from that folder.
    """

    is_in_files = False

    def __init__(self, folder: Path, shards: Sequence[str]) -> None:
        paths = []
        ends = []
        places = []
        for shard in tqdm(shards, "Indexing shards", unit="shard", delay=2, leave=False):
            index = _index((folder / shard).absolute())
            paths += paths_in(f"{shard}/", unpacked(index["names"]))
            ends.append(len(paths))
            places.append(index["places"])
        if not paths:
            raise UserError(f"The shards in {folder} hold no images. A sample's image is named KEY.jpg or KEY.png.")
        super().__init__(Paths(paths, folder))
        self._shards = Paths(shards, folder)
        self._ends = np.array(ends)  # for each shard, the index after that of its last image
        self._places = np.concatenate(places)  # for each image, its offset and size in its shard

    def content(self, index: int) -> bytes:
        shard = self._shards[int(np.searchsorted(self._ends, index, "right"))]
        offset, size = self._places[index].tolist()
        try:
            with shard.open("rb") as file:
                file.seek(offset)
                return file.read(size)
        except OSError as error:
            raise UnreadableImageError(f"Cannot read the image {self.path(index)}: {error.strerror}.") from error


def _index(shard: Path) -> Arrays:
    """Return the "names" of a shard's images, and their "places": the offset and the size of each."""

    def read() -> tuple[Arrays, list[str]]:
        images = _images_in(shard)
        places = np.array([(image.offset_data, image.size) for image in images], np.int64).reshape(-1, 2)
        return {"names": packed([image.name for image in images]), "places": places}, [str(shard)]

    return cached(f"shard {shard}", read)


def _images_in(shard: Path) -> list[tarfile.TarInfo]:
    """Return the image of each sample in a shard."""
    pictures: dict[tuple[str, str], tarfile.TarInfo] = {}
    try:
        with tarfile.open(shard, "r:") as archive:
            for member in archive:
                folder, _, name = member.name.rpartition("/")
                stem, _, extension = name.rpartition(".")
                if member.isreg() and f".{extension.lower()}" in formats.PICTURES and not name.startswith("."):
                    pictures.setdefault((folder, stem), member)
    except (tarfile.TarError, OSError) as error:
        raise UserError(f"Cannot read the shard {shard}: {error}. It must be a whole, uncompressed tar.") from error
    # KEY.mask.png beside KEY.jpg is a part of that sample, and not an image to train on.
    return [member for (folder, stem), member in pictures.items() if (folder, stem.rpartition(".")[0]) not in pictures]
