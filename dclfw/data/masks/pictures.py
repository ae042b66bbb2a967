"""Masks that are one picture or array for each image."""

from pathlib import Path

import numpy as np

from dclfw.base.errors import UserError
from dclfw.core.geometry import IGNORE
from dclfw.data.files.dividing import followed
from dclfw.data.masks.class_names import COLOR_FILES, COMPLETE_LIST, NAME_FILES, read_names
from dclfw.data.masks.color_map import read_color_map
from dclfw.data.masks.format_choice import check_unseen_white, choose_format, is_in_color
from dclfw.data.masks.source import BACKGROUND, MaskFiles, MaskOptions, Masks
from dclfw.data.masks.stored import WHITE, read_stored


class PictureMasks(Masks):
    """Masks whose numbers or colors are read by one ``MaskFormat``."""

    def __init__(self, files: MaskFiles, options: MaskOptions) -> None:
        super().__init__(files, options)
        self._paths = _MaskParts(files)
        color_file = files.list_among(COLOR_FILES)
        name_file = files.list_among(NAME_FILES)
        colors = options.colors
        if colors is None and color_file and is_in_color(self._paths):
            colors = read_color_map(files.root / color_file)
            self.notes.append(f"The masks are in color, and are read by the table in {files.root / color_file}.")
        self.used_files += filter(None, [name_file if colors is None else color_file])

        names_path = files.root / name_file if name_file and colors is None else None
        named_classes = len(read_names(names_path)) if names_path else 0
        choice = choose_format(self._paths, options.ignore_index, colors, named_classes, options.kind)
        self.format, self.classes, note, self._is_white_unseen = choice
        if note:
            self.notes.append(note)
        self.names = self._names(names_path) if colors is None else colors.names
        self._are_all_named = named_classes > 0 and name_file == COMPLETE_LIST and not self.format.two_classes

    def drawn(self, mask: Path, image: Path) -> np.ndarray:
        stored = read_stored(followed(mask, image))
        classes = self.format.classes(stored)
        if self._is_white_unseen and check_unseen_white(stored, self._paths, self.format):
            self._is_white_unseen = False
        if self._are_all_named:
            self._check_named(classes, mask)
        return classes

    def _names(self, names_path: Path | None) -> dict[int, str]:
        """Return the names in a file, now that the masks' classes are known."""
        if names_path is None:
            return {0: BACKGROUND, 1: "object"} if self.format.are_instances else {}
        names = read_names(names_path, self.classes)
        lacks_background = self.format.are_instances or self.format.first_channel == 1
        if lacks_background and len(names) == len(self.classes) - 1:
            return dict(enumerate([BACKGROUND, *names.values()]))
        if not self.format.two_classes or WHITE in names:
            return names
        classes = (WHITE,) if len(names) == 1 else (0, WHITE)  # a single name is that of the foreground
        return dict(zip(classes, names.values(), strict=False))

    def _check_named(self, classes: np.ndarray, mask: Path) -> None:
        unknown = classes[~np.isin(classes, [IGNORE, *self.names])]
        if len(unknown):
            raise UserError(
                f"{mask} has the label {unknown.min()}, which is not one of the {len(self.names)} "
                f"listed classes. List it, or give --data.ignore_index {unknown.min()}."
            )


class _MaskParts:
    """For each image, the path of its mask, or of that file's part."""

    def __init__(self, files: MaskFiles) -> None:
        self._files = files

    def __len__(self) -> int:
        return len(self._files.masks)

    def __getitem__(self, index: int) -> Path:
        return followed(self._files.masks[index], self._files.images[index])
