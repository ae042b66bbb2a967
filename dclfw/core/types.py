"""What the parts pass to each other.

Shapes use one legend: N images, M patches (M' on the target side), D channels. ``B`` is the strategy matrix.
These are named tuples because Lightning cannot move a frozen dataclass to a device.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.core import geometry

MAIN_TERM = "main"
"""The name of the term that the plain metric keys describe."""

GLOBAL_VIEWS = 2
"""How many of a batch's views are global. They come first, and any small crops or queries follow them."""


class View(NamedTuple):
    """One augmented view of every image of a batch."""

    images: Tensor
    """(N, C, H, W), from 0 to 1. The encoder standardizes them."""
    boxes: Tensor
    """(N, 4), the crop in the source image. x0 > x1 where the view is mirrored."""
    color: Tensor | None = None
    """(N, P), drawn color changes that are still to be applied."""
    original: Tensor | None = None
    """The images as they were before any color change."""
    mask: Tensor | None = None
    """(N, rows, cols), True for the patches that are hidden from the student."""
    regions: Tensor | None = None
    """Source boxes that the data has attached for a sampler. Only ``Regions`` and ``RegionSampler`` know their form."""
    cutouts: Tensor | None = None
    """Source boxes that the data has yet to blank. Only ``Regions`` reads them."""
    number: int = 0
    """The view's place in its batch."""
    missing: Tensor | None = None
    """(N, 1, H, W), the share of each pixel that has no data, if any has none. Such pixels hold their image's mean."""
    maps: dict[str, Tensor] | None = None
    """Side maps by name, cut and mirrored like the images: integers (N, H, W), or floats (N, C, H, W)."""
    is_partner: bool = False
    """Whether the view is of each image's partner, and not of the image itself."""
    own_coordinates: bool = False
    """Whether the partner is not registered to its image, so that a box means another place in each."""
    labels: Tensor | None = None
    """(N, H, W), the labels of the whole partners, in place of the batch's."""

    @property
    def is_global(self) -> bool:
        """Whether this is one of the first views, which show much of the image."""
        return self.number < GLOBAL_VIEWS

    def map(self, name: str) -> Tensor:
        """Return one side map's pixels, or say how to give it."""
        if self.maps is None or name not in self.maps:
            raise MissingMapError(name, tuple(self.maps or ()))
        return self.maps[name]


class Batch(NamedTuple):
    """The views of N source images."""

    views: tuple[View, ...]
    ids: Tensor
    """(N,), each image's index in its set. Negative in a batch that only keeps the ranks in step."""
    labels: Tensor | None = None
    """(N, H, W), class per pixel over the whole source image, -1 where ignored. Only monitor batches have them."""
    skipped: tuple[str, ...] = ()
    """Why each file that was meant for this batch could not be read."""
    extras: dict[str, Tensor] | None = None
    """Tensors (N, ...) of the whole source images that a part has asked the datamodule for, by name."""


class Encoding(NamedTuple):
    """What an encoder made of a view."""

    view: View
    maps: tuple[Tensor, ...]
    """Backbone feature maps (N, D, H, W), from fine to coarse."""
    pooled: Tensor
    """(N, D), the image as a whole: the class token, or else the mean of the last map."""
    pyramid: tuple[Tensor, ...] = ()
    """The levels of a feature pyramid, from fine to coarse, if the encoder has one."""
    queries: "Patches | None" = None
    """Query tokens that were encoded together with the view."""
    aggregator: Any = None
    """A module that the encoder hands on to a term's pooling. Only ``pool: positives`` reads it."""


class Patches(NamedTuple):
    """M patches of each image: a feature, and the part of the source image that it describes."""

    features: Tensor
    """(N, M, D)."""
    boxes: Tensor
    """(N, M, 4), ordered (x0, y0, x1, y1) in shares of the source image."""
    valid: Tensor
    """(N, M), False for patches that exist only to keep shapes fixed."""
    grid: tuple[int, int] | None = None
    """(rows, cols) if the patches form a grid, in row-major order."""
    view: View | None = None
    """The view that they were taken from."""
    progress: float = 0.0
    """The share of training that is done, from 0 to 1."""
    map_values: dict[str, Tensor] | None = None
    """The patches' values of a side map, if each is a segment of it and so does not fill its box."""

    @property
    def maps(self) -> "PatchMaps":
        """Each side map's value at each patch, by the map's name."""
        return PatchMaps(self)

    def shares_coordinates(self, other: "Patches") -> bool:
        """Tell whether a box is the same place here and in ``other``. It is, unless they are of different images."""
        return bool(self.view and self.view.own_coordinates) == bool(other.view and other.view.own_coordinates)

    def labels(self, of_batch: Tensor | None) -> Tensor:
        """(N, M): the label that covers most of each patch, given its batch's labels. A partner has its own."""
        labels = self.view.labels if self.view is not None and self.view.is_partner else of_batch
        if labels is None:
            return self.valid * 0 + geometry.IGNORE
        if not (self.map_values and self.view):
            return geometry.majority_labels(labels, self.boxes)
        name, segments = next(iter(self.map_values.items()))
        return geometry.segment_labels(labels, self.view.boxes, self.view.map(name), segments)

    def colors(self) -> Tensor:
        """(N, M, C): each patch's mean color, from 0 to 1, before color augmentation."""
        if self.view is None:
            raise ValueError("These patches have no view to take colors from.")
        images = self.view.images if self.view.original is None else self.view.original
        return geometry.box_means(images, geometry.relative_to(self.boxes, self.view.boxes[:, None]))

    def detach(self) -> "Patches":
        return self._replace(features=self.features.detach())


