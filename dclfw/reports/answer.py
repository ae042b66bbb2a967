"""Whether a run's backbone is better than where it started, and what to do next."""

import dataclasses
import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dclfw.callbacks.base import REFERENCE_EPOCH
from dclfw.data.layouts.image_set import Folder
from dclfw.metrics import health
from dclfw.metrics.standing import Standing
from dclfw.reports.verdict import name_of_origin, verdict_on
from dclfw.storage.history import History

_USEFUL_GAIN = 0.01  # from which a run is worth using, even if it has too few images to prove the gain
_OTHER_STRATEGIES = ("Identity", "Neighborhood(3)", "Distance")
_ANY_LABELLED_DATA = ["--data.root", "LABELLED"]
# The export format for each class of encoder that timm cannot hold.
_FORMATS = {"TransformersEncoder": "transformers", "ModuleEncoder": "onnx", "PixelViT": "onnx"}


class Answer(NamedTuple):
    """The verdict on a run, and the commands that the user may want next."""

    is_better: bool | None
    """None if that is not known, or too close to call."""
    text: str
    advice: str
    """The sentence that leads to the commands."""
    commands: list[str]


def answer(directory: Path, settings: Mapping[str, Any], history: History, pretrained: bool, finished: bool) -> Answer:
    """Judge a run by the probe or, from scratch and without masks, by an agreement that is not circular."""
    if not finished:
        go_on = _command("fit", "--config", directory / "config.yaml", "--run_dir", directory)
        return Answer(None, "This run is not finished.", "Go on with it:", [go_on])
    if "head" in _arguments(settings.get("model")):
        return _of_a_head(directory, settings)
    if "decoder" in _arguments(settings.get("model")):
        return _of_a_decoder(directory, history)
    verdict = verdict_on(history, pretrained)
    if verdict is None:
        return _without_a_measure(directory, settings, history, name_of_origin(pretrained))
    advice, commands = _next_steps(directory, settings, verdict.standing)
    return Answer(verdict.is_better, verdict.text, advice, commands)


def _of_a_head(directory: Path, settings: Mapping[str, Any]) -> Answer:
    """Say what the head of a frozen model is good for."""
    text = (
        "The head is fitted. It is for clustering: under a linear probe, all of the frozen channels usually do better."
    )
    if not (directory / "checkpoints").is_dir():
        return Answer(None, text, "", [])
    commands = [
        _command("predict", directory, "--clusters", "K", "--images", "NEW", "--out", "predicted"),
        _command("evaluate", directory, *(_data_flags(settings) or _ANY_LABELLED_DATA), "--task", "cluster"),
    ]
    return Answer(None, text, "Write masks without labels, or score its clusters on images that have masks:", commands)


def _of_a_decoder(directory: Path, history: History) -> Answer:
    """Say how good the masks of a segmentation are, if that is known."""
    last = history.get(max(history, default=0), {})
    text = "It has no score, which needs masks of two classes in a `val` split. Look at some of its own masks."
    if "masks/miou" in last:
        ends = f"{last['masks/miou_low']:.3f} to {last['masks/miou_high']:.3f}"
        text = f"Its masks of held-out images have an mIoU of {last['masks/miou']:.3f} (95%: {ends})."
    if not (directory / "checkpoints").is_dir():
        return Answer(None, text, "", [])
    commands = [
        _command("predict", directory, "--images", "NEW", "--out", "predicted"),
        _command("export", directory, "--format", "onnx", "--out", directory / "onnx"),
    ]
    return Answer(None, text, "Write masks for new images, or export it as one file:", commands)


def _without_a_measure(directory: Path, settings: Mapping[str, Any], history: History, origin: str) -> Answer:
    """Say that the run cannot be judged, and how to score it and its start afterwards."""
    if history.get(REFERENCE_EPOCH):
        lack = "no masks with two classes, and no agreement that holds for it"
    else:
        lack = "no measure from before training"
    text = f"Whether this backbone is better than {origin} is not known: the run has {lack}."
    if not (directory / "checkpoints").is_dir():
        return Answer(None, text, "", [])
    data = _data_flags(settings)
    has_masks = any(health.MIOU in row for row in history.values())
    labelled = data if data and has_masks else _ANY_LABELLED_DATA
    commands = [_command("evaluate", directory, *labelled)]
    if start := name_of_start(settings):
        commands.append(_command("evaluate", start, *labelled))
    return Answer(None, text, "Score it and its start on images with masks. A dozen will do:", commands)


def _next_steps(directory: Path, settings: Mapping[str, Any], standing: Standing) -> tuple[str, list[str]]:
    """Return the advice for a run that could be judged, and its commands."""
    export = _command("export", directory, "--format", _format_of(settings), "--out", "backbone")

    has_gained = standing.is_better_than_start or standing.best - standing.start >= _USEFUL_GAIN
    if not (has_gained and _has_best(directory)):
        compare = _command("compare", "--config", directory / "config.yaml", "--strategies", *_OTHER_STRATEGIES)
        if standing.pretrained and _has_best(directory):
            return "Export the weights that the run stands for, or try other pairs:", [export, compare]
        return "Try other pairs:", [compare]

    data = _data_flags(settings)
    if not data:
        return "Export it:", [export]
    labelled = data if standing.measure == health.MIOU else _ANY_LABELLED_DATA
    predict = _command("predict", directory, *labelled, "--images", "NEW", "--out", "predicted")
    if standing.pretrained:
        return "Write masks for new images with it, or export it:", [predict, export]
    advice = "Write masks with it, or export it. Starting from a download, as the last command does, is usually better:"
    return advice, [predict, export, _command("fit", "--config", "distill", *data)]


def _has_best(directory: Path) -> bool:
    return (directory / "checkpoints" / "best.ckpt").is_file()


def _format_of(settings: Mapping[str, Any]) -> str:
    """Return a format that the run's encoder can be exported in."""
    encoder = _arguments(settings.get("model")).get("encoder") or {}
    if not isinstance(encoder, Mapping):  # a live network, which the config holds only the name of
        return _FORMATS["ModuleEncoder"]
    class_name = encoder.get("class_path", "").rpartition(".")[2]
    return _FORMATS.get(class_name, "timm")


def _arguments(node: Any) -> Mapping[str, Any]:
    """Return the arguments of the class that a part of the settings describes, or none if it describes no class."""
    if not isinstance(node, Mapping):
        return {}
    return node.get("init_args") or {}


def _data_flags(settings: Mapping[str, Any]) -> list[str]:
    """Return the flags that give another command the run's folder, or none if its data is not a folder."""
    given = _arguments(settings.get("data"))
    if given.get("root") is None and given.get("train_images") is None:
        return []
    flags = []
    for field in dataclasses.fields(Folder):
        value = given.get(field.name, field.default)
        if value != field.default and field.name != "hold_out":  # a command takes that rule from the checkpoint
            flags += [f"--data.{field.name}", value if isinstance(value, str) else json.dumps(value)]
    return flags


def name_of_start(settings: Mapping[str, Any]) -> str | None:
    """Return the MODEL that a run began with, if it has a name."""
    if settings.get("init_from"):
        return settings["init_from"]
    encoder = _arguments(_arguments(settings.get("model")).get("encoder"))
    name = encoder.get("name")
    if not name:
        return None
    return name if encoder.get("pretrained") else f"untrained:{name}"


def _command(*words: object) -> str:
    return shlex.join(["dclfw", *map(str, words)])
