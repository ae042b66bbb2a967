"""``dclfw embed``: a backbone's features of new images, as files for other programs."""

import dataclasses

from dclfw.base.devices import device_of, full_precision
from dclfw.base.errors import UserError, check_range, log
from dclfw.config.registry import load_plugins
from dclfw.config.request import Overrides, PathLike, Request
from dclfw.core.pixel_values import Values
from dclfw.data.files.levels import refuse_other_ranges
from dclfw.data.files.reading import Reading
from dclfw.data.files.skipped import KEY as SKIPPED
from dclfw.data.layouts.image_set import Folder, ImageSet
from dclfw.data.layouts.new_images import FoundFiles, NewImages
from dclfw.encoders.base import Encoder
from dclfw.engine.arguments import load_model, only_options, split_folder
from dclfw.engine.inference.feature_files import write_dense, write_index, write_pictures
from dclfw.engine.inference.model_code import model_code
from dclfw.engine.inference.results_folder import ResultsFolder
from dclfw.engine.results import Result
from dclfw.engine.scope import job
from dclfw.features.tiles import Tiling
from dclfw.options.commands import EmbedOptions
from dclfw.prediction.scales import LARGEST_SCALE
from dclfw.weights.load import Model, fingerprint_of

_OUTPUTS = ("dense/", "pca/", "pooled.npy", "index.csv")


@job()
@full_precision()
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
    load_plugins(request.plugins)
    folder, rest = split_folder(request)
    options = only_options(rest, EmbedOptions, "embed")
    if folder.root is not None:
        raise UserError("embed reads --images DIR, and takes no --data.root.")
    check_range("--scale", options.scale, 0, LARGEST_SCALE, open_low=True)
    device = device_of(options.accelerator)
    results = ResultsFolder(options, "embed")
    found = FoundFiles.at(results.images, folder)

    loaded = load_model(model, options)
    log.info("Loaded %s.", loaded.description)
    encoder = loaded.encoder.to(device)
    stride = encoder.strides[encoder.level_near(options.stride)]
    new_images = NewImages(found, folder.dividing()._replace(channels=folder.channels or encoder.in_channels))
    _choose_reading(new_images, folder, encoder, results)

    source = {
        "model": fingerprint_of(encoder),
        **model_code(encoder, results),
        "--stride": stride,
        "--scale": options.scale,
        "the --data flags": dataclasses.asdict(folder),
        "reading": new_images.reading.record(),
    }
    with results.writing(source, _OUTPUTS):
        dense_files = write_dense(encoder, Tiling(stride / options.scale, stride=stride), new_images, results)
        if not dense_files:
            raise UserError(f"None of the images in {results.images} can be read.")
        depth = write_index(dense_files, results)
        write_pictures(dense_files, new_images, results)
    results.skipped.check(len(new_images), options.max_unreadable)

    details = {
        "model": loaded.description,
        "images": len(dense_files),
        "channels": depth,
        "stride": stride,
        "left_out": new_images.left_out,
        SKIPPED: len(results.skipped.reasons),
        "out": str(results.path),
    }
    summary = [
        f"{len(dense_files)} of {len(new_images)} images have features of {depth} channels at stride {stride} "
        f"in {results.path}",
        "index.csv names each image's file in dense, and its row of pooled.npy. pca has a picture of each.",
    ]
    return Result(results.path, {}, details, summary)


def _choose_reading(new_images: NewImages, folder: Folder, encoder: Encoder, results: ResultsFolder) -> None:
    """Set the images' channels and value range. Images that are added later get the range that was measured first.

    Features are compared with others, so the model's range is never exchanged for another without the user's word.
    """
    image_set = ImageSet(folder)
    image_set.choose_reading([new_images], encoder.values, encoder.in_channels)
    earlier = results.recorded()
    if "reading" in earlier and any(results.path.glob("dense/[!.]*")):
        new_images.reading = Reading.of(earlier["reading"])
    else:
        for line in image_set.pixel_lines():
            log.info("%s", line)
    if folder.value_range is None:
        _refuse_other_ranges(new_images, encoder.values)


def _refuse_other_ranges(new_images: NewImages, of_model: Values | None) -> None:
    """Refuse images that do not fit their reading, or a range of the model's that is for as many channels."""
    reading = new_images.reading
    if of_model is not None and len(of_model.range or ((0, 1),)) in (1, reading.channels):
        of_model = of_model._replace(nodata=reading.values.nodata)
        if of_model.range != reading.values.range:
            new_images.reading = reading._replace(values=of_model)
            refuse_other_ranges(new_images)
            new_images.reading = reading
    refuse_other_ranges(new_images)