class PatchMaps(Mapping[str, Tensor]):
    """The majority of a map of integers under each patch, or the mean of floats: (N, M), or (N, M, C) with channels."""

    def __init__(self, patches: Patches) -> None:
        self._patches, self._maps = patches, (patches.view and patches.view.maps) or {}

    def __getitem__(self, name: str) -> Tensor:
        if name in (self._patches.map_values or {}):
            return self._patches.map_values[name]  # type: ignore[index]
        pixels, boxes = self._located(name)
        return self.mean(name) if pixels.is_floating_point() else geometry.box_modes(pixels, boxes)

    def mean(self, name: str) -> Tensor:
        """Return the mean under each patch, of integers too. NaN pixels are left out."""
        pixels, boxes = self._located(name)
        pixels = pixels if pixels.is_floating_point() else pixels[:, None].float()
        known = geometry.box_means(pixels.isnan().logical_not(), boxes)
        return (geometry.box_means(pixels.nan_to_num(), boxes) / known).squeeze(2)

    def __contains__(self, name: object) -> bool:
        return name in self._maps

    def __iter__(self) -> Iterator[str]:
        return iter(self._maps)

    def __len__(self) -> int:
        return len(self._maps)

    def _located(self, name: str) -> tuple[Tensor, Tensor]:
        if (view := self._patches.view) is None:
            raise MissingMapError(name, ())
        return view.map(name), geometry.relative_to(self._patches.boxes, view.boxes[:, None])


class MissingMapError(UserError, KeyError):
    """A part has asked for a side map that the data does not have."""

    def __str__(self) -> str:
        name, known = self.args
        if " " in name:  # as no flag's has
            return f"The data has not computed the map '{name}'. Use a Trainer, or call model.prepare(datamodule)."
        others = f" The data has: {', '.join(known)}." * bool(known)
        return f"There is no map '{name}'. Give its folder as --data.maps.{name} DIR.{others}"


class Pairs(NamedTuple):
    """Two sets of patches and the matrix B that pairs them. Losses and diagnostics read the same object."""

    anchor: Patches
    target: Patches
    matrix: Tensor
    """B: (N, M, M'), or (M, M') and possibly sparse if all images share it. Boolean or non-negative."""
    aligned: bool = True
    """Whether index i is the same region on both sides."""
    mixing: Tensor | None = None
    """P: (M, M) or (N, M, M), if anchor i is the mixture sum_j P_ij x_j of a view's patches."""
    own_view: Patches | None = None
    """The target side's projections of the anchors themselves, for a loss that has ``reads_own_view``."""

    def weights(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """B as a dense (N, M, M'), zero in the rows and columns of invalid patches."""
        matrix = self.matrix.to_dense() if self.matrix.is_sparse else self.matrix
        return matrix.to(dtype) * (self.anchor.valid[:, :, None] & self.target.valid[:, None, :])

    def spread(self, values: Tensor) -> Tensor:
        """``weights() @ values``, (N, M', D) to (N, M, D), without copying a shared B or filling in a sparse one."""
        matrix = self.matrix.to(values.dtype)
        values = values * self.target.valid[..., None]
        if matrix.dim() == 2:
            with torch.autocast(values.device.type, enabled=False):  # CUDA has no sparse product in half precision
                product = torch.mm(matrix, values.transpose(0, 1).flatten(1))
            product = product.unflatten(1, (len(values), -1)).transpose(0, 1)
        else:
            product = matrix @ values
        return product * self.anchor.valid[..., None]

    def degrees(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """(N, M): the total weight of each anchor's positives."""
        return self.spread(self.target.valid[..., None].to(dtype))[..., 0]

    def of_anchors(self, start: int, count: int) -> "Pairs":
        """The pairs of ``count`` anchors from ``start`` on: some rows of B."""
        features, boxes, valid = (part.narrow(1, start, count) for part in self.anchor[:3])
        anchor = self.anchor._replace(features=features, boxes=boxes, valid=valid, grid=None)
        matrix = self.matrix.narrow_copy(self.matrix.dim() - 2, start, count)
        return self._replace(anchor=anchor, matrix=matrix, aligned=False, mixing=None)

    def unmixed(self) -> "Pairs":
        """The pairs between patches before mixing, P^T B: what training really pulls together."""
        if self.mixing is None:
            return self
        matrix = self.mixing.double().mT @ self.weights(torch.float64)
        return self._replace(matrix=matrix, mixing=None)
