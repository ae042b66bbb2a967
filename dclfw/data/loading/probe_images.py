"""The images of the probe that runs during training, and those of agreement. They are chosen once."""

import math
from collections.abc import Iterator, Sequence

from torch.nn.utils.rnn import pad_sequence

from dclfw.core.labels import packed
from dclfw.core.types import Batch
from dclfw.data.loading.choosing import labelled_indices
from dclfw.data.loading.cutting import Cutting
from dclfw.data.loading.pieces import MASKS, LoadedPieces, Pieces
from dclfw.data.source import ImageSource
from dclfw.data.views.crop import Crop

_LABEL_STRIDE = 4  # of the batches' small copies of the masks, which are for pictures and for the labels of patches
_PIECES_PER_IMAGE = 4  # on average, so that strips and mosaics make the probe at most so many times as slow
_MOST_CLUSTERED = 512  # pieces, unless there are more images. The reference's features of all are in memory at once.


class ProbeImages:
    """At most ``most`` labelled images of one split, for the probe. Their masks are kept small."""

    def __init__(self, source: ImageSource, cutting: Cutting, most: int, seed: int) -> None:
        self.indices: Sequence[int] = labelled_indices(source, range(len(source)), most)
        height, width = cutting.size
        self.pieces = Pieces(
            source,
            cutting,
            Crop((height, width), scale=None, flip=0),
            seed,
            labels_as=packed,
            label_size=(math.ceil(height / _LABEL_STRIDE), math.ceil(width / _LABEL_STRIDE)),
            quotas=cutting.quotas(source, self.indices, _PIECES_PER_IMAGE * most),
        )

    def batches(self, loaded: LoadedPieces, size: int) -> Iterator[Batch]:
        """Yield what ``pieces`` has loaded as batches that carry their whole masks."""
        for batch, masks in loaded.batches(self.pieces.crop, size, "cpu"):
            yield batch._replace(extras={MASKS: pad_sequence(masks, batch_first=True)})


class AgreementImages:
    """Some images without their labels: each whole at the (height, width) ``size``, or a long strip in pieces."""

    def __init__(self, source: ImageSource, indices: Sequence[int], size: tuple[int, int]) -> None:
        cutting = Cutting(size)
        quotas = cutting.quotas(source, indices, max(_MOST_CLUSTERED, len(indices)))
        self.pieces = Pieces(source, cutting, Crop(size, scale=None, flip=0), labels_as=None, quotas=quotas)

    def batches(self, loaded: LoadedPieces, size: int) -> Iterator[Batch]:
        """Yield what ``pieces`` has loaded as batches on the CPU."""
        for batch, _ in loaded.batches(self.pieces.crop, size, "cpu"):
            yield batch
