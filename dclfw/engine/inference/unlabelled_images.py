"""The images that ``predict --clusters`` finds its clusters in, and the head that is fitted on them."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor
from tqdm import tqdm

from dclfw.base.errors import UserError, log
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files import decode
from dclfw.data.files.contents import content_digest
from dclfw.data.files.dividing import windows_of
from dclfw.data.files.levels import refuse_other_ranges
from dclfw.data.files.skipped import Skipped
from dclfw.data.files.source import FileSource, Subset
from dclfw.data.layouts.image_set import Folder, ImageSet
from dclfw.data.layouts.new_images import NewImages
from dclfw.encoders.base import Encoder
from dclfw.options.commands import PredictOptions
from dclfw.prediction.cluster_scales import Seen, least_scale, scale_of, tiling_for
from dclfw.prediction.clustering import MOST_IMAGES, PatchSample, check_memory, most_patches
from dclfw.prediction.records import numbers_record
from dclfw.prediction.saved import SavedHead, response_of
from dclfw.prediction.tilings import Size, typical_size
from dclfw.storage.cache import digest

_FITTED_ON = "the images that the clusters are fitted on"
_SCALE = "the scale that the clusters are fitted at"
_JUDGED_IMAGES = 5  # whose median detail decides how far a set of large images is shrunk


class UnlabelledImages:
    """An even sample of a folder's training images, or of the new images if the folder has no root.

    Args:
        folder: Where the images are, and how they are read. No mask is opened.
        new_images: The images that are to get masks.
    """

    def __init__(self, folder: Folder, new_images: NewImages) -> None:
        self._images = ImageSet(folder, with_masks=False)
        self._new_images = new_images
        self._are_new = folder.root is None
        if self._are_new:
            self._all = new_images.in_windows()
        else:
            layout = self._images.layout
            self._all = layout.images("train") or layout.all_images()[0]
        self._indices = evenly_spaced(len(self._all), MOST_IMAGES)
        self.maps: dict[str, Tensor] = {}
        """After :meth:`fit`, the features of some of the new images, by their stems."""

    def __len__(self) -> int:
        return len(self._indices)

    def origin(self, count: int, scale: float | None, earlier: SavedHead | None, path: Path) -> dict[str, Any]:
        """Return all that ``count`` clusters depend on, besides the model.

        The clusters of an ``earlier`` head, which is at ``path``, stay when new images are added or renamed. If an
        image that they were fitted on is changed or gone, they are not these images' clusters, which is refused.
        """
        flags = dataclasses.asdict(self._images.folder) | {"root": not self._are_new}
        origin = {"--clusters": count, "the --data flags": digest([repr(flags)]), _SCALE: scale}
        own = digest(self._digests.values())
        before = {} if earlier is None else earlier.record.get("origin", {})
        if earlier is None or not origin.items() <= before.items() or before[_FITTED_ON] == own:
            return {**origin, _FITTED_ON: own}
        if self._are_new:
            present = Counter(content_digest(self._all, index) for index in range(len(self._all)))
            if Counter(earlier.record["images"]) <= present:
                return before
        raise UserError(
            f"The clusters in {path.parent} were fitted on other images, or on some that have changed. To find new "
            f"ones, give another --out. To keep them, give --head {path} in place of --clusters and the --data flags."
        )

    def fit(
        self, encoder: Encoder, count: int, scale: float | None, skipped: Skipped, record: dict[str, Any]
    ) -> SavedHead:
        """Find ``count`` clusters, at the user's ``scale`` or the images' own. The head's ``record`` is added to."""
        self._read_for(encoder)
        sizes = sizes_of(self._all, self._indices, skipped)
        if not sizes:
            raise UserError(f"None of the images can be read. {min(skipped.reasons)}")
        seen = Seen.by(encoder)
        least = scale or least_scale(typical_size(sizes.values()), self._some_images(list(sizes)), seen)
        tiling = tiling_for(encoder)
        scaled = {index: (size, scale or scale_of(size, least, seen)) for index, size in sizes.items()}
        sample = PatchSample(encoder, tiling, scaled, keeps_maps=self._all is self._new_images)
        new_sizes = sizes_of(self._new_images, range(len(self._new_images)), skipped).values()
        new_scaled = [(size, scale or scale_of(size, least, seen)) for size in new_sizes]
        sample.check(count, most_patches(tiling, new_scaled))

        used = []
        for index in tqdm(sizes, "Finding the clusters", unit="image"):
            try:
                image = self._all.picture(index).decode(1)
            except UserError as error:
                skipped.add([str(error)])
                continue
            sample.add(index, image)
            used.append(index)
        if not used:
            raise UserError(f"None of the images can be read. {min(skipped.reasons)}")
        head = sample.fit(count)
        self.maps = {self._new_images.stems[index]: features for index, features in sample.maps.items()}
        record = {
            **record,
            "response": response_of(encoder),
            "classes": [{"index": index, "name": ""} for index in range(count)],
            "images": [self._digests[index] for index in used],
            "least_scale": least,
            "colors": {},
            "ignore_index": _nodata_value(self._images.folder.ignore_index, count),
            **numbers_record(self._all if self._are_new else Subset(self._all, used), self._images),
        }
        return SavedHead(head, self._images.reading, record, None)

    @cached_property
    def _digests(self) -> dict[int, str]:
        return {index: content_digest(self._all, index) for index in self._indices}

    def _read_for(self, encoder: Encoder) -> None:
        """Read the images with the channels and the value range that suit an encoder, and tell the user how."""
        self._images.choose_reading([self._all], encoder.values, encoder.in_channels)
        if self._images.folder.value_range is None:
            refuse_other_ranges(self._all, None if self._are_new else MOST_IMAGES)
        if self._are_new:
            for line in self._images.pixel_lines():
                log.info("%s", line)
        else:
            self._images.announce()

    def _some_images(self, indices: list[int]) -> Iterator[Tensor]:
        for place in evenly_spaced(len(indices), _JUDGED_IMAGES):
            with suppress(UserError):  # it is reported when it is encoded
                yield self._all.image(indices[place])


