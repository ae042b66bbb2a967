"""``dclfw inspect``: measuring strategies on the monitor set, without training."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from dclfw.base.devices import full_precision
from dclfw.base.errors import UserError
from dclfw.callbacks.agreement import reference_for
from dclfw.callbacks.pairs import NO_LABELS
from dclfw.config.experiment import Experiment
from dclfw.config.recipes import parse_value
from dclfw.config.request import Configs, Overrides, PathLike, Request
from dclfw.config.sweep import Sweep, parse_sweep
from dclfw.data.contract import give_maps
from dclfw.data.files.skipped import Skipped
from dclfw.datamodules.base import DenseDataModule
from dclfw.datamodules.synthetic import SyntheticData
from dclfw.encoders.calibration import calibrated_batchnorm
from dclfw.engine.arguments import split_options
from dclfw.engine.results import Result, Table
from dclfw.engine.run_dir import RunDir
from dclfw.engine.scope import job
from dclfw.engine.starting import load_weights, start_from, starts_trained
from dclfw.metrics.inspection import Inspection
from dclfw.metrics.pair_measures import Evidence, PairMeasures
from dclfw.modules.base import DenseModule
from dclfw.options.commands import InspectOptions
from dclfw.pictures.canvas import save
from dclfw.pictures.pairs import strategy_figure
from dclfw.pictures.sweep import lowest_bound, sweep_figure
from dclfw.reports.formatting import as_text, defined, metric_table
from dclfw.storage.checkpoint import read_checkpoint
from dclfw.strategies.base import PairStrategy

_MOST_LISTED = 1024  # numbers of a learned parameter that are printed as JSON
_TRAIN = "`dclfw compare --halving`"
_UNRANKED = f"These figures show what is paired, and do not predict mIoU on real images. To choose, use {_TRAIN}."
_ON_SYNTHETIC = "On the synthetic set that is a fair guide, though small differences in it mean little."


@job()
@full_precision()
def inspect(
    config: Configs = (), overrides: Overrides = None, run_dir: PathLike | None = None, sweep: str | None = None
) -> Result:
    """Measure a strategy without training, and save a figure.

    With a ``sweep``, such as "size=1:27:2", the result's ``metrics`` hold a list for each key, in the values' order.
    """
    options, request = split_options(Request.of(config, overrides, run_dir=run_dir, sweep=sweep), InspectOptions)
    if options.sweep is None:
        return _inspect_one(Experiment(request))
    return _inspect_sweep(request, parse_sweep(options.sweep))


def _inspect_one(experiment: Experiment) -> Result:
    (inspection,) = _measure(experiment)
    values = inspection.values()
    figure = strategy_figure(*inspection.examples[0], inspection.spectrum(), round(values["pairs/k"]))
    path = save(figure, _folder(experiment) / "inspect.png")
    metrics = defined(values)
    return _result([inspection], path, metrics, details=metrics, table=metric_table(metrics), advice=_UNRANKED)


def _inspect_sweep(request: Request, sweep: Sweep) -> Result:
    experiments = [Experiment(request.plus({sweep.key: parse_value(text)})) for text in sweep.texts]
    if sweep.key.startswith("model.strategy."):  # nothing else changes, so the images are encoded once
        inspections = _measure(experiments[0], [experiment.strategy() for experiment in experiments])
    else:
        inspections = [_measure(experiment)[0] for experiment in experiments]
    swept_values = sweep.values()
    results = [inspection.values() for inspection in inspections]
    place = lowest_bound(results) if _bound_holds(sweep, experiments, inspections) else None
    path = save(sweep_figure(sweep.key, swept_values, results, place), _folder(experiments[0]) / "sweep.png")

    best = None
    advice = _UNRANKED
    if place is not None:
        best = swept_values[place]
        advice = f"The bound is lowest at {sweep.key} = {best}. {_ON_SYNTHETIC}"

    keys = list(results[0])
    table = [[sweep.key, *(key.removeprefix("pairs/") for key in keys)]]
    rows = []
    for value, result in zip(swept_values, results, strict=True):
        table.append([str(value), *(as_text(result[key]) for key in keys)])
        rows.append({"value": value, **result})
    metrics = {key: [defined(result)[key] for result in results] for key in keys}
    details = {"sweep": sweep.key, "results": rows, "best": best}
    return _result(inspections, path, metrics, details=details, table=table, advice=advice)


def _bound_holds(sweep: Sweep, experiments: Sequence[Experiment], inspections: Sequence[Inspection]) -> bool:
    """Tell whether the bound is known to follow accuracy: on the synthetic set, among strategies of one kind."""
    is_of_strategies = sweep.key == "model.strategy" or sweep.key.startswith("model.strategy.")
    kinds = {inspection.examples[0][0].aligned for inspection in inspections}
    return type(experiments[0].datamodule) is SyntheticData and is_of_strategies and len(kinds) == 1


def _measure(experiment: Experiment, strategies: Sequence[PairStrategy] = ()) -> list[Inspection]:
    """Measure the experiment's strategy, or else each of ``strategies`` on the same encoded images."""
    model, data = _build(experiment)
    strategies = [strategy.to(model.device).eval() for strategy in strategies or [model.main_strategy]]
    for strategy in strategies:
        give_maps(strategy, data)

    options = experiment.config["pairs"]
    inspections = [
        Inspection(PairMeasures(options.k, bool(options.reference), model.device, options.graph_k), strategy)
        for strategy in strategies
    ]
    reference = None
    if options.reference:
        reference = reference_for(options.reference, options.clusters, data, model.device)

    def calibrate() -> None:
        for batch in data.calibration_batches(model.device):
            next(model.measured_pairs(batch, strategies[:1]))

    skipped = Skipped()
    with torch.no_grad(), calibrated_batchnorm(model, calibrate):
        for batch in tqdm(data.val_dataloader(), "Inspecting", leave=False, disable=None):
            batch = data.ready(batch, model.device)
            skipped.add(batch.skipped)
            if batch.ids[0] < 0:  # a filler, because none of the batch's images could be read
                continue
            for inspection, (pairs, frozen) in zip(inspections, model.measured_pairs(batch, strategies), strict=True):
                evidence = Evidence(batch.labels, frozen=frozen)
                if reference is not None:
                    evidence = reference.added_to(evidence, pairs, batch.ids)
                inspection.update(pairs, evidence)
    skipped.check(len(data.sources.train) + len(data.monitor_sources.val), data.max_unreadable)
    return inspections


