"""A backbone's features of new images, as files for other programs."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UserError, log
from dclfw.base.files import replacing, write_csv
from dclfw.base.spacing import evenly_spaced
from dclfw.config.request import Overrides, PathLike, Request
from dclfw.core.pixel_values import filled
from dclfw.data.files.decode import Reading
from dclfw.data.files.skipped import KEY as SKIPPED
from dclfw.data.layouts.image_set import ImageSet
from dclfw.data.layouts.new_images import NewImages
from dclfw.engine.arguments import folder_of, model_loader
from dclfw.engine.results import Result
from dclfw.engine.results_folder import ResultsFolder
from dclfw.engine.scope import job
from dclfw.features.tiles import Tiling, tiled_map
from dclfw.pictures.features import Components
from dclfw.prediction import outputs
from dclfw.weights.load import Model, fingerprint_of

_PCA_IMAGES, _PCA_PATCHES = 64, 512


@job()
def embed(
    model: Model, overrides: Overrides = None, *, images: PathLike | None = None, out: PathLike | None = None
) -> Result:
    """Write each image's dense and pooled features as NumPy files. The same call goes on where it stopped.

    Args:
        model: Any MODEL.
        overrides: The command's other flags, such as "stride" and "scale".
        images: An image, or a folder of them.
        out: Where ``dense``, ``pooled.npy``, ``index.csv`` and the pictures in ``pca`` are written.
    """
    request = Request.of((), overrides, images=images, out=out)
    load, task, files = model_loader(model, request), ResultsFolder(request, "embed"), ImageSet(folder_of(request))
    wanted = request.take_count("stride", 16)
    request.refuse_the_rest("embed")
    if files.folder.root is not None:
        raise UserError("embed reads --images DIR, and takes no --data.root.")
    new, loaded = NewImages(task.images), load()
    encoder, stride = loaded.encoder.to(task.device), loaded.encoder.strides[loaded.encoder.level_near(wanted)]
    files.read([new], encoder.values, encoder.in_channels)
    log.info("Loaded %s.", loaded.description)
    source = {
        "model": fingerprint_of(encoder),
        "--stride": stride,
        "the --data flags": dataclasses.asdict(files.folder),
    }
    # Images that are added later are read by the range that was measured at first.
    if "reading" in (earlier := task.recorded()) and any(task.out.glob("dense/[!.]*")):
        new.reading = Reading.of(earlier["reading"])
    else:
        for line in files.pixel_lines():
            log.info("%s", line)
    source["reading"] = new.reading.record()

    def dense(stem: str) -> Path:
        return task.out / "dense" / f"{stem}.npy"

    with task.writing(source, ["dense/", "pca/", "pooled.npy", "index.csv"]):
        for stem, image in task.pending(new, dense, "Encoding"):
            outputs.write_array(
                dense(stem), tiled_map(encoder, filled(image), Tiling(stride / task.scale, stride=stride))
            )
        done = {name: dense(stem) for name, stem in zip(new.files, new.stems, strict=True) if dense(stem).is_file()}
        if not done:
            raise UserError(f"None of the images in {task.images} can be read.")
        depth, components = _write_index(task.out, done), _components([*done.values()], task.out / "pca" / "axes.npy")
        for stem, image in task.pending(new, lambda stem: task.out / "pca" / f"{stem}.jpg", "Drawing"):
            colors = components.colors(_read(dense(stem)).movedim(0, -1)).movedim(-1, 0)
            outputs.write_beside(task.out / "pca" / f"{stem}.jpg", image, colors)
    task.skipped.check(len(new), task.most_unreadable)
    details = {"model": loaded.description, "images": len(done), "channels": depth, "stride": stride}
    details |= {"left_out": new.left_out, SKIPPED: len(task.skipped.reasons), "out": str(task.out)}
    summary = [
        f"{len(done)} of {len(new)} images have features of {depth} channels at stride {stride} in {task.out}",
        "index.csv names each image's file in dense, and its row of pooled.npy. pca has a picture of each.",
    ]
    return Result(task.out, {}, details, summary)


def _read(path: Path) -> Tensor:
    try:
        return torch.from_numpy(np.load(path))
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"Cannot read {path}: {error}. Delete it, and the same command writes it again.") from error


def _write_index(out: Path, files: dict[str, Path]) -> int:
    """Write ``pooled.npy``, a row at a time, and ``index.csv``. Return the features' width."""
    depth, rows = len(_read(next(iter(files.values())))), []
    with replacing(out / "pooled.npy") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (len(files), depth)}
        )
        for row, (name, path) in enumerate(files.items()):
            file.write((features := _read(path)).mean(dim=(1, 2)).numpy().astype("<f4").tobytes())
            rows.append([row, name, path.relative_to(out).as_posix(), *features.shape[1:]])
    write_csv(out / "index.csv", [["row", "image", "dense", "height", "width"], *rows])
    return depth


def _components(files: Sequence[Path], kept: Path) -> Components:
    """Return the axes that all pictures in the folder share, also those of images that are added later."""
    with suppress(UserError):
        return Components(_read(kept))
    maps = (_read(files[place]).flatten(1).T for place in evenly_spaced(len(files), _PCA_IMAGES))
    components = Components.of(torch.cat([rows[[*evenly_spaced(len(rows), _PCA_PATCHES)]] for rows in maps]))
    outputs.write_array(kept, components.matrix)
    return components
