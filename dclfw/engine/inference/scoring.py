"""Scoring a MODEL without labels, on a folder or on a live datamodule."""

from typing import Any

from dclfw.base.devices import device_of
from dclfw.data.files.levels import refuse_other_ranges
from dclfw.data.files.skipped import Skipped
from dclfw.data.layouts.base import file_sources
from dclfw.data.layouts.image_set import Folder, ImageSet
from dclfw.data.source import Splits
from dclfw.datamodules.base import DenseDataModule
from dclfw.engine.arguments import load_model
from dclfw.evaluation import label_free
from dclfw.options.commands import ScoreOptions
from dclfw.weights.load import Model


def score_model(
    model: Model, options: ScoreOptions, folder: Folder, live_data: DenseDataModule | None = None
) -> dict[str, Any]:
    """Return a MODEL's label-free metrics on the validation images, or on all if there are none.

    The images are those of ``live_data`` if it is given, and otherwise those of ``folder``.
    """
    device = device_of(options.accelerator)
    if live_data is None:
        images = ImageSet(folder, with_masks=False)
        train, val = images.layout.pretraining_splits(most_held_out=0, seed=0)
        loaded = load_model(model, options)
        images.choose_reading((train, val), loaded.encoder.values, loaded.encoder.in_channels)
        if folder.value_range is None:
            files = file_sources(Splits(train, val))
            refuse_other_ranges(files[1 if len(val) else 0], options.images, files[0])
        images.announce()
    else:
        train, val = live_data.sources
        loaded = load_model(model, options)

    skipped = Skipped()
    measured = label_free.score(
        loaded,
        val if len(val) else train,
        size=options.size,
        stride=options.stride,
        images=options.images,
        max_patches=options.max_patches,
        seed=options.seed,
        device=device,
        reference=options.reference,
        # For an RGB model, the bands were already selected while the images were decoded.
        bands=None if loaded.encoder.in_channels == 3 else folder.rgb_bands,
        skipped=skipped,
    )
    skipped.check(len(train) + len(val), options.max_unreadable)
    return measured
