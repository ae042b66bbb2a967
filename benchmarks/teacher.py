"""A frozen teacher: what its targets cost the loader, and its own pass."""

import time
from collections.abc import Iterable
from pathlib import Path

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor

from benchmarks.harness import DEVICE, Row, Setting, race
from dclfw import MLP, Batch, Crop, Encoder, FolderData, FrozenTeacher, MSEContrast, View, load_backbone, runs
from dclfw.base.devices import full_precision, has_bfloat16
from dclfw.data.loading.whole_images import WholeImages

_TOLERANCE = 0.05  # of the maps' norm


def tiny_teacher(setting: Setting) -> Path:
    """Export a network that can be a teacher with no download, and return its folder."""
    path = setting.scratch / "teacher"
    if not path.exists():
        network = Encoder("test_resnet")
        network(View(torch.rand(4, 3, 32, 32), torch.zeros(4, 4)))  # which gives BatchNorm statistics
        runs.export(network, format="timm", out=path)
    return path


def feed(setting: Setting) -> Row:
    """A worker's CPU time and the bytes that it sends for a batch of ``distill``, against those of its views alone.

    The cached maps have the grid of the `gpu` overlay, from a narrow teacher that fills the cache in seconds.
    """
    size = setting.size(64, 4)

    def data() -> FolderData:
        views = {"crop": Crop(setting.size(224, 32), (0.18, 0.6))}
        return FolderData(str(setting.images), batch_size=size, views=views, monitor_size=1, max_images=2 * size)

    with_targets = data()
    teacher = FrozenTeacher(str(tiny_teacher(setting)), patches=setting.size(3072, 20))
    model = MSEContrast(Encoder("test_resnet"), teacher=teacher, projector=MLP(None), views="each")
    model.prepare(with_targets)
    ours, alone = with_targets.train_dataloader(), data().train_dataloader()
    for batch in ours:  # which fills the cache
        model.encodings(with_targets.ready(batch, torch.device("cpu")))
    first, second = next(iter(ours)), next(iter(alone))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        row = race(lambda: list(ours), lambda: list(alone), setting.size(9, 1), time.process_time)
    finally:
        torch.set_num_threads(threads)
    return {
        "agrees": torch.equal(first.views[0].images, second.views[0].images),
        **row,
        **{key: row[key] / len(ours) for key in ("seconds", "baseline_seconds")},
        "megabytes": _megabytes(first),
        "baseline_megabytes": _megabytes(second),
    }


def teacher_pass(setting: Setting) -> Row:
    """DINOv2-S on 768 patches as ``distill`` runs it on this device, against one image at a time in float32.

    ``float32_ratio`` is the ratio with our pass in float32 too.
    """
    row = _teacher_pass(setting, bfloat16=True)
    exact = _teacher_pass(setting, bfloat16=False) if row["bfloat16"] else row
    return {**row, "float32_ratio": exact["ratio"], "agrees": row["agrees"] and exact["agrees"]}


def _teacher_pass(setting: Setting, bfloat16: bool) -> Row:
    name = str(tiny_teacher(setting)) if setting.quick else "facebook/dinov2-small"
    count, patches = setting.size(32 if DEVICE.type == "cuda" else 4, 2), setting.size(768, 20)
    data = FolderData(str(setting.images), batch_size=count, views={"whole": Crop(32)}, monitor_size=1)
    teacher = FrozenTeacher(name, patches, center=False, cache_gb=0, bfloat16=bfloat16)
    model = MSEContrast(Encoder("test_resnet"), teacher=teacher, projector=MLP(None), views="each").to(DEVICE)
    model.prepare(data)
    batch = data.ready(next(iter(data.train_dataloader())), DEVICE)
    encoder = load_backbone(name).encoder.to(DEVICE)

    def ours() -> Tensor:
        return teacher.whole_maps(model.encodings(batch)[1])

    found = ours()
    whole = WholeImages(encoder.size_for([16 * side for side in found.shape[2:]]))
    images = [whole.image(data.source_of("train"), index).to(DEVICE) / 255 for index in batch.ids.tolist()]

    @torch.no_grad()
    def baseline() -> Iterable[Tensor]:
        with full_precision():
            return [encoder.feature_map(image[None]) for image in images]

    expected = torch.cat(list(baseline()))
    error = float((found - expected).norm() / expected.norm())
    row = race(ours, baseline, setting.size(5, 1))
    per_image = {key: row[key] / count for key in ("seconds", "baseline_seconds")}
    return {
        "agrees": error < _TOLERANCE,
        "difference": error,
        "bfloat16": bfloat16 and has_bfloat16(DEVICE.type),
        **row,
        **per_image,
    }


def _megabytes(batch: Batch) -> float:
    sizes: list[int] = []
    apply_to_collection(batch, Tensor, lambda tensor: sizes.append(tensor.nbytes))
    return sum(sizes) / 1e6
