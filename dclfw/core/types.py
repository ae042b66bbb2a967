"""What the parts pass to each other.

Shapes use one legend: N images, M patches (M' on the target side), D channels. ``B`` is the strategy matrix.
These are named tuples because Lightning cannot move a frozen dataclass to a device.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.core import geometry, sparse
from dclfw.core.attention import Attention

MAIN_TERM = "main"
"""The name of the term that the plain metric keys describe."""

GLOBAL_VIEWS = 2
"""How many of a batch's views are global. They come first, and any small crops or queries follow them."""

_NO_PIXELS = (
    "A strategy whose scope is the set cannot read {}, as a pool keeps only features, boxes and image numbers. Read "
    "pixels in a strategy of the scope 'image', and join the two in a Mix."
)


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
    """Source boxes that the data has yet to blank. Only ``Regions`` reads these boxes."""
    number: int = 0
    """The view's place in its batch."""
    missing: Tensor | None = None
    """(N, 1, H, W), the share of each pixel that has no data and so holds the image's mean. None if all have data."""
    maps: dict[str, Tensor] | None = None
    """Side maps by name, cut and mirrored like the images: integers (N, H, W), or floats (N, C, H, W)."""
    is_partner: bool = False
    """Whether the view is of each image's partner, and not of the image itself."""
    own_coordinates: bool = False
    """Whether the partner is not registered to its image, so that a box means another place in each."""
    labels: Tensor | None = None
    """(N, H, W), the labels of the whole partners, in place of the batch's."""
    ids: Tensor | None = None
    """(N,), the batch's ``ids``, once a model has taken the batch."""

    @property
    def is_global(self) -> bool:
        """Whether this is one of the first views, which show much of the image."""
        return self.number < GLOBAL_VIEWS

    def map(self, name: str) -> Tensor:
        """Return one side map's pixels, or say how to give it."""
        if self.maps is None or name not in self.maps:
            raise MissingMapError(_how_to_give(name, tuple(self.maps or ())))
        return self.maps[name]

    def uncolored_images(self) -> Tensor:
        """Return the images (N, C, H, W) as they were before any color change."""
        return self.images if self.original is None else self.original

    def locate(self, boxes: Tensor) -> Tensor:
        """Return source boxes (N, M, 4) in shares of this view. A mirrored view gives mirrored boxes."""
        return geometry.relative_to(boxes, self.boxes[:, None])

    def tensors(self) -> dict[str, Tensor]:
        """Return the fields that hold a tensor, by name. The side maps are not among them."""
        return {name: value for name, value in self._asdict().items() if isinstance(value, Tensor)}

    def of_images(self, images: slice) -> "View":
        """Return the view of some of the batch's images."""
        fields: dict[str, Any] = {name: tensor[images] for name, tensor in self.tensors().items()}
        if self.maps is not None:
            fields["maps"] = {name: pixels[images] for name, pixels in self.maps.items()}
        return self._replace(**fields)


class Batch(NamedTuple):
    """The views of N source images."""

    views: tuple[View, ...]
    ids: Tensor
    """(N,), each image's index in its set. Negative in a batch that only keeps the ranks in step."""
    labels: Tensor | None = None
    """(N, H, W), class per pixel over the whole source image, -1 where ignored. Only monitor batches have labels."""
    skipped: tuple[str, ...] = ()
    """Why each file that was meant for this batch could not be read."""
    extras: dict[str, Any] | None = None
    """What a part has asked the datamodule for of each source image, by name: a tensor (N, ...), or N other values."""

    def numbered(self) -> "Batch":
        """Return the batch with views that know their images' ``ids``."""
        return self._replace(views=tuple(view._replace(ids=self.ids) for view in self.views))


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


class Origin(NamedTuple):
    """Where the patches of a batch's images are in one row of many images' patches."""

    patches: "Patches"
    """The batch's patches, image by image."""
    places: Tensor
    """(N, M), each patch's place in the row, or -1 if the row leaves it out."""
    offered: Tensor | None = None
    """(P,), True for the row's patches that pairs across images may reach. By default, they may reach all."""


