"""The images that a model is applied to, and the names of their results."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from dclfw.base.errors import UserError, log
from dclfw.data.discovery.folder_roles import Folders, Role, roles_of
from dclfw.data.discovery.masks_among_images import marked_masks, unmarked_masks
from dclfw.data.discovery.stems import stem_of
from dclfw.data.files import decode, formats
from dclfw.data.files.listing import by_format, images_among, paths_of, survey
from dclfw.data.files.source import FileSource, Paths
from dclfw.data.source import Picture

MASKS_LEFT_OUT = "masks and overlays"
"""One of the reasons for which files are left out."""


class NewImages(FileSource):
    """One image, or all images below a folder whatever their split. Masks among them are left out.

    Args:
        path: The file or the folder.
        masks: The resolved paths of files that are known to be masks.
    """

    def __init__(self, path: Path, masks: Collection[Path] = ()) -> None:
        if not path.exists():
            raise UserError(f"--images {path} does not exist. Give an image, or a folder of images.")
        if path.is_dir():
            self.root = path
            files, left_out = _images_and_left_out(path, masks)
        else:
            self.root = path.parent
            files = [path.name]
            left_out = {}
        self.files = images_among(files, path, left_out)
        """The images' paths from the root."""
        super().__init__(Paths(self.files, self.root))
        self.left_out = {reason: len(names) for reason, names in left_out.items()}
        """How many files are left out for each reason."""
        if left_out:
            parts = [f"{len(names)} {reason} ({names[0]})" for reason, names in left_out.items()]
            log.warning("Left out of %s: %s.", path, ", ".join(parts))
        self.stems = _result_names(self.files, path)
        """What each image's results are called."""
        self.own_readings: dict[int, decode.Reading] = {}
        """The readings of the images, by their indices, that are not read as the others are."""

    def picture(self, index: int) -> Picture:
        return decode.open_image(self.path(index), reading=self.own_readings.get(index, self.reading))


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
