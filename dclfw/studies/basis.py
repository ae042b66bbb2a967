"""What the work of a study is made from, found by building a request without training it."""

import copy
from typing import Any

from dclfw.config import live
from dclfw.config.experiment import Experiment
from dclfw.config.merge import flat
from dclfw.config.request import Request
from dclfw.data.contract import DenseData
from dclfw.engine.inputs import Inputs
from dclfw.engine.starting import starts_trained
from dclfw.features.reference_clusters import lineage_of
from dclfw.weights.load import fingerprint_of

_NOT_OF_THE_RESULT = ("wandb", "plugins", "seed_everything", "format")


class Basis:
    """The inputs of a request as they are now, and what its runs can be judged by. The model itself is not kept.

    Args:
        request: The request. Its live objects stay as they are.

    Attributes:
        inputs: The fingerprints that ``fit`` would take, and those of the weights that the run would start from.
        settings: The text of each setting that the result depends on, by its dotted key.
        accepts_changes: Whether the user wants outdated work to be done again.
        has_probe: Whether a run would have the probe's mIoU.
        reference: The MODEL that a run would measure agreement with.
        from_scratch: Whether the encoder is known to start from random weights.
        is_solved: Whether a run takes a closed form, and no gradient steps.
        lineages: The lineage of each network that has a part in the training.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        experiment = Experiment(_with_copies(request))
        config = experiment.config
        settings = flat(experiment.resolved())
        model, data = experiment.build()
        self.inputs = Inputs(experiment, {**settings, "ckpt_path": config["ckpt_path"]})
        if model.encoder.pretrained is not False:
            self.inputs.record["digests"]["the weights that the encoder starts from"] = fingerprint_of(model.encoder)
        self.settings = {key: repr(value) for key, value in settings.items() if not key.startswith(_NOT_OF_THE_RESULT)}
        self.accepts_changes: bool = config["accept_changes"]
        self.has_probe = bool(config["probe.every_n_epochs"] and isinstance(data, DenseData) and data.probe_batches())
        self.reference: str | None = config["pairs.reference"]
        is_trained = starts_trained(config["init_from"], model.encoder.pretrained)
        self.from_scratch = is_trained is False and config["ckpt_path"] is None
        self.is_solved = model.is_solved
        self.lineages = {lineage_of(network.model) for network in model.networks().values()}


def _with_copies(request: Request) -> Request:
    """Return a request with copies of its live parts of the model, which building would change."""
    memo: dict[int, Any] = {}
    overrides = []
    for key, value in request.overrides:
        holder = [copy.deepcopy(value)]  # in which the live objects are still shared
        if key.partition(".")[0] == "model":
            live.put(holder, holder, lambda given: live.Live(copy.deepcopy(given.value, memo)))
        overrides.append((key, holder[0]))
    return request._replace(overrides=overrides)