class Patches(NamedTuple):
    """M patches of each image: a feature, and the part of the source image that it describes.

    For a strategy whose scope is the set, N is 1, and that one row holds patches of many ``images``.
    """

    features: Tensor
    """(N, M, D)."""
    boxes: Tensor
    """(N, M, 4), ordered (x0, y0, x1, y1) in shares of the source image."""
    valid: Tensor
    """(N, M), False for patches that exist only to keep shapes fixed."""
    grid: tuple[int, int] | None = None
    """(rows, cols) if the patches form a grid, in row-major order."""
    view: View | None = None
    """The view that the patches were taken from."""
    progress: float = 0.0
    """The share of training that is done, from 0 to 1."""
    map_values: dict[str, Tensor] | None = None
    """(N, M) by a side map's name, if each patch is one segment of that map and so does not fill its box."""
    images: Tensor | None = None
    """(1, M), each patch's image by its number in the whole set, if the patches are one row of many images'."""
    origin: Origin | None = None
    """Where the batch's patches are in such a row."""
    attention_on: Callable[[View], Attention] | None = None
    """Computes the attention of the network that the features are from."""

    @property
    def by_image(self) -> "Patches":
        """The batch's patches image by image, also if these patches are one row of many images'."""
        return self if self.origin is None else self.origin.patches

    @property
    def maps(self) -> "PatchMaps":
        """Each side map's value at each patch, by the map's name."""
        return PatchMaps(self)

    def shares_coordinates(self, other: "Patches") -> bool:
        """Tell whether a box is the same place here and in ``other``. It is, unless they are of different images."""
        return _has_own_coordinates(self) == _has_own_coordinates(other)

    def labels(self, of_batch: Tensor | None) -> Tensor:
        """Return the label (N, M) that covers most of each patch, given the batch's labels. A partner has its own."""
        if self.origin is not None:
            patches, places, _ = self.origin
            in_row = torch.full_like(self.valid, geometry.IGNORE, dtype=torch.long)
            in_row[0, places[places >= 0]] = patches.labels(of_batch)[places >= 0]
            return in_row
        labels = of_batch
        if self.view is not None and self.view.is_partner:
            labels = self.view.labels
        if labels is None:
            return torch.full_like(self.valid, geometry.IGNORE, dtype=torch.long)
        if self.view is None or not self.map_values:
            return geometry.majority_labels(labels, self.boxes)
        name, segments = next(iter(self.map_values.items()))
        return geometry.segment_labels(labels, self.view.boxes, self.view.map(name), segments)

    def colors(self) -> Tensor:
        """Return each patch's mean color (N, M, C), from 0 to 1, before color augmentation."""
        if self.images is not None:
            raise UserError(_NO_PIXELS.format("colors"))
        if self.view is None:
            raise ValueError("These patches have no view to take colors from.")
        return geometry.box_means(self.view.uncolored_images(), self.view.locate(self.boxes))

    def attention(self) -> Tensor:
        """Return (N, heads, M, M): how much patch i attends to patch j in the last block of this side's ViT."""
        attention, boxes = self._attention_and_boxes()
        return attention.between(boxes)

    def class_attention(self) -> Tensor:
        """Return (N, heads, M): how much the class token attends to each patch in the last block of this side's ViT."""
        attention, boxes = self._attention_and_boxes()
        if attention.of_class_token is None:
            raise UserError("A strategy reads the class token's attention, but this network has no class token.")
        return attention.from_class_token(boxes)

    def _attention_and_boxes(self) -> tuple[Attention, Tensor]:
        if self.images is not None:
            raise UserError(_NO_PIXELS.format("attention"))
        if self.view is None or self.attention_on is None:
            raise ValueError("These patches have no network to take attention from.")
        return self.attention_on(self.view), self.view.locate(self.boxes)

    def detach(self) -> "Patches":
        """Return the patches with features that carry no gradient."""
        return self._replace(features=self.features.detach())

    def of_images(self, images: slice) -> "Patches":
        """Return the patches of some of the batch's images."""
        patches = self._replace(features=self.features[images], boxes=self.boxes[images], valid=self.valid[images])
        if self.view is not None:
            patches = patches._replace(view=self.view.of_images(images))
        if self.map_values is not None:
            patches = patches._replace(map_values={name: values[images] for name, values in self.map_values.items()})
        return patches


def _has_own_coordinates(patches: Patches) -> bool:
    return patches.view is not None and patches.view.own_coordinates


class PatchMaps(Mapping[str, Tensor]):
    """The majority of a map of integers under each patch, or the mean of floats: (N, M), or (N, M, C) with channels."""

    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._maps: Mapping[str, Tensor] = {}
        if patches.view is not None and patches.view.maps is not None:
            self._maps = patches.view.maps

    def __getitem__(self, name: str) -> Tensor:
        segments = self._patches.map_values
        if segments is not None and name in segments:
            return segments[name]
        pixels, boxes = self._pixels_and_boxes(name)
        if pixels.is_floating_point():
            return self.mean(name)
        return geometry.box_modes(pixels, boxes)

    def mean(self, name: str) -> Tensor:
        """Return the mean under each patch, of integers too. NaN pixels are left out."""
        pixels, boxes = self._pixels_and_boxes(name)
        if not pixels.is_floating_point():
            pixels = pixels[:, None].float()
        known_shares = geometry.box_means(pixels.isnan().logical_not(), boxes)
        return (geometry.box_means(pixels.nan_to_num(), boxes) / known_shares).squeeze(2)

    def __contains__(self, name: object) -> bool:
        return name in self._maps

    def __iter__(self) -> Iterator[str]:
        return iter(self._maps)

    def __len__(self) -> int:
        return len(self._maps)

    def _pixels_and_boxes(self, name: str) -> tuple[Tensor, Tensor]:
        """Return a map's pixels, and the patches' boxes in shares of those pixels."""
        view = self._patches.view
        if self._patches.images is not None:
            raise MissingMapError(_NO_PIXELS.format(f"the map '{name}'"))
        if view is None:
            raise MissingMapError(_how_to_give(name, ()))
        return view.map(name), view.locate(self._patches.boxes)


