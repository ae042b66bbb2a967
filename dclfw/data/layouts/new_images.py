"""The images that a model is applied to, and the names of their results."""

import posixpath
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from dclfw.base.errors import UnreadableImageError, UserError, log
from dclfw.data.discovery.folder_roles import Folders, Role, roles_of
from dclfw.data.discovery.masks_among_images import marked_masks, unmarked_masks
from dclfw.data.discovery.shape_files import BRUSH_FILE
from dclfw.data.discovery.stems import stem_of
from dclfw.data.files import decode, formats, parts
from dclfw.data.files.dividing import WINDOW, Dividing, divided, windows_of
from dclfw.data.files.large_image import LargeImage
from dclfw.data.files.listing import by_format, images_among, paths_of, survey
from dclfw.data.files.parts import Cell
from dclfw.data.files.reading import Reading
from dclfw.data.files.source import FileSource, Paths
from dclfw.data.files.unpacking import unpacked
from dclfw.data.layouts.image_set import Folder
from dclfw.data.source import Picture

MASKS_LEFT_OUT = "masks and overlays"
"""One of the reasons for which files are left out."""


class FoundFiles(NamedTuple):
    """The image files that ``--images`` names."""

    given: Path
    """The folder that the user has named, or that of the file."""
    root: Path
    """That folder, or its copy in the cache."""
    files: list[str]
    """Their paths from the root."""
    left_out: dict[str, list[str]]
    titles: Mapping[str, str]
    """For each folder of frames, the path of their video."""

    @classmethod
    def at(cls, path: Path, folder: Folder, masks: Collection[Path] = ()) -> "FoundFiles":
        """Find one file, or all below a folder whatever their split. ``masks`` are resolved paths to leave out."""
        if not path.exists():
            raise UserError(f"--images {path} does not exist. Give an image, or a folder of images.")
        place, notes, titles = unpacked(path, folder.video_fps, folder.videos)
        for note in notes:
            log.info("%s", note)
        if not place.is_dir():
            return cls(place.parent, place.parent, images_among([place.name], path), {}, {})
        files, left_out = _images_and_left_out(place, masks)
        files = images_among(files, path, left_out)
        if left_out:
            counts = [f"{len(names)} {reason} ({names[0]})" for reason, names in left_out.items()]
            log.warning("Left out of %s: %s.", path, ", ".join(counts))
        return cls(path if path.is_dir() else path.parent, place, files, left_out, titles or {})


class NewImages(FileSource):
    """The images in some files. Each plane of a stack is one, but a large raster stays whole, as its results do.

    Args:
        found: The files.
        dividing: What is known of their pages.
    """

    def __init__(self, found: FoundFiles, dividing: Dividing) -> None:
        self.root = found.root
        self._given = found.given
        images = divided(found.root, found.files, dividing._replace(window=None, cuts_windows=False))
        for note in images.notes:
            log.info("%s", note)
        super().__init__(Paths(images.names, self.root))
        self.pages = images.pages
        """What the pages of the files that do not say so are taken for."""
        self.left_out = {reason: len(names) for reason, names in found.left_out.items()}
        """How many files are left out for each reason."""
        self.files = [_titled(name, found.titles) for name in images.names]
        """The images' paths from the root. A video's frames are named after it."""
        of_files = _result_names([_titled(name, found.titles) for name in found.files], self.root)
        planes = [parts.split(Path(name))[1].plane for name in images.names]
        self.stems = [
            posixpath.join(of_files[file], plane).rstrip("/") for file, plane in zip(images.files, planes, strict=True)
        ]
        """What each image's results are called."""
        if len(set(self.stems)) < len(self.stems):
            raise UserError(f"A stack in {self.root} has the name of a folder of images beside it. Rename one of them.")
        self.own_readings: dict[int, Reading] = {}
        """The readings of the images, by their indices, that are not read as the others are."""
        self._window = dividing.window or WINDOW

    def picture(self, index: int) -> Picture:
        """Return an image, or a window that stands for a large one."""
        if large := self.large(index):
            return Picture.of(large.typical_part())
        return decode.open_image(self.path(index), reading=self._reading_of(index))

    def origin(self, index: int) -> Path:
        """Return an image's path as the user knows it."""
        return self._given / self.files[index]

    def large(self, index: int) -> LargeImage | None:
        """Return an image that can only be read in windows, or None for any other."""
        with suppress(UnreadableImageError):  # which is reported when the image is used
            if decode.is_large(self.path(index)):
                return LargeImage(self.path(index), self._reading_of(index))
        return None

    def window(self, index: int, cell: Cell | None) -> Tensor:
        """Return a cell (C, h, w) of an image, or all of the image."""
        file, part = parts.split(self.path(index))
        return decode.open_image(part._replace(cell=cell).of(file), reading=self._reading_of(index)).decode(1)

    def in_windows(self) -> FileSource:
        """Return the images with the windows of each large one in its place."""
        if not any(map(self.large, range(len(self)))):
            return self
        paths = []
        for index in range(len(self)):
            paths += windows_of(self.path(index), self._window) if self.large(index) else [self.path(index)]
        return FileSource(Paths(paths))

    def _reading_of(self, index: int) -> Reading:
        return self.own_readings.get(index, self.reading)


