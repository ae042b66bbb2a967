"""Partners that look like their image to a frozen model."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from dclfw.base.errors import UnreadableImageError, UserError, check_range
from dclfw.core.types import Batch
from dclfw.data.loading.whole_images import WholeImages
from dclfw.data.side.partners import Partner, Partners
from dclfw.data.source import ImageSource, as_float, identity_of
from dclfw.encoders.base import Encoder
from dclfw.features.extraction import FeatureExtractor, whole_image_batch
from dclfw.storage.cache import CACHE_VERSION, Cache, digest
from dclfw.weights.identity import identity_of_encoder, in_full_precision
from dclfw.weights.load import load_encoder

_SIZE = (128, 128)
_MOST_IMAGES = 200_000  # as every image is compared with every other
_BATCH_SIZE = 16
_ROWS_AT_ONCE = 512
# Both are below every cosine. An image is thus its own neighbor last of all.
_COSINE_WITH_UNREADABLE = -2
_COSINE_WITH_ITSELF = -3


class Retrieved(Partner):
    """Take the second view from one of the images whose mean feature is nearest, by a frozen model.

    Args:
        reference: Any MODEL. It sees each image once, at 128 x 128, and the result is kept on disk.
        count: How many of the nearest images a partner is drawn from.
    """

    def __init__(self, reference: str = "facebook/dinov2-small", count: int = 5) -> None:
        check_range("Retrieved's count", count, 1)
        self.reference = reference
        self.count = count

    def among(self, source: ImageSource) -> Partners:
        if not 2 <= len(source) <= _MOST_IMAGES:
            raise UserError(f"Retrieved takes 2 to {_MOST_IMAGES:,} images in a split, and one has {len(source):,}.")
        loaded = load_encoder(self.reference)
        if not loaded.trained:
            raise UserError(f"Retrieved's reference {self.reference} is untrained. Name one such as resnet18.a1_in1k.")
        source = source.at_visit(0, 0)
        images = [identity_of(source, index) for index in range(len(source))]
        inputs = (CACHE_VERSION, identity_of_encoder(loaded.encoder), self.count, self.rgb_bands, images)
        name = f"{digest([repr(inputs)])}.npy"
        return Partners(Cache("neighbors").fetch(name, lambda: self._neighbors(loaded.encoder, source)))

    def _neighbors(self, encoder: Encoder, source: ImageSource) -> np.ndarray:
        """Return the indices (images, count) of each image's nearest others."""
        extractor = FeatureExtractor.for_any_images(encoder, self.work_device, self.rgb_bands, encoder.strides[-1])
        means = torch.full((len(source), encoder.channels[-1]), torch.nan, device=self.work_device)
        with in_full_precision(self.work_device):
            for batch in extractor.encode(_readable_batches(source, encoder.size_for(_SIZE))):
                means[batch.ids] = batch.features.mean(dim=(2, 3))
            return nearest_others(means, self.count).numpy()


def nearest_others(features: Tensor, count: int) -> Tensor:
    """Return each row's nearest others by the cosine of centered features. A row of NaN is nobody's neighbor."""
    is_known = features.isfinite().all(dim=1)
    rows = F.normalize(features - features[is_known].mean(dim=0), dim=1).nan_to_num()
    count = max(1, min(count, int(is_known.sum()) - 1))
    nearest = []
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        cosines = (rows[first : first + _ROWS_AT_ONCE] @ rows.T).masked_fill(~is_known, _COSINE_WITH_UNREADABLE)
        cosines.diagonal(first).fill_(_COSINE_WITH_ITSELF)
        nearest.append(cosines.topk(count).indices)
    return torch.cat(nearest).cpu()


def _readable_batches(source: ImageSource, size: tuple[int, int]) -> Iterator[Batch]:
    """Yield all images that can be read, whole and at one (height, width)."""
    whole_images = WholeImages(size)
    for first in tqdm(range(0, len(source), _BATCH_SIZE), "Finding neighbors", unit="batch"):
        images = {}
        for index in range(first, min(first + _BATCH_SIZE, len(source))):
            with suppress(UnreadableImageError):  # the training's loader names the file
                images[index] = as_float(whole_images.image(source, index)).clamp(0, 1)
        if images:
            yield whole_image_batch(torch.stack(list(images.values())), torch.tensor(list(images)))
