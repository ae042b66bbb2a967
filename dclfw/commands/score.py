"""The jobs that read a MODEL and need no trainer: ``score`` and ``export``."""

import torch

from dclfw.base.errors import UserError
from dclfw.config.request import Overrides, Request
from dclfw.data.files.skipped import Skipped
from dclfw.data.layouts.image_set import ImageSet
from dclfw.engine.arguments import folder_of, live_data, model_loader
from dclfw.engine.results import Result
from dclfw.engine.scope import job
from dclfw.evaluation import label_free as scoring
from dclfw.metrics import health
from dclfw.reports.formatting import defined, metric_table
from dclfw.weights.load import Model


@job()
def score(model: Model, overrides: Overrides = None) -> Result:
    """Measure PCR, effective rank and patch loss of any MODEL on unlabelled images.

    The images are ``overrides["data.root"]``, a live Dataset as "data.dataset", or a datamodule as "data".
    """
    request = Request.of((), overrides)
    load, data = model_loader(model, request), live_data(request)
    images = ImageSet(folder_of(request), with_masks=False)
    most_unreadable = request.take("data.max_unreadable", float, 0.05)
    keys = {"size": "size", "stride": "stride", "images": "data.monitor_size", "seed": "data.seed"}
    options = {name: request.take(key, int) for name, key in {**keys, "max_patches": "features.max_patches"}.items()}
    options["reference"] = request.take("pairs.reference", str)
    request.refuse_the_rest("score")
    if data is None and images.folder.root is None:
        raise UserError("score needs images. Give their folder as --data.root DIR.")
    (train, val), loaded = data.sources if data else images.layout.pretraining_splits(0, 0), load()
    if data is None:
        images.read((train, val), loaded.encoder.values, loaded.encoder.in_channels)
        images.announce()
    given = {name: value for name, value in options.items() if value is not None}
    given["bands"] = images.folder.rgb_bands if loaded.encoder.in_channels != 3 else None  # or else they are chosen
    source, device = val if len(val) else train, "cuda" if torch.cuda.is_available() else "cpu"
    skipped = Skipped()
    found = scoring.score(loaded, source, device=device, skipped=skipped, **given)
    skipped.check(len(train) + len(val), most_unreadable)
    metrics = defined({key: value for key, value in found.items() if "/" in key})
    basis = f"Measured at stride {found['stride']}, on {found['images']} images with views of {found['size']} pixels"
    summary = [f"Loaded {found['model']}", basis, metric_table(metrics), f"val/loss is on {found['loss_on']}."]
    if health.CIRCULAR in found:
        summary.append("The agreement is circular, because this model is the reference or was fine-tuned from it.")
    return Result(None, metrics, found, summary)
