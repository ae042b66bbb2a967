"""Partners that look like their image to a frozen model."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

import filelock
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from dclfw.base.errors import UnreadableImageError, UserError, check_range
from dclfw.base.files import replacing
from dclfw.core.pixel_values import for_model
from dclfw.data.loading.whole_images import WholeImages
from dclfw.data.side.partners import Partner, Partners
from dclfw.data.source import ImageSource, as_float, identity_of
from dclfw.encoders.base import Encoder
from dclfw.storage.cache import CACHE_VERSION, cache_dir
from dclfw.weights.load import fingerprint_of, load_encoder

_SIZE = (128, 128)
_MOST_IMAGES = 200_000  # as every image is compared with every other
_BATCH, _ROWS = 16, 512


class Retrieved(Partner):
    """Take the second view from one of the images whose mean feature is nearest, by a frozen model.

    Args:
        reference: Any MODEL. It sees each image once, at 128 x 128, and the result is kept on disk.
        count: How many of the nearest images a partner is drawn from.
    """

    def __init__(self, reference: str = "facebook/dinov2-small", count: int = 5) -> None:
        check_range("Retrieved's count", count, 1)
        self.reference, self.count = reference, count

    def among(self, source: ImageSource) -> Partners:
        if not 2 <= len(source) <= _MOST_IMAGES:
            raise UserError(f"Retrieved takes 2 to {_MOST_IMAGES:,} images in a split, and one has {len(source):,}.")
        loaded, source = load_encoder(self.reference), source.at_visit(0, 0)
        if not loaded.trained:
            raise UserError(f"Retrieved's reference {self.reference} is untrained. Name one such as resnet18.a1_in1k.")
        images = [identity_of(source, index) for index in range(len(source))]
        digest = hashlib.sha256(
            repr((CACHE_VERSION, fingerprint_of(loaded.encoder), self.count, self.rgb_bands, images)).encode()
        )
        path = cache_dir() / "neighbors" / f"{digest.hexdigest()[:32]}.npy"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(path.with_suffix(".lock")):  # so that all ranks get the same table
                with suppress(OSError, ValueError, EOFError):
                    return Partners(np.load(path))
                table = nearest_others(
                    _features(loaded.encoder, source, self.rgb_bands, self.device), self.count
                ).numpy()
                with replacing(path) as file:
                    np.save(file, table)
        except OSError as error:
            raise UserError(f"Cannot write to {path.parent}: {error.strerror}. Set DCLFW_CACHE.") from error
        return Partners(table)


def nearest_others(features: Tensor, count: int) -> Tensor:
    """Return each row's nearest others by the cosine of centered features. A row of NaN is nobody's neighbor."""
    is_known = features.isfinite().all(dim=1)
    rows, parts = F.normalize(features - features[is_known].mean(dim=0), dim=1).nan_to_num(), []
    for first in range(0, len(rows), _ROWS):
        cosines = (rows[first : first + _ROWS] @ rows.T).masked_fill(~is_known, -2)
        cosines.diagonal(first).fill_(-3)
        parts.append(cosines.topk(max(1, min(count, int(is_known.sum()) - 1))).indices)
    return torch.cat(parts).cpu()


@torch.no_grad()
def _features(encoder: Encoder, source: ImageSource, bands: Sequence[int] | None, device: torch.device) -> Tensor:
    whole, encoder = WholeImages(encoder.size_for(_SIZE)), encoder.to(device)
    features = torch.full((len(source), encoder.channels[-1]), torch.nan, device=device)
    for first in tqdm(range(0, len(source), _BATCH), "Finding neighbors", unit="batch"):
        images = {}
        for index in range(first, min(first + _BATCH, len(source))):
            with suppress(UnreadableImageError):  # the loader skips it, and says so
                images[index] = for_model(as_float(whole.image(source, index)).clamp(0, 1), encoder.in_channels, bands)
        if images:
            maps = encoder.feature_map(torch.stack(list(images.values())).to(device), encoder.strides[-1])
            features[list(images)] = maps.mean(dim=(2, 3))
    return features
