"""Masks that are a black-and-white file for each class, or for each object."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path

import numpy as np

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files.dividing import followed, windows_of
from dclfw.data.masks.edges import is_black_and_white
from dclfw.data.masks.format import stacked
from dclfw.data.masks.source import MaskFiles, MaskOptions, Masks
from dclfw.data.masks.stored import WHITE, StoredMask, read_stored

Layers = Mapping[str, Sequence[tuple[str, str]]]
"""By the path of each image's first file: the class's name and the path of all of its files, from the root."""

_COMPARED_IMAGES = 12
_JUDGED_SIDE = 2048  # of a large file
_ALIKE = 0.5  # the IoU above which two files may show the same thing


class LayerMasks(Masks):
    """Each file shows where one class is. A class without a file is absent, and the rest is the background."""

    def __init__(self, files: MaskFiles, options: MaskOptions, layers: Layers) -> None:
        super().__init__(files, options)
        self._layers = {files.root / first: own for first, own in layers.items()}
        found = sorted({name for own in layers.values() for name, _ in own}, key=str.casefold)
        self._numbers = self._number_classes(found)
        self.notes.append(f"Each of the masks' files shows one class: {', '.join(found)}.")
        if options.kind is None:
            self._refuse_second_opinions()

    def files_with(self, mask: Path) -> list[Path]:
        return [self.files.root / path for _, path in self._layers[mask]]

    def drawn(self, mask: Path, image: Path) -> np.ndarray:
        return self._ignoring(stacked(self._read(mask, image)))

    def _read(self, mask: Path, image: Path) -> dict[int, np.ndarray]:
        """Return where each class is, by its number."""
        layers: dict[int, np.ndarray] = {}
        for name, path in self._layers[mask]:
            is_on = _marked(read_stored(followed(self.files.root / path, image)))
            if is_on is None:
                raise UserError(f"{self.files.root / path} must show only the class {name}, but has several values.")
            if any(layer.shape != is_on.shape for layer in layers.values()):
                raise UserError(f"{self.files.root / path} and {mask} differ in size. Save an image's masks alike.")
            layers[self._numbers[name]] = layers.get(self._numbers[name], False) | is_on
        return layers

    def _refuse_second_opinions(self) -> None:
        """Refuse two classes that are mostly in the same place, as the masks of two annotators are."""
        counts: dict[tuple[int, int], np.ndarray] = {}
        for index in evenly_spaced(len(self.files.masks), _COMPARED_IMAGES):
            with suppress(UnreadableImageError):
                layers = self._read(self.files.masks[index], self.files.images[index])
                for first, second in combinations(sorted(layers), 2):
                    both, either = layers[first] & layers[second], layers[first] | layers[second]
                    counts[first, second] = counts.get((first, second), 0) + np.array([both.sum(), either.sum()])
        for (first, second), (shared, united) in counts.items():
            if shared > _ALIKE * united:
                raise UserError(
                    f"An image has more than one mask, and those called {self.names[first]} and {self.names[second]} "
                    "mostly agree. If they are two classes, give --data.mask_kind per_class. If they are two opinions, "
                    "name one with --data.train_masks and --data.val_masks: a folder, or a pattern such as "
                    "'train/*_mask.png'."
                )


def are_layers(paths: Iterable[Path]) -> bool:
    """Tell whether each of some mask files shows a single class."""
    for path in paths:
        with suppress(UnreadableImageError):
            windows = windows_of(path, _JUDGED_SIDE)
            if _marked(read_stored(windows[len(windows) // 2])) is None:
                return False
    return True


def _marked(mask: StoredMask) -> np.ndarray | None:
    """Return the pixels (H, W) that are not black, or None if they have several values that are no smoothed edge."""
    gray = np.atleast_3d(mask.numbers).max(axis=-1)
    if is_black_and_white(gray, mask.is_lossy) and (mask.is_lossy or gray.max() > WHITE // 2):
        return gray > WHITE // 2
    marked = mask.numbers[gray > 0]
    return gray > 0 if (marked == marked[:1]).all() else None
