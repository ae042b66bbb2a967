"""The images that ``suggest`` chooses among, and their patches."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from dclfw.base.errors import UserError, log
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files.levels import refuse_other_ranges
from dclfw.data.files.skipped import Skipped
from dclfw.data.layouts.image_set import Folder, ImageSet
from dclfw.data.loading.cutting import DEFAULT_SIZE
from dclfw.data.loading.order import FixedOrder
from dclfw.data.loading.pieces import image_of
from dclfw.data.loading.probe_images import AgreementImages
from dclfw.encoders.base import Encoder
from dclfw.features.extraction import FeatureExtractor
from dclfw.frozen.stored_maps import StoredMaps
from dclfw.prediction.coverage import cluster_counts, covering

Doubt = Callable[[int, Tensor, tuple[int, int]], Tensor]
"""Gives the doubt (h, w) in the patches of an image's part, from the image's index, the part's box and its grid."""

_BATCH_SIZE = 8
_CACHE_GB = 4.0


class Candidates:
    """A folder's training images. Those with masks count as chosen already, unless all have one.

    Args:
        folder: Where the images are, and how they are read.
        most: The most images with masks, and the most without, that are looked at. They are evenly spaced.
    """

    def __init__(self, folder: Folder, most: int) -> None:
        self.images = ImageSet(folder)
        layout = self.images.layout
        self.source = layout.images("train") or layout.all_images()[0]
        masked = self.source.with_masks()
        if len(masked) == len(self.source):
            log.info("Every image has a mask, so they are chosen as if none had.")
            masked = masked[:0]
        others = np.delete(np.arange(len(self.source)), masked)
        self.labelled: list[int] = masked[evenly_spaced(len(masked), most)].tolist()
        self.open: list[int] = others[evenly_spaced(len(others), most)].tolist()
        if len(self.open) < len(others):
            log.info("Looking at %d of the %d images without a mask. --images N takes more.", most, len(others))

    def check(self, count: int) -> None:
        """Refuse more images than there are to choose from."""
        if count > len(self.open):
            raise UserError(f"--count is {count}, but there are only {len(self.open)} image(s) to choose from.")

    def read_for(self, encoder: Encoder) -> None:
        """Read the images with the channels and the value range that suit an encoder, and tell the user how."""
        self.images.choose_reading([self.source], encoder.values, encoder.in_channels)
        if self.images.folder.value_range is None:
            refuse_other_ranges(self.source, len(self.open))
        self.images.announce()

    def choose(self, encoder: Encoder, count: int, seed: int, skipped: Skipped, doubt: Doubt | None) -> list[int]:
        """Return the indices of the ``count`` images to label next, the best first."""
        patches, doubts = self._patches(encoder, skipped, doubt)
        indices = list(patches)
        self.open = [index for index in self.open if index in patches]
        self.check(count)
        counts = cluster_counts([torch.cat(patches[i]) for i in indices], [torch.cat(doubts[i]) for i in indices], seed)
        labelled = [place for place, index in enumerate(indices) if index in self.labelled]
        return [indices[place] for place in covering(counts, labelled, count)]

    def _patches(
        self, encoder: Encoder, skipped: Skipped, doubt: Doubt | None
    ) -> tuple[dict[int, list[Tensor]], dict[int, list[Tensor]]]:
        """Return the features (M, D) and the doubts (M,) of each readable image's pieces, by the image's index."""
        indices = sorted([*self.labelled, *self.open])
        images = AgreementImages(self.source, indices, DEFAULT_SIZE)
        extractor = FeatureExtractor(StoredMaps(encoder, _CACHE_GB), encoder.mean.device)
        patches, doubts = defaultdict(list), defaultdict(list)
        for request in tqdm(FixedOrder(indices, _BATCH_SIZE), "Looking at the images", unit="batch"):
            loaded = images.pieces[request]
            skipped.add(loaded.skipped)
            for batch in extractor.encode(images.batches(loaded, _BATCH_SIZE)):
                for piece, box, features in zip(batch.ids.tolist(), batch.boxes, batch.features, strict=True):
                    index, (_, rows, cols) = image_of(piece), features.shape
                    patches[index].append(features.flatten(1).T.half().cpu())
                    own = torch.ones(rows, cols) if doubt is None else doubt(index, box, (rows, cols))
                    doubts[index].append(own.flatten())
        return patches, doubts
