"""Images of any size as pieces of one size and scale, which a U-Net is trained on."""

import math
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.spacing import evenly_spaced
from dclfw.core.geometry import IGNORE
from dclfw.core.labels import resized_labels
from dclfw.core.pixel_values import filled
from dclfw.data.files import parts
from dclfw.data.loading.cutting import size_of
from dclfw.data.source import ImageSource, Picture
from dclfw.prediction.tilings import Size, loses_a_class, tilings_for
from dclfw.prediction.windows import mirrored

USUAL_SIZE = (192, 256)
"""The size that an ordinary photograph is brought to by default."""

_FINEST_PATCH = 8  # pixels, at the usual size
_STRETCH = 1.25  # a side that is within this factor of a piece's is brought to that
_LONGEST_SHAPE = 2.5
_MOST_KEPT_BYTES = 2**30


class Piece(NamedTuple):
    """A part of one image, in that image's own pixels."""

    image: int
    rows: slice
    cols: slice
    is_mirrored: bool = False


class Geometry(NamedTuple):
    """How the images of a set become pieces."""

    scale: float
    size: Size
    """The height and width of every piece, at that scale."""

    @classmethod
    def of(cls, typical: Size, labelled: Sequence[tuple[Tensor, Tensor]], pixels: int) -> "Geometry":
        """Choose it for pieces of about so many ``pixels``, from some images of the typical size and their labels.

        The scale is that of ``predict``'s finest patches. It is raised, up to the images' own, while a class is lost.
        """
        scale = _FINEST_PATCH / tilings_for(typical, labelled)[-1].cell * math.sqrt(pixels / math.prod(USUAL_SIZE))
        while scale < 1 and loses_a_class(labelled, 2 / scale):  # the finest map of an encoder has stride 2
            scale = min(1, 2 * scale)
        shape = min(max(typical[1] / typical[0], 1 / _LONGEST_SHAPE), _LONGEST_SHAPE)
        height, width = (16 * max(2, round(math.sqrt(pixels * ratio) / 16)) for ratio in (1 / shape, shape))
        return cls(round(scale, 6), (height, width))

    def pieces(self, image: int, size: Size) -> list[Piece]:
        """Return the pieces that cover an image of this size. They may overlap."""
        rows, cols = (_spans(length, side / self.scale) for length, side in zip(size, self.size, strict=True))
        return [Piece(image, *spans) for spans in product(rows, cols)]

    def spread_pieces(self, source: ImageSource, indices: Sequence[int], most: int) -> list[Piece]:
        """Return at most so many evenly spaced pieces of some of a source's images, less those that cannot be read."""
        sizes = {indices[place]: size_of(source, indices[place]) for place in evenly_spaced(len(indices), most)}
        pieces = [piece for index, size in sizes.items() if size for piece in self.pieces(index, (size[1], size[0]))]
        return [pieces[place] for place in evenly_spaced(len(pieces), most)]

    def cut(self, piece: Piece, image: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return a piece's pixels and labels. A small image is filled up with its mirror image, which has no labels."""
        part = image[:, piece.rows, piece.cols]
        lengths = zip(part.shape[1:], self.size, strict=True)
        size = [side if own * self.scale * _STRETCH >= side else math.ceil(own * self.scale) for own, side in lengths]
        pixels = F.interpolate(part[None], size, mode="bicubic", antialias=True)[0]
        padded = torch.full(self.size, IGNORE, dtype=torch.int32)
        if labels is not None:
            padded[: size[0], : size[1]] = resized_labels(labels[piece.rows, piece.cols], size)
        if pixels.is_floating_point():
            pixels = pixels.clamp(0, 1)
            padded[: size[0], : size[1]].masked_fill_(pixels.isnan().any(dim=0), IGNORE)
        pixels = pixels[:, mirrored(size[0], self.size[0])][:, :, mirrored(size[1], self.size[1])]
        return (pixels.flip(-1), padded.flip(-1)) if piece.is_mirrored else (pixels, padded)


def _spans(length: int, side: float) -> list[slice]:
    if length <= _STRETCH * side:
        return [slice(0, length)]
    count, whole = math.ceil(length / side), max(1, round(side))
    starts = [place * (length - whole) // (count - 1) for place in range(count)]
    return [slice(start, start + whole) for start in starts]


class ScaledPieces(ImageSource):
    """Some pieces of a source's images. Up to 1 GB of them is kept, so that a large image is decoded only once.

    Args:
        whole: The images.
        geometry: How they become pieces.
        pieces: The pieces. One may be listed several times.
        masked: The images whose labels are used. The others have only ignored pixels.
    """

    def __init__(self, whole: ImageSource, geometry: Geometry, pieces: Sequence[Piece], masked: Iterable[int]) -> None:
        self.whole = whole
        self.geometry = geometry
        self.pieces = pieces
        self.masked = set(masked)
        self.labelled = bool(self.masked)
        self.class_names = whole.class_names
        self.given_labels: dict[int, Tensor] = {}
        """Labels from another model for pieces without a mask, by their indices."""
        self._by_image: dict[int, list[int]] = {}
        for index, piece in enumerate(pieces):
            self._by_image.setdefault(piece.image, []).append(index)
        self._kept: dict[int, tuple[Tensor, Tensor]] = {}
        self._room = _MOST_KEPT_BYTES
        self._reading = whole.how_read()

    def __len__(self) -> int:
        return len(self.pieces)

    def image(self, index: int) -> Tensor:
        return filled(self._cut(index)[0])

    def picture(self, index: int) -> Picture:
        return Picture.of(self._cut(index)[0])

    def labels(self, index: int) -> Tensor:
        given = self.given_labels.get(index)
        return (self._cut(index)[1] if given is None else given).long()

    def _is_window(self, number: int) -> bool:
        """Tell whether an image is a window of a large raster."""
        path = self.whole.file_of(number)
        return path is not None and parts.uncut(path) != path

    def _cut(self, index: int) -> tuple[Tensor, Tensor]:
        if self._reading != self.whole.how_read():  # a start has brought its value range
            self._kept, self._room, self._reading = {}, _MOST_KEPT_BYTES, self.whole.how_read()
        if index in self._kept:
            return self._kept[index]
        number = self.pieces[index].image
        image = self.whole.picture(number).decode(1)
        labels = self.whole.labels(number) if number in self.masked else None
        is_read_again = self._is_window(number) and image.is_floating_point()  # which is quick, and saves much memory
        for other in () if is_read_again else self._by_image[number]:
            if self._room > 0:
                self._kept[other] = self.geometry.cut(self.pieces[other], image, labels)
                self._room -= sum(tensor.nbytes for tensor in self._kept[other])
        return self._kept.get(index) or self.geometry.cut(self.pieces[index], image, labels)
