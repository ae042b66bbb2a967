"""Finding images, masks and splits in a folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from dclfw.data import decode
from dclfw.data.color_map import ColorMap
from dclfw.data.labelled import SPLIT_NAMES, FileSource, Layout, Paths
from dclfw.data.listing import images_among, is_shard, list_files, list_images
from dclfw.data.shards import ShardSource, shards_of
from dclfw.errors import UserError, log
from dclfw.files import read_text
from dclfw.geometry import IGNORE


class MaskFormat(NamedTuple):
    """How the pixels of a mask file become classes."""

    ignore_index: int | None = 255
    colors: ColorMap | None = None


class MaskedSource(FileSource):
    """Image files, each with a mask file."""

    labelled = True

    def __init__(self, images: Paths, masks: Paths, mask_format: MaskFormat, class_names: Mapping[int, str]) -> None:
        super().__init__(images, mask_format.colors.names if mask_format.colors else class_names)
        self._masks, self._format = masks, mask_format

    def label_file(self, index: int) -> Path:
        return self._masks[index]

    def labels(self, index: int) -> Tensor:
        labels = decode.read_mask(self._masks[index], self.path(index), *self._format)
        if self.class_names and (unknown := set(labels.unique().tolist()) - {IGNORE, *self.class_names}):
            raise UserError(
                f"{self._masks[index]} has the label {min(unknown)}, which is not one of the {len(self.class_names)} "
                f"listed classes. List it, or give --data.ignore_index {min(unknown)}."
            )
        return labels


class FolderLayout(Layout):
    """Images in split folders or in none, with masks at the same places in a parallel folder or without."""

    def __init__(self, root: Path, mask_format: MaskFormat) -> None:
        super().__init__(root)
        self._format = mask_format

    def images(self, split: str) -> FileSource | None:
        folders = self._folders(split)
        if folders is None and split == "val" and self._folders("train") is None:
            return self._loose_validation_shards()
        if folders is None and split == "train":
            if (val := self._folders("val")) is not None:
                raise UserError(
                    f"{val[0]} has no train folder beside it. Add one, or give the images' own folder as the root."
                )
            folders = _images_and_masks(self.root)
        # Without train, a folder named test is one of many, and its images are already training images.
        if folders is None or (split == "test" and (folders[1] is None or self._folders("train") is None)):
            return None
        images, masks = folders
        names = list_files(images)
        if masks is None and names and all(map(is_shard, names)):
            if images == self.root:
                names = shards_of(split, names) or names
            return ShardSource(images, names)
        if shards := [name for name in names if is_shard(name)]:
            log.warning("%s has image files, so %s shard(s) such as %s are not read.", images, len(shards), shards[0])
        names = images_among(names, images)
        if masks is None:
            return FileSource(Paths(names, images))
        mask_names = _masks_for(names, images, masks)
        return MaskedSource(Paths(names, images), Paths(mask_names, masks), self._format, listed_classes(self.root))

    def _loose_validation_shards(self) -> FileSource | None:
        names = list_files(self.root)
        held_out = all(map(is_shard, names)) and shards_of("train", names) and shards_of("val", names)
        return ShardSource(self.root, held_out) if held_out else None

    def _folders(self, split: str) -> tuple[Path, Path | None] | None:
        return next(filter(None, (split_folders(self.root, name) for name in SPLIT_NAMES[split])), None)


def listed_classes(root: Path) -> dict[int, str]:
    """The names in ``classes.txt``, one per line from class 0, if there is such a file."""
    path = root / "classes.txt"
    lines = read_text(path).splitlines() if path.is_file() else []
    return {index: line.strip() for index, line in enumerate(lines) if line.strip()}


def split_folders(root: Path, split: str) -> tuple[Path, Path | None] | None:
    """A split's image folder and mask folder: ``images/<split>``, ``<split>/images`` or plain ``<split>``."""
    if (root / "images" / split).is_dir():
        masks = root / "masks" / split
        return root / "images" / split, masks if masks.is_dir() else None
    return _images_and_masks(root / split) if (root / split).is_dir() else None


def _images_and_masks(folder: Path) -> tuple[Path, Path | None]:
    if (folder / "images").is_dir() and (folder / "masks").is_dir():
        return folder / "images", folder / "masks"
    return folder, None


def _masks_for(names: Sequence[str], images: Path, masks: Path) -> list[str]:
    # Lossy formats cannot hold class indices. Sorting lets a PNG win over any other file of its name.
    lossless = [name for name in list_images(masks) if not name.lower().endswith((".jpg", ".jpeg"))]
    by_stem = {name.rpartition(".")[0]: name for name in sorted(lossless, key=lambda name: name.endswith(".png"))}
    stems = [name.rpartition(".")[0] for name in names]
    missing = [(name, stem) for name, stem in zip(names, stems, strict=True) if stem not in by_stem]
    if missing:
        name, stem = missing[0]
        raise UserError(
            f"{len(missing)} image(s) have no mask: {images / name} needs {masks / stem}.png. Add the masks, or keep "
            "the labelled images in a folder of their own and give it as --data.monitor_root."
        )
    return [by_stem[stem] for stem in stems]
