"""WebDataset's tar shards. Each is indexed once, and its images are then read by offset, in any order."""

import tarfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.data.files import decode, listing
from dclfw.data.files.source import FileSource, Paths

_PICTURES = {extension[1:] for extension in decode.EXTENSIONS - {".npy"}}


class ShardSource(FileSource):
    """The samples' images. An image's path is its shard's, followed by its name in there."""

    is_in_files = False

    def __init__(self, folder: Path, shards: Sequence[str]) -> None:
        progress = tqdm(shards, "Indexing shards", unit="shard", delay=2, leave=False)
        indexes = [_index((folder / shard).absolute()) for shard in progress]
        names = [listing.unpacked(index["names"]) for index in indexes]
        if not any(names):
            raise UserError(f"The shards in {folder} hold no images. A sample's image is named KEY.jpg or KEY.png.")
        paths = (f"{shard}/{name}" for shard, own in zip(shards, names, strict=True) for name in own)
        super().__init__(Paths(paths, folder))
        self._shards, self._ends = Paths(shards, folder), np.cumsum([len(own) for own in names])
        self._places = np.concatenate([index["places"] for index in indexes])

    def content(self, index: int) -> bytes:
        offset, size = self._places[index].tolist()
        try:
            with self._shards[int(np.searchsorted(self._ends, index, "right"))].open("rb") as shard:
                shard.seek(offset)
                return shard.read(size)
        except OSError as error:
            raise UnreadableImageError(f"Cannot read the image {self.path(index)}: {error.strerror}.") from error


def _index(shard: Path) -> listing.Arrays:
    def read() -> tuple[listing.Arrays, list[str]]:
        pictures: dict[tuple[str, str], tarfile.TarInfo] = {}
        try:
            with tarfile.open(shard, "r:") as archive:
                for member in archive:
                    folder, _, name = member.name.rpartition("/")
                    stem, _, extension = name.rpartition(".")
                    if member.isreg() and extension.lower() in _PICTURES and not name.startswith("."):
                        pictures.setdefault((folder, stem), member)
        except (tarfile.TarError, OSError) as error:
            raise UserError(f"Cannot read the shard {shard}: {error}. It must be a whole, uncompressed tar.") from error
        # KEY.mask.png beside KEY.jpg is a part of that sample, and not an image to train on.
        samples = [m for (folder, stem), m in pictures.items() if (folder, stem.rpartition(".")[0]) not in pictures]
        places = np.array([(member.offset_data, member.size) for member in samples], np.int64).reshape(-1, 2)
        return {"names": listing.packed([member.name for member in samples]), "places": places}, [str(shard)]

    return listing.cached(f"shard {shard}", read)