def _build(experiment: Experiment) -> tuple[DenseModule, DenseDataModule]:
    """Return the experiment's model with the weights that it names, ready to be measured, and its data."""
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
        # As in a fit, so that the two share the features that are cached under the encoder's identity.
        model.encoder.pretrained = starts_trained(experiment.config["init_from"], model.encoder.pretrained)
    model.to(experiment.device()).eval()
    model.prepare(data, training=False)
    return model, data


def _folder(experiment: Experiment) -> Path:
    return RunDir(experiment.config["run_dir"], f"{experiment.name}-inspect").path


def _result(
    inspections: Sequence[Inspection],
    figure: Path,
    metrics: dict[str, Any],
    *,
    details: dict[str, Any],
    table: Table,
    advice: str,
) -> Result:
    notes = _notes(inspections)
    learned = inspections[0].parameters
    details = {
        **details,
        "parameters": {name: values.tolist() for name, values in learned.items() if len(values) <= _MOST_LISTED},
        "notes": notes,
        "figure": str(figure),
        "recommendation": advice,
    }
    return Result(figure.parent, metrics, details, [table, *notes, f"The figure is {figure}", advice])


def _notes(inspections: Sequence[Inspection]) -> list[str]:
    """Return what a reader must know to understand the measures."""
    first_pairs, first_labels = inspections[0].examples[0]
    all_pairs = [inspection.examples[0][0] for inspection in inspections]
    notes = []
    if first_labels is None:
        notes.append(f"alpha and the bound are {NO_LABELS}")
    if any(math.isnan(inspection.values()["pairs/mu_k1"]) for inspection in inspections):
        notes.append("mu_k1 is undefined where no image has a pair, or where --pairs.k is not below the patch count.")

    if all(pairs.spans_images for pairs in all_pairs):
        notes.append("The pairs span images, so mu_k1 is a singular value of the graph of each monitor batch.")
    elif not any(pairs.aligned for pairs in all_pairs):
        notes.append("The strategy is unaligned, so mu_k1 is a singular value of the bipartite graph.")
    elif not all(pairs.aligned for pairs in all_pairs):
        notes.append("These mix eigenvalues (aligned strategies) with singular values (unaligned): compare with care.")

    if any(pairs.anchor.view and pairs.target.view and pairs.target.view.is_partner for pairs in all_pairs):
        share = "share" if first_pairs.anchor.shares_coordinates(first_pairs.target) else "do not share"
        notes.append(f"The second view is of a partner image, and the two {share} their coordinates.")
    if first_pairs.anchor.maps:
        notes.append(f"The views carry these side maps: {', '.join(first_pairs.anchor.maps)}.")
    if inspections[0].parameters:
        listed = ", ".join(_parameter_text(name, values) for name, values in inspections[0].parameters.items())
        notes.append(f"The strategy learns, and is measured at {listed}. --ckpt_path gives a run's values.")
    return notes


def _parameter_text(name: str, values: torch.Tensor) -> str:
    """Return a learned parameter with its value if it has one, and otherwise with its number of values."""
    if len(values) == 1:
        return f"{name} = {values[0]:.4g}"
    return f"{name} ({len(values)})"
