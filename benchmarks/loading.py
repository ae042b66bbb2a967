"""From JPEG files to two views of 224 pixels, in CPU time on one thread, as in a loader's worker."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from benchmarks.harness import Row, Setting, peer, race
from dclfw import Batch, Color, Crop, FolderData
from dclfw.data.files.listing import list_images

_MEAN, _STD = torch.tensor([0.485, 0.456, 0.406])[:, None, None], torch.tensor([0.229, 0.224, 0.225])[:, None, None]
_STANDARD_ERRORS = 4


def worker_cost(setting: Setting) -> Row:
    """With color left to the training device."""
    return _race(setting, with_color=False)


def augmentation(setting: Setting) -> Row:
    """With color and standardization on the CPU."""
    return _race(setting, with_color=True)


def lightly_loader(folder: Path) -> Callable[[int], list[Tensor]]:
    """The two views of the folder's n-th image, going round."""
    transform, paths = peer("lightly.transforms").DenseCLTransform(), [folder / name for name in list_images(folder)]

    def load(index: int) -> list[Tensor]:
        with Image.open(paths[index % len(paths)]) as image:
            return transform(image.convert("RGB"))

    return load


def _race(setting: Setting, with_color: bool) -> Row:
    crop = Crop(224, (0.2, 1), color=Color(saturation=0.4, blur=0.5), count=2)
    data = FolderData(str(setting.images), batch_size=8, views={"crop": crop}, monitor_size=1)
    loader, load = data.train_dataloader(), lightly_loader(setting.images)
    samples = len(loader) * data.batch_size

    def finished(batch: Batch) -> list[Tensor]:
        return [view.images.sub(_MEAN).div_(_STD) for view in data.on_after_batch_transfer(batch, 0).views]

    def ours() -> None:
        for batch in loader:
            if with_color:
                finished(batch)

    def baseline() -> None:
        for index in range(samples):
            load(index)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        own = _statistics(view for batch in loader for views in finished(batch) for view in views)
        other = _statistics(view for index in range(samples) for view in load(index))
        row = race(ours, baseline, setting.size(5, 1), time.process_time)
    finally:
        torch.set_num_threads(threads)
    error = ((own.var(dim=0) + other.var(dim=0)) / len(own)).sqrt()
    agrees = bool(((own.mean(dim=0) - other.mean(dim=0)).abs() <= _STANDARD_ERRORS * error).all())
    return {"agrees": agrees, **row, **{key: row[key] / samples for key in ("seconds", "baseline_seconds")}}


def _statistics(views: Iterator[Tensor]) -> Tensor:
    """Each view's brightness, contrast, colorfulness and sharpness."""
    images = (view * _STD + _MEAN for view in views)
    return torch.tensor([[x.mean(), x.std(), x.diff(dim=0).abs().mean(), x.diff().abs().mean()] for x in images])
