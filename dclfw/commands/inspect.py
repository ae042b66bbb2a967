"""Measuring strategies on the monitor set, without a trainer."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from dclfw.base.errors import UserError
from dclfw.callbacks.agreement import reference_for
from dclfw.callbacks.pairs import NO_LABELS
from dclfw.config.experiment import Experiment
from dclfw.config.request import Configs, Overrides, PathLike, Request
from dclfw.config.sweep import Sweep, parse_sweep
from dclfw.core.types import MAIN_TERM
from dclfw.data.contract import give_maps
from dclfw.data.files.skipped import Skipped
from dclfw.datamodules.base import DenseDataModule
from dclfw.datamodules.synthetic import SyntheticData
from dclfw.encoders.calibration import calibrated_batchnorm
from dclfw.engine.results import Result, Table
from dclfw.engine.run_dir import RunDir
from dclfw.engine.scope import job
from dclfw.engine.starting import load_weights, start_from
from dclfw.metrics.inspection import Inspection
from dclfw.pictures.canvas import save
from dclfw.pictures.pairs import strategy_figure
from dclfw.pictures.sweep import lowest_bound, sweep_figure
from dclfw.reports.formatting import as_text, defined, metric_table
from dclfw.storage.checkpoint import read_checkpoint
from dclfw.strategies.base import PairStrategy

_LISTED = 1024  # the most numbers of a parameter that are printed as JSON
_TRAIN = "`dclfw compare --halving`"
_ALONE = f"One strategy's bound says little. Set it against others with --sweep, and choose among them with {_TRAIN}."
_NO_BOUND = f"No value has a bound, so none is recommended. Choose with {_TRAIN} and a --pairs.reference."
_ON_SYNTHETIC = "On the synthetic set that is a fair guide. Nothing was trained, so there is no noise between seeds."
_ON_REAL_IMAGES = (
    "But on real images the bound is unreliable: it has not predicted mIoU. Take this value as one candidate for "
    f"{_TRAIN}, which also measures the noise between seeds."
)


@job()
def inspect(
    config: Configs = (), overrides: Overrides = None, run_dir: PathLike | None = None, sweep: str | None = None
) -> Result:
    """Judge a strategy without training, and save a figure.

    With a ``sweep``, such as "size=1:27:2", the result's ``metrics`` hold a list for each key, in the values' order.
    """
    request = Request.of(config, overrides, run_dir=run_dir, sweep=sweep)
    if (swept := request.take("sweep", str)) is not None:
        return _swept(request, parse_sweep(swept))
    (inspection,) = _measure(experiment := Experiment(request))
    metrics = defined(values := inspection.values())
    figure = strategy_figure(*inspection.examples[0], inspection.spectrum(), round(values["pairs/k"]))
    return _result(
        [inspection],
        save(figure, _folder(experiment) / "inspect.png"),
        metrics,
        metrics,
        [metric_table(metrics)],
        _ALONE,
    )


def _swept(request: Request, sweep: Sweep) -> Result:
    experiments = [Experiment(request.plus({sweep.key: text})) for text in sweep.texts]
    if sweep.key.startswith("model.strategy."):  # nothing else changes, so the images are encoded once
        inspections = _measure(experiments[0], [experiment.strategy() for experiment in experiments])
    else:
        inspections = [_measure(experiment)[0] for experiment in experiments]
    values, results = sweep.values(), [inspection.values() for inspection in inspections]
    figure = save(sweep_figure(sweep.key, values, results), _folder(experiments[0]) / "sweep.png")
    best = None if (place := lowest_bound(results)) is None else values[place]
    rows = [{"value": value, **result} for value, result in zip(values, results, strict=True)]
    table = [[sweep.key, *(key.removeprefix("pairs/") for key in results[0])]]
    table += [[str(row["value"]), *(as_text(row[key]) for key in results[0])] for row in rows]  # type: ignore[arg-type]
    caveat = _ON_SYNTHETIC if isinstance(experiments[0].datamodule, SyntheticData) else _ON_REAL_IMAGES
    advice = _NO_BOUND if best is None else f"The bound is lowest at {sweep.key} = {best}. {caveat}"
    metrics = {key: [defined(result)[key] for result in results] for key in results[0]}
    return _result(inspections, figure, metrics, {"sweep": sweep.key, "results": rows, "best": best}, [table], advice)


def _folder(experiment: Experiment) -> Path:
    return RunDir(experiment.config["run_dir"], f"{experiment.name}-inspect").path


def _result(
    inspections: Sequence[Inspection], figure: Path, metrics: Any, details: Any, summary: Sequence[Table], advice: str
) -> Result:
    examples, notes = [inspection.examples[0] for inspection in inspections], []
    if examples[0][1] is None:
        notes.append(f"alpha and the bound are {NO_LABELS}")
    if any(math.isnan(inspection.values()["pairs/mu_k1"]) for inspection in inspections):
        notes.append("mu_k1 is undefined where no image has a pair, or where --pairs.k is not below the patch count.")
    if len(kinds := {pairs.aligned for pairs, _ in examples}) > 1:
        notes.append("These mix eigenvalues (aligned strategies) with singular values (unaligned): compare with care.")
    elif kinds == {False}:
        notes.append("The strategy is unaligned, so mu_k1 is a singular value of the bipartite graph.")
    if any(pairs.anchor.view and pairs.target.view and pairs.target.view.is_partner for pairs, _ in examples):
        shared = "share" if examples[0][0].anchor.shares_coordinates(examples[0][0].target) else "do not share"
        notes.append(f"The second view is of a partner image, and the two {shared} their coordinates.")
    if maps := list(examples[0][0].anchor.maps):
        notes.append(f"The views carry these side maps: {', '.join(maps)}.")
    if learned := inspections[0].parameters:
        values = (
            f"{name} = {own[0]:.4g}" if len(own) == 1 else f"{name} ({len(own)})" for name, own in learned.items()
        )
        notes.append(f"The strategy learns, and is measured at {', '.join(values)}. --ckpt_path gives a run's values.")
    details = {**details, "parameters": {name: own.tolist() for name, own in learned.items() if len(own) <= _LISTED}}
    details = {**details, "notes": notes, "figure": str(figure), "recommendation": advice}
    return Result(figure.parent, metrics, details, [*summary, *notes, f"The figure is {figure}", advice])


def _measure(experiment: Experiment, strategies: Sequence[PairStrategy] = ()) -> list[Inspection]:
    """Measure the experiment's strategy, or else each of ``strategies`` on the same encoded images."""
    model, data = experiment.build()
    model = copy.deepcopy(model)  # a live part stays as it was
    if not isinstance(data, DenseDataModule):
        raise UserError(f"inspect needs a dclfw datamodule, and {type(data).__name__} is not a DenseDataModule.")
    model.progress = 1.0  # a strategy is judged as it is after its warm-up
    if experiment.config["ckpt_path"] is not None:
        path = Path(experiment.config["ckpt_path"]).expanduser()
        load_weights(model, read_checkpoint(path), path)
    elif experiment.config["init_from"] is not None:
        start_from(experiment.config["init_from"], model)
    model.to(experiment.device()).eval()
    model.prepare(data, training=False)
    term = model.terms[MAIN_TERM]
    strategies = [strategy.to(model.device) for strategy in strategies or [term.strategy]]
    for strategy in strategies:
        give_maps(strategy, data)
    options = experiment.config["pairs"]
    inspections = [Inspection(options.k, bool(options.reference), model.device, own) for own in strategies]
    reference = options.reference and reference_for(options.reference, options.clusters, data, model.device)

    def calibrate() -> None:
        for batch in data.calibration_batches(model.device):
            term.pairs(*model.encodings(batch), model.progress)

    skipped = Skipped()
    with torch.no_grad(), calibrated_batchnorm(model, calibrate):
        for batch in tqdm(data.val_dataloader(), "Inspecting", leave=False, disable=None):
            batch = data.ready(batch, model.device)
            skipped.add(batch.skipped)
            if batch.ids[0] < 0:
                continue
            encodings, clusters = model.encodings(batch), reference(batch.ids) if reference else None
            for term.strategy, inspection in zip(strategies, inspections, strict=True):
                inspection.update(term.pairs(*encodings, model.progress)[0], batch.labels, clusters)
    skipped.check(len(data.sources.train) + len(data.monitor_sources.val), data.max_unreadable)
    return inspections
