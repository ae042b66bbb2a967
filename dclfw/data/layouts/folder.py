"""Any folder of images, with or without splits and masks."""

from collections.abc import Iterable
from functools import cached_property
from itertools import repeat
from pathlib import Path

from dclfw.data.discovery.sorting import Named, SortedFiles
from dclfw.data.discovery.words import shards_of
from dclfw.data.files.listing import Listing, by_format, images_among, is_shard, paths_in
from dclfw.data.files.shards import ShardSource
from dclfw.data.files.source import FileSource, Paths
from dclfw.data.layouts.base import Layout
from dclfw.data.masks.source import MaskedSource, MaskOptions, MaskSet


class FolderLayout(Layout):
    """Images and masks as their folders' and files' names tell, or in the folders that the user has ``named``."""

    def __init__(self, root: Path, options: MaskOptions, named: Named, apart: Iterable[str] = ()) -> None:
        super().__init__(root)
        self._options, self._files = options, SortedFiles(root, named, options.are_wanted, apart)
        self._sources: dict[str, FileSource | None] = {}
        self.notes += self._files.notes

    def images(self, split: str) -> FileSource | None:
        if split not in self._sources:
            self._sources[split] = self._source(split)
        return self._sources[split]

    def describe(self) -> str:
        files, parts = self._files, []
        kind = "shards" if isinstance(self.images("train"), ShardSource) else "images"
        parts.append(f"{kind} in {', '.join(dict.fromkeys(base or './' for base in files.bases.values()))}")
        if files.masks:
            image, mask = min(files.masks.items())
            parts.append(f"masks such as {mask} for {image}")
        return "; ".join(parts)

    def left_out(self) -> dict[str, list[str]]:
        read = self._masks.files if self._files.masks else ()
        return {**by_format(name for name in self._files.others if name not in read), **self._files.left_out}

    @cached_property
    def _masks(self) -> MaskSet:
        masks = MaskSet(
            self.root, Paths(sorted(self._files.masks.values()), self.root), self._options, self._files.others
        )
        self.notes += masks.notes
        return masks

    def _source(self, split: str) -> FileSource | None:
        splits = self._files.images
        if not splits:
            images_among([], self.root, self.left_out())
        own = split if split in splits else "train"
        base, start = self._files.bases[own], len(self._files.bases[own])
        has_shards = is_shard(next(iter(splits[own].values()))[0])
        if split != own and not has_shards:
            return None
        folders = {folder[start:]: names for folder, names in splits[own].items()}
        names = Listing(folders, [], {}).files()
        if has_shards:
            if not base and "val" not in splits and shards_of("train", names):  # their names tell their splits
                names = shards_of(split, names) if split != "test" else []
            elif split != own:
                return None
            return ShardSource(self.root / base, names) if names else None
        masks = list(map(self._files.masks.get, paths_in(base, names), repeat(""))) if self._files.masks else []
        if not any(masks):
            return FileSource(Paths(names, self.root / base))
        return MaskedSource(Paths(names, self.root / base), Paths(masks, self.root), self._masks)
