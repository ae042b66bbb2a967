"""The paper's synthetic set as a datamodule."""

from functools import partial
from typing import Any

from dclfw.base.errors import check_range
from dclfw.data.source import Splits, TensorSource
from dclfw.data.synthetic import gaussian_mixture_images
from dclfw.data.views.crop import Crop
from dclfw.datamodules.base import DenseDataModule


class SyntheticData(DenseDataModule):
    """Noisy images of Gaussian blobs with a label for every pixel (the paper's section 2.5).

    Args:
        noise: The deviation of the Gaussian noise on each pixel.
        train_size: The number of training images.
        val_size: The number of validation images.
        size: The images' side.
        objects: The number of classes besides the background. Each image has one object of each.
        channels: The number of color channels.
        sigma: The range of an object's deviation, in pixels.
        background: The density beta_0 below which a pixel is background.
        color_width: Class i's color is drawn per image from [i, i + 1] times this. By default the classes fill [0, 1].
        views: By default there is one view, the noisy image itself, and both sides of a pair come from it.
        probe_images: The most images that the linear probe is fitted on, and the most that it is scored on.
        probe_size: The (height, width) at which the probe sees the images. None keeps their own.
    """

    def __init__(
        self,
        noise: float = 0.5,
        train_size: int = 1024,
        val_size: int = 256,
        size: int = 14,
        objects: int = 4,
        channels: int = 3,
        sigma: tuple[float, float] = (2.0, 4.0),
        background: float = 0.007,
        color_width: float | None = None,
        views: dict[str, Crop] | None = None,
        probe_images: int = 256,
        probe_size: tuple[int, int] | None = None,
        **kwargs: Any,
    ) -> None:
        if not views:
            views = {"image": Crop(size=None, scale=None, flip=0)}
        super().__init__(views=views, probe_images=probe_images, probe_size=probe_size, **kwargs)
        counts = {
            "train_size": train_size,
            "val_size": val_size,
            "size": size,
            "objects": objects,
            "channels": channels,
        }
        for name, count in counts.items():
            check_range(f"data.{name}", count, 1)
        check_range("data.noise", noise)
        check_range("data.background", background)
        check_range("The smallest data.sigma", sigma[0], 0, sigma[1], open_low=True)
        self.train_size = train_size
        self.val_size = val_size
        self.channels = channels
        self._generate = partial(
            gaussian_mixture_images,
            noise=noise,
            size=size,
            objects=objects,
            channels=channels,
            sigma=sigma,
            background=background,
            color_width=color_width,
        )

    def splits(self) -> Splits:
        train = self._generate(self.train_size, seed=(self.seed, 1))
        val = self._generate(self.val_size, seed=(self.seed, 2))
        return Splits(TensorSource(*train), TensorSource(*val))
