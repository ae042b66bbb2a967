"""The layout of any folder of images or shards, with or without splits and masks."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.discovery.named_folders import Named
from dclfw.data.discovery.sorting import SortedFiles
from dclfw.data.discovery.words import split_of_shard
from dclfw.data.files import formats, parts
from dclfw.data.files.dividing import Dividing, divided
from dclfw.data.files.listing import by_format, no_images_error, paths_in, paths_of
from dclfw.data.files.shards import ShardSource
from dclfw.data.files.source import FileSource, Paths
from dclfw.data.layouts.base import Layout
from dclfw.data.masks.pictures import PictureMasks
from dclfw.data.masks.source import MaskedSource, MaskFiles, MaskOptions, Masks
from dclfw.data.related.copies import show_the_same

_MOST_COMPARED_PAIRS = 128  # a whole set may be there in two formats


class _Split(NamedTuple):
    """One split's images, by their paths from its folder, and their masks by those from the root."""

    folder: Path
    names: list[str]
    masks: list[str]
    """An empty text for an image without a mask, or no texts at all."""


class FolderLayout(Layout):
    """Images and masks as their folders' and files' names tell. ``open_layout`` describes the arguments."""

    def __init__(
        self, root: Path, options: MaskOptions, named: Named, apart: Iterable[str], dividing: Dividing
    ) -> None:
        super().__init__(root)
        self._options = options
        self._files = SortedFiles(root, named, options, apart)
        self._dividing = dividing
        self._sources: dict[str, FileSource | None] = {}
        self.notes += self._files.notes

    def images(self, split: str) -> FileSource | None:
        if split not in self._sources:
            self._sources[split] = self._source(split)
        return self._sources[split]

    def describe(self) -> str:
        kind = "shards" if isinstance(self.images("train"), ShardSource) else "images"
        bases = dict.fromkeys(base or "./" for base in self._files.bases.values())
        description = f"{kind} in {', '.join(bases)}"
        if self._files.masks:
            image, mask = min(self._files.masks.items())
            description += f"; masks such as {mask} for {image}"
        return description

    def left_out(self) -> dict[str, list[str]]:
        used = {*self._files.masks.values(), *self._mask_set.used_files} if self._files.masks else set()
        others = [name for name in self._files.others if name not in used]
        return {**by_format(others), **self._files.left_out}

    def mask_notes(self) -> list[str]:
        return self._mask_set.fitting_notes if self._files.masks else []

    @cached_property
    def _mask_set(self) -> Masks:
        labelled = sorted(
            (mask, str(split.folder / name))
            for split in self._splits.values()
            for name, mask in zip(split.names, split.masks, strict=False)
            if mask
        )
        masks, images = Paths((mask for mask, _ in labelled), self.root), Paths(image for _, image in labelled)
        mask_set = self._files.reader(MaskFiles(self.root, images, masks, self._files.others), self._options)
        self.notes += mask_set.notes
        return mask_set

    @cached_property
    def _splits(self) -> dict[str, _Split]:
        """The images of each split. All are divided together, so that their pages are read alike."""
        files = {split: self._names(split) for split in self._files.images}
        paths = [path for split, names in files.items() for path in paths_in(self._files.bases[split], names)]
        masks = [self._files.masks.get(path, "") for path in paths] if self._files.masks else []
        images = divided(self.root, paths, self._dividing, lambda index: self._mask_of(paths[index]))
        self.notes += images.notes
        self.pages = images.pages
        splits = {}
        first = 0
        for split, names in files.items():
            base = self._files.bases[split]
            start, end = images.files.searchsorted([first, first + len(names)])
            own_masks = [masks[index] for index in images.files[start:end]] if masks else []
            if images.names is not paths:
                names = [name.removeprefix(base) for name in images.names[start:end]]
            splits[split] = _Split(self.root / base, names, own_masks)
            first += len(files[split])
        return splits

    def _mask_of(self, image: str) -> Path | None:
        mask = self._files.masks.get(image)
        return None if mask is None else self.root / mask

    def _source(self, split: str) -> FileSource | None:
        if not self._files.images:
            raise no_images_error(self.root, self.left_out())
        if split in ("train", "val") and self._is_divided_by_shard_names():
            return self._shards_named_for(split)
        if split not in self._files.images:
            return None
        folder, names, masks = self._splits[split]
        if formats.is_shard(names[0]):
            return ShardSource(folder, names)
        if not any(masks):
            return FileSource(Paths(names, folder))
        if self._files.reader is PictureMasks:
            _refuse_shared_masks(folder, names, masks)
        return MaskedSource(Paths(names, folder), Paths(masks, self.root), self._mask_set)

    def _names(self, split: str) -> list[str]:
        """Return the sorted paths of a split's files, from the split's base."""
        base = self._files.bases[split]
        return sorted(
            paths_of({folder.removeprefix(base): names for folder, names in self._files.images[split].items()})
        )

    def _is_divided_by_shard_names(self) -> bool:
        """Tell whether the root holds shards in no folder for a split, so that only their names can tell the splits."""
        if self._files.bases["train"] or "val" in self._files.images:
            return False
        first_names = next(iter(self._files.images["train"].values()))
        if not formats.is_shard(first_names[0]):
            return False
        return any(split_of_shard(name) == "train" for name in self._names("train"))

    def _shards_named_for(self, split: str) -> ShardSource | None:
        names = [name for name in self._names("train") if split_of_shard(name) == split]
        return ShardSource(self.root, names) if names else None


def _refuse_shared_masks(folder: Path, names: list[str], masks: list[str]) -> None:
    """Refuse images such as a.jpg and a.tif that have one mask, unless they are one picture in two formats."""
    first_by_mask: dict[str, str] = {}
    pairs = []
    for name, mask in zip(names, masks, strict=True):
        if mask and not name.endswith(parts.ENDING) and first_by_mask.setdefault(mask, name) != name:
            pairs.append((folder / first_by_mask[mask], folder / name, mask))
    for place in evenly_spaced(len(pairs), _MOST_COMPARED_PAIRS):
        first, second, mask = pairs[place]
        if not show_the_same(first, second):
            raise UserError(
                f"The mask {mask} could be for {first} or for {second}, which are different pictures. Rename one, or "
                f"name the images by a pattern, as in --data.train_images '*{first.suffix}'."
            )