def _titled(name: str, titles: Mapping[str, str]) -> str:
    folder, _, frame = name.rpartition("/")
    return f"{titles[folder]}/{frame}" if folder in titles else name


def _images_and_left_out(root: Path, known_masks: Collection[Path]) -> tuple[list[str], dict[str, list[str]]]:
    """Return the sorted paths of the images below a folder, and all else that is there by why it is left out."""
    listing = survey(root)
    roles = roles_of(root, listing.folders, Role())
    folders = {folder: names for folder, names in listing.folders.items() if roles[folder].may_hold_images}
    if not folders:  # pictures in a folder that is called labels, say
        folders = listing.folders
    candidates = set(paths_of(folders)) - _masks_among(root, folders, known_masks)
    shards = sorted(filter(formats.is_shard, candidates))
    left_out = {
        MASKS_LEFT_OUT: [path for path in listing.files() if path not in candidates],
        "shards": shards,
        **listing.unread,
        **by_format(listing.others),
    }
    return sorted(candidates.difference(shards)), {reason: paths for reason, paths in left_out.items() if paths}


def _masks_among(root: Path, folders: Folders, known_masks: Collection[Path]) -> set[str]:
    """Return the paths of the files in some folders that are known to be masks, or that seem to be."""
    masks = set(paths_of(marked_masks(root, folders)))
    with suppress(UserError):  # a folder that might be of masks only gets results that nobody needs
        masks.update(paths_of(unmarked_masks(root, folders)))
    masks.update(folder + name for folder, names in folders.items() for name in filter(BRUSH_FILE.fullmatch, names))
    known_names = {path.name for path in known_masks}  # which saves resolving every path
    for folder, names in folders.items():
        for name in known_names.intersection(names):
            if (root / folder / name).resolve() in known_masks:
                masks.add(folder + name)
    return masks


def _result_names(files: Sequence[str], given: Path) -> list[str]:
    """Return each image's path without its extension. The extension is kept if another image has that path too."""
    stem_counts = Counter(stem_of(file).casefold() for file in files)
    names = []
    with_extension = []
    for file in files:
        if stem_counts[stem_of(file).casefold()] == 1:
            names.append(stem_of(file))
        else:
            names.append(file)
            with_extension.append(file)
    commonest, count = Counter(map(str.casefold, names)).most_common(1)[0]
    if count > 1:
        raise UserError(f"Several images in {given} would have results called {commonest}. Rename one of them.")
    if with_extension:
        example = with_extension[0]
        log.warning("Images that differ only in their extension keep it in their results' names, as %s does.", example)
    return names
