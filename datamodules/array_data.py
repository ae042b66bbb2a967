"""Images that are already in one NumPy array, as microscopes and simulations give them."""

from typing import Any

import numpy as np
import torch

from dclfw import DenseDataModule, ImageSource, Splits, UserError


class ArraySource(ImageSource):
    def __init__(self, images: np.ndarray, labels: np.ndarray | None) -> None:
        self.images, self.label_maps, self.labelled = images, labels, labels is not None

    def __len__(self) -> int:
        return len(self.images)

    def image(self, index: int) -> torch.Tensor:
        image = torch.tensor(self.images[index]).permute(2, 0, 1)
        return image.float() if image.is_floating_point() else image

    def labels(self, index: int) -> torch.Tensor:
        assert self.label_maps is not None
        return torch.tensor(self.label_maps[index].astype(np.int64))


class ArrayData(DenseDataModule):
    """Images from a .npy file, which is memory-mapped and may be larger than memory. The last tenth is held out.

    Args:
        images: A file of shape (N, H, W, C): uint8, or floating point from 0 to 1.
        labels: A file of shape (N, H, W) with each pixel's class, and -1 for none.
    """

    def __init__(self, images: str, labels: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.images, self.labels = images, labels

    def splits(self) -> Splits:
        try:
            images = np.load(self.images, mmap_mode="r")
            labels = np.load(self.labels, mmap_mode="r") if self.labels else None
        except (OSError, ValueError) as error:
            raise UserError(f"ArrayData cannot read its .npy files: {error}") from error
        if images.ndim != 4 or not (images.dtype == np.uint8 or images.dtype.kind == "f"):
            raise UserError(f"{self.images} must be (N, H, W, C), uint8 or float, not {images.shape} {images.dtype}.")
        if labels is not None and labels.shape != images.shape[:3]:
            raise UserError(f"{self.labels} must have the shape {images.shape[:3]}, not {labels.shape}.")
        cut = len(images) - max(2, len(images) // 10)
        parts = (slice(None, cut), slice(cut, None))
        return Splits(*(ArraySource(images[part], None if labels is None else labels[part]) for part in parts))