class MissingMapError(UserError, KeyError):
    """A part has asked for a side map that the data does not have."""

    def __str__(self) -> str:
        return str(self.args[0])  # a KeyError would put it in quotes


def _how_to_give(name: str, known: tuple[str, ...]) -> str:
    if " " in name:  # only computed maps, such as "64 superpixels", have a space in their names
        return f"The data has not computed the map '{name}'. Use a Trainer, or call model.prepare(datamodule)."
    message = f"There is no map '{name}'. Give its folder as --data.maps.{name} DIR."
    if known:
        message += f" The data has: {', '.join(known)}."
    return message


class Pairs(NamedTuple):
    """Two sets of patches and the matrix B that pairs them. Losses and diagnostics read the same object."""

    anchor: Patches
    target: Patches
    matrix: Tensor
    """B: (N, M, M'), or (M, M') and possibly sparse if all images share it. Boolean or non-negative."""
    aligned: bool = True
    """Whether index i is the same region on both sides."""
    mixing: Tensor | None = None
    """P: (M, M), which may be sparse, or (N, M, M), if anchor i is the mixture sum_j P_ij x_j of a view's patches."""
    own_view: Patches | None = None
    """The target side's projections of the anchors themselves, for a loss that has ``reads_own_view``."""

    @property
    def spans_images(self) -> bool:
        """Whether each side is one row of many images' patches. The target side is then the same on all ranks."""
        return self.anchor.images is not None

    def by_image(self, values: Tensor) -> Tensor:
        """Return a value for each anchor with a row for each image. One row of many images has as many of each."""
        return values.reshape(len(self.anchor.by_image.valid), -1)

    def in_one_image(self) -> Tensor:
        """Return (1, M, M'), True where an anchor and a target of pairs that span images are of the same image."""
        assert self.anchor.images is not None
        assert self.target.images is not None
        return self.anchor.images[:, :, None] == self.target.images[:, None, :]

    def weights(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """Return B as a dense (N, M, M'), zero in the rows and columns of invalid patches."""
        matrix = self.matrix.to_dense() if self.matrix.is_sparse else self.matrix
        return matrix.to(dtype) * (self.anchor.valid[:, :, None] & self.target.valid[:, None, :])

    def spread(self, values: Tensor) -> Tensor:
        """Return ``weights() @ values``, (N, M', D) to (N, M, D), without expanding a shared or sparse B."""
        matrix = self.matrix.to(values.dtype)
        values = values * self.target.valid[..., None]
        if matrix.dim() == 2:
            if values.shape[2] > 1:
                matrix = sparse.if_faster(matrix)
            with torch.autocast(values.device.type, enabled=False):  # CUDA has no sparse product in half precision
                product = torch.mm(matrix, values.transpose(0, 1).flatten(1))
            product = product.unflatten(1, (len(values), -1)).transpose(0, 1)
        else:
            product = matrix @ values
        return product * self.anchor.valid[..., None]

    def degrees(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """Return the total weight (N, M) of each anchor's positives."""
        return self.spread(self.target.valid[..., None].to(dtype))[..., 0]

    def of_anchors(self, start: int, count: int) -> "Pairs":
        """Return the pairs of ``count`` anchors from ``start`` on: some rows of B."""
        anchor = self.anchor._replace(
            features=self.anchor.features.narrow(1, start, count),
            boxes=self.anchor.boxes.narrow(1, start, count),
            valid=self.anchor.valid.narrow(1, start, count),
            grid=None,
            images=None if self.anchor.images is None else self.anchor.images.narrow(1, start, count),
            origin=None,
        )
        matrix = self.matrix.narrow_copy(self.matrix.dim() - 2, start, count)
        return self._replace(anchor=anchor, matrix=matrix, aligned=False, mixing=None)

    def unmixed(self) -> "Pairs":
        """Return the pairs between patches before mixing, P^T B: what training really pulls together."""
        if self.mixing is None:
            return self
        if self.mixing.is_sparse:
            return self._replace(matrix=sparse.product(self.mixing.t(), self.matrix), mixing=None)
        matrix = self.mixing.double().mT @ self.weights(torch.float64)
        return self._replace(matrix=matrix, mixing=None)
