"""Whole images, for the loader to put beside a batch's views."""

from torch import Tensor

from dclfw.core.pixel_values import filled
from dclfw.data.source import ImageSource
from dclfw.data.views.crop import Crop, Window


class WholeImages:
    """Loads whole images at one (height, width)."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._crop = Crop(size, scale=None, flip=0, interpolation="bicubic")

    def image(self, source: ImageSource, index: int) -> Tensor:
        """Return one whole image (C, H, W) at the size, in its source's dtype."""
        picture = source.picture(index)
        shrink = self._crop.shrink(Window(0, 0, *picture.size))
        image = filled(picture.decode(shrink))
        return self._crop.cut(image, Window(0, 0, image.shape[2], image.shape[1]))
