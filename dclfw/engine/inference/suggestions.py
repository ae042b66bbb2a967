"""The images that ``suggest`` chooses among, and their patches."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from dclfw.base.errors import UserError, log
from dclfw.base.spacing import evenly_spaced
from dclfw.core import geometry
from dclfw.data.files.levels import refuse_other_ranges
from dclfw.data.files.skipped import Skipped
from dclfw.data.files.source import Subset
from dclfw.data.layouts.image_set import Folder, ImageSet
from dclfw.data.loading.cutting import DEFAULT_SIZE
from dclfw.data.loading.order import FixedOrder
from dclfw.data.loading.pieces import image_of
from dclfw.data.loading.probe_images import AgreementImages
from dclfw.encoders.base import Encoder
from dclfw.features.extraction import FeatureExtractor
from dclfw.frozen.stored_maps import StoredMaps
from dclfw.prediction.coverage import cluster_counts, covering
from dclfw.prediction.pixels import CERTAIN
from dclfw.prediction.saved import SavedHead
from dclfw.segmentation.network import NetworkHead

_BATCH_SIZE = 8
_CACHE_GB = 4.0
_DOUBT_SIDE = 256  # of the map of an image's doubt
_LEAST_DOUBT = 0.01  # so that a run which is sure of everything leaves the choice to the clusters


class _Part(NamedTuple):
    """Where some of an image's patches are."""

    box: Tensor
    grid: tuple[int, int]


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

    def choose(self, encoder: Encoder, count: int, seed: int, skipped: Skipped, run: SavedHead | None) -> list[int]:
        """Return the indices of the ``count`` images to label next, the best first.

        With a ``run``, each patch of an image without a mask counts by how unsure that is of it.
        """
        patches, parts = self._patches(encoder, skipped)
        indices = list(patches)
        self.open = [index for index in self.open if index in patches]
        self.check(count)
        weights = {index: torch.ones(len(rows)) for index, rows in patches.items()}
        if run is not None:
            weights |= self._doubts(run, parts)
        counts = cluster_counts(list(patches.values()), list(weights.values()), seed)
        labelled = [place for place, index in enumerate(indices) if index in self.labelled]
        return [indices[place] for place in covering(counts, labelled, count)]

    def _patches(self, encoder: Encoder, skipped: Skipped) -> tuple[dict[int, Tensor], dict[int, list[_Part]]]:
        """Return the features (M, D) of each readable image's patches, and where those are, by the image's index."""
        indices = sorted([*self.labelled, *self.open])
        images = AgreementImages(self.source, indices, DEFAULT_SIZE)
        extractor = FeatureExtractor(StoredMaps(encoder, _CACHE_GB), encoder.mean.device)
        patches, parts = defaultdict(list), defaultdict(list)
        for request in tqdm(FixedOrder(indices, _BATCH_SIZE), "Looking at the images", unit="batch"):
            loaded = images.pieces[request]
            skipped.add(loaded.skipped)
            for batch in extractor.encode(images.batches(loaded, _BATCH_SIZE)):
                for piece, box, features in zip(batch.ids.tolist(), batch.boxes, batch.features, strict=True):
                    patches[image_of(piece)].append(features.flatten(1).T.half().cpu())
                    parts[image_of(piece)].append(_Part(box, (features.shape[1], features.shape[2])))
        return {index: torch.cat(patches[index]) for index in sorted(patches)}, parts

    def _doubts(self, run: SavedHead, parts: dict[int, list[_Part]]) -> dict[int, Tensor]:
        """Return a run's doubt in each patch of the images without masks, over the mean of all of those."""
        assert isinstance(run.head, NetworkHead)
        as_in_the_run = Subset(self.source, range(len(self.source)))
        as_in_the_run.reading = run.reading
        doubts = {}
        for index in tqdm(self.open, "Predicting", unit="image"):
            confidence = run.head.predict(run.head.network.encoder, as_in_the_run.image(index)).confidence
            doubt = 1 + _LEAST_DOUBT - F.adaptive_avg_pool2d(confidence[None, None].float(), _DOUBT_SIDE) / CERTAIN
            cuts = [geometry.resample(doubt, box[None], grid).flatten() for box, grid in parts[index]]
            doubts[index] = torch.cat(cuts)
        mean = torch.cat(list(doubts.values())).mean()
        return {index: doubt / mean for index, doubt in doubts.items()}
