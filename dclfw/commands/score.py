"""``dclfw score``: measures of any MODEL that need no labels."""

from dclfw.base.devices import full_precision
from dclfw.base.errors import UserError
from dclfw.config.registry import load_plugins
from dclfw.config.request import Overrides, Request
from dclfw.engine.arguments import only_options, split_folder, split_live_data
from dclfw.engine.inference.scoring import score_model
from dclfw.engine.results import Result
from dclfw.engine.scope import job
from dclfw.metrics.health import CIRCULAR
from dclfw.options.commands import ScoreOptions
from dclfw.reports.formatting import defined, metric_table
from dclfw.weights.load import Model


@job()
@full_precision()
def score(model: Model, overrides: Overrides = None) -> Result:
    """Measure PCR, effective rank and patch loss of any MODEL on unlabelled images.

    The images are ``overrides["data.root"]``, a live Dataset as "data.dataset", or a datamodule as "data".
    """
    request = Request.of((), overrides)
    load_plugins(request.plugins)
    live_data, rest = split_live_data(request)
    folder, rest = split_folder(rest)
    options = only_options(rest, ScoreOptions, "score")
    if live_data is None and folder.root is None:
        raise UserError("score needs images. Give their folder as --data.root DIR.")

    details = score_model(model, options, folder, live_data)
    metrics = defined({key: value for key, value in details.items() if "/" in key})
    summary = [
        f"Loaded {details['model']}",
        f"Measured at stride {details['stride']}, on {details['images']} images with views of {details['size']} pixels",
        metric_table(metrics),
        f"val/loss is on {details['loss_on']}.",
    ]
    if CIRCULAR in details:
        summary.append("The agreement is circular, because this model is the reference or was fine-tuned from it.")
    return Result(None, metrics, details, summary)
