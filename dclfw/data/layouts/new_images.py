"""Images that a model is applied to, and the names of their results."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from dclfw.base.errors import UserError, log
from dclfw.data.discovery.mask_names import marked_masks, stem_of, unmarked_masks
from dclfw.data.discovery.roles import Role, roles_of
from dclfw.data.files import listing
from dclfw.data.files.source import FileSource, Paths

_MASKS = "masks and overlays"


class NewImages(FileSource):
    """One image, or all below a folder whatever their split. Masks among them are left out.

    Args:
        path: The file or the folder.
        masks: The resolved paths of files that are known to be masks.
    """

    def __init__(self, path: Path, masks: Collection[Path] = ()) -> None:
        if not path.exists():
            raise UserError(f"--images {path} does not exist. Give an image, or a folder of images.")
        self.root = path if path.is_dir() else path.parent
        self.files, left_out = _sorted(path, masks) if path.is_dir() else ([path.name], {})
        """Their paths from the root."""
        super().__init__(Paths(listing.images_among(self.files, path, left_out), self.root))
        self.left_out = {reason: len(names) for reason, names in left_out.items()}
        if left_out:
            parts = (f"{len(names)} {reason} ({names[0]})" for reason, names in left_out.items())
            log.warning("Left out of %s: %s.", path, ", ".join(parts))
        stems = Counter(stem_of(name).casefold() for name in self.files)
        self.stems = [stem_of(name) if stems[stem_of(name).casefold()] == 1 else name for name in self.files]
        """What each image's results are called: its path without the extension, unless another image has that too."""
        if (commonest := Counter(map(str.casefold, self.stems)).most_common(1)[0])[1] > 1:
            raise UserError(f"Several images in {path} would have results called {commonest[0]}. Rename one of them.")
        if twin := next((name for name, stem in zip(self.files, self.stems, strict=True) if name == stem), None):
            log.warning("Images that differ only in their extension keep it in their results' names, as %s does.", twin)


def _sorted(root: Path, masks: Collection[Path]) -> tuple[list[str], dict[str, list[str]]]:
    found = listing.survey(root)
    roles = roles_of(root, found.folders, Role())
    folders = {own: names for own, names in found.folders.items() if roles[own].kind in (None, "images")}
    folders = folders or found.folders  # pictures in a folder that is called labels, say
    marked, known = dict(marked_masks(root, folders)), {path.name for path in masks}
    with suppress(UserError):  # a folder that might be of masks only gets results that nobody needs
        for folder, names in unmarked_masks(root, folders).items():
            marked[folder] = marked.get(folder, set()) | names
    images = {
        folder + name
        for folder, names in folders.items()
        for name in names
        if name not in marked.get(folder, ()) and not (name in known and (root / folder / name).resolve() in masks)
    }
    shards = sorted(filter(listing.is_shard, images))
    left_out = {_MASKS: [name for name in found.files() if name not in images], "shards": shards, **found.unread}
    left_out |= listing.by_format(found.others)
    return sorted(images.difference(shards)), {reason: names for reason, names in left_out.items() if names}
