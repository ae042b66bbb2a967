"""A frozen teacher's maps of whole images, kept on disk."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from dclfw.base import distributed
from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.base.files import replacing
from dclfw.data.source import ImageSource, identity_of
from dclfw.storage.cache import cache_dir
from dclfw.storage.format import FORMAT


class CachedMaps:
    """Gives each sample a network's map of its whole image, from a file, as the extra "whole_maps".

    A file is named after what is in its image, so runs and splits share it, and a changed image gets a new one.

    Args:
        network: A name that changes with the network's weights and the images' size.
        source: The images.
        indices: Those of them that will be asked for.
    """

    def __init__(self, network: str, source: ImageSource, indices: Iterable[int]) -> None:
        self.folder = cache_dir() / "teachers" / f"{FORMAT}-{network}"
        self._source = source.at_visit(0, 0)
        self._names = {index: identity_of(self._source, index) for index in indices}

    def __call__(self, source: ImageSource, index: int) -> dict[str, Tensor]:
        if index not in self._names:  # it only fills a batch or calibrates the student, and no target of it is used
            return {"whole_maps": torch.zeros(np.load(next(filter(Path.is_file, self.paths()))).shape).half()}
        try:
            return {"whole_maps": torch.from_numpy(np.load(self._path(index)))}
        except (OSError, ValueError, EOFError) as error:
            self._path(index).unlink(missing_ok=True)
            raise UserError(
                f"The teacher's cached map {self._path(index)} was removed or damaged. Run the same command to make it "
                "again and resume."
            ) from error

    def is_fixed(self, source: ImageSource) -> bool:
        """Tell whether the images are the same at every visit. Those of a Dataset with random transforms are not."""
        other = source.at_visit(1, 1)
        return other is source or all(identity_of(other, index) == name for index, name in self._names.items())

    def paths(self) -> set[Path]:
        return set(map(self._path, self._names))

    def fill(self, compute: Callable[[ImageSource, int], Tensor]) -> None:
        """Compute the maps that have no file yet. The ranks share the work, and then each sees to its own disk."""
        for share in (slice(distributed.rank(), None, distributed.world_size()), slice(None)):
            missing = [index for index in list(self._names)[share] if not self._path(index).is_file()]
            for index in tqdm(missing, "Teacher's maps", unit="image", disable=not missing or distributed.rank() > 0):
                try:
                    maps = compute(self._source, index).half().cpu().numpy()
                    with replacing(self._path(index), shared=True) as file:
                        np.save(file, maps)
                except UnreadableImageError:  # the loader skips it, and says so
                    continue
                except OSError as error:
                    raise UserError(
                        f"Cannot write to {self.folder}: {error.strerror}. Set DCLFW_CACHE to another folder, or "
                        "--model.teacher.cache_gb 0."
                    ) from error
            distributed.gather_lists([])  # waits for the others

    def _path(self, index: int) -> Path:
        return self.folder / f"{self._names[index]}.npy"


def make_room(kept: set[Path], each: int, limit: float) -> None:
    """Delete the oldest cached maps until the cache, with ``kept`` at ``each`` bytes, fits into ``limit`` bytes."""
    others = {path: path.stat() for path in (cache_dir() / "teachers").glob("*/*.npy") if path not in kept}
    total = each * len(kept) + sum(status.st_size for status in others.values())
    for path in sorted(others, key=lambda path: others[path].st_mtime):
        if total <= limit:
            break
        path.unlink(missing_ok=True)
        total -= others[path].st_size