def refuse_label_flags(options: PredictOptions, folder: Folder) -> None:
    """Refuse the flags that have no meaning for clusters."""
    flags = {
        "--labels": options.labels,
        "--data.color_map": folder.color_map,
        "--data.train_masks": folder.train_masks,
        "--data.val_masks": folder.val_masks,
        "--data.test_masks": folder.test_masks,
    }
    for flag, value in flags.items():
        if value is not None:
            raise UserError(f"{flag} is for labelled images, and --clusters reads no labels. Leave out one of the two.")
    if options.new_range is not None and folder.root is None:
        raise UserError(
            "--new_range is for images in another range than those of --data.root or --head. For clusters that are "
            "fitted on the new images themselves, give --data.value_range."
        )


def scales_for(
    encoder: Encoder, saved: SavedHead, images: NewImages, given: float | None, skipped: Skipped
) -> Mapping[str, float]:
    """Return the scale of each image whose size can be read, by its stem. No other image has a say in it."""
    sizes = sizes_of(images, range(len(images)), skipped)
    scale = given or saved.record["origin"][_SCALE]
    least = saved.record["least_scale"]
    seen = Seen.by(encoder)
    scales = {images.stems[index]: scale or scale_of(size, least, seen) for index, size in sizes.items()}
    largest_map = most_patches(saved.head.tilings[0], zip(sizes.values(), scales.values(), strict=True))
    check_memory(len(saved.head.classes), largest_map)
    return scales


def sizes_of(source: FileSource, indices: Iterable[int], skipped: Skipped) -> dict[int, Size]:
    """Return the sizes of some images, by their indices. Those that cannot be read are ``skipped``."""
    sizes = {}
    for index in indices:
        try:
            if source.is_in_files:  # a large raster is seen as its windows are
                width, height = decode.upright_size(windows_of(source.path(index))[0])
            else:
                width, height = source.picture(index).size
        except UserError as error:
            skipped.add([str(error)])
            continue
        sizes[index] = (height, width)
    return sizes


def _nodata_value(ignore_index: int | None, count: int) -> int | None:
    """Return the mask value of pixels without data. If ``ignore_index`` is a cluster's, it is the largest there is."""
    if ignore_index is None or not 0 <= ignore_index < count:
        return ignore_index
    return 2**8 - 1 if count < 2**8 else 2**16 - 1
