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
from dclfw.storage.history import History

_CLEAR = 0.01  # the least change that the few images of a run's probe can tell
_FORMATS = {"TransformersEncoder": "transformers", "ModuleEncoder": "onnx", "PixelViT": "onnx"}


class Answer(NamedTuple):
    is_better: bool | None
    """None if that is not known, or too close to call."""
    text: str
    advice: str
    commands: list[str]


def answer(directory: Path, settings: Mapping[str, Any], history: History, pretrained: bool, finished: bool) -> Answer:
    """Judge a run by the probe or, without masks, by an agreement that is not circular."""
    origin = "the weights that it began with" if pretrained else "the untrained network"
    first, data = history.get(REFERENCE_EPOCH, {}), _data_flags(settings)
    key = health.measure_of(first)
    scores = {epoch: row[key] for epoch, row in history.items() if key in row and key and epoch != REFERENCE_EPOCH}
    go_on = _command("fit", "--config", directory / "config.yaml", "--run_dir", directory)
    if not finished:
        return Answer(None, "This run is not finished.", "Go on with it:", [go_on])
    if key is None or not scores:
        lacks = "no measure from before training" if not first else "no masks, and no reference without a part in it"
        text = f"Whether this backbone is better than {origin} is not known: the run has {lacks}."
        if not (directory / "checkpoints").is_dir():
            return Answer(None, text, "", [])
        labelled = data if data and any(health.MIOU in row for row in history.values()) else ["--data.root", "LABELLED"]
        commands = [_command("evaluate", model, *labelled) for model in filter(None, (directory, _start(settings)))]
        return Answer(None, text, "Score it and its start on images with masks. A dozen will do:", commands)
    start, last, best = first[key], scores[max(scores)], max(scores, key=scores.__getitem__)
    is_better = True if last - start >= _CLEAR else False if health.is_below_start(last, start) else None
    verdict = {True: "better than", False: "worse than", None: "about as good as"}[is_better]
    text = (
        f"This backbone is {verdict} {origin}: {health.MEASURES[key]} went from {start:.3f} to {last:.3f} "
        f"({last - start:+.3f})."
    ) + health.doubt(key, pretrained)
    has_best, has_gained = (directory / "checkpoints" / "best.ckpt").is_file(), scores[best] - start >= _CLEAR
    model: list[object] = [directory]
    if has_best and (scores[best] - last >= _CLEAR or not has_gained):
        model += ["--checkpoint", "best"]
        text += f" Epoch {best} had {scores[best]:.3f}." * (scores[best] - last >= _CLEAR and scores[best] > start)
    export = [_command("export", *model, "--format", _format_of(settings), "--out", "backbone")] * has_best
    if not (has_gained and has_best):
        strategies = ("--strategies", "Identity", "Neighborhood(3)", "Distance")
        commands = [*export * pretrained, _command("compare", "--config", directory / "config.yaml", *strategies)]
        return Answer(
            is_better,
            text,
            "Keep the best checkpoint, or try other pairs:" if commands[1:] else "Try other pairs:",
            commands,
        )
    if not data:
        return Answer(is_better, text, "Export it:", export)
    labelled = data if key == health.MIOU else ["--data.root", "LABELLED"]
    commands = [_command("predict", *model, *labelled, "--images", "NEW", "--out", "predicted"), *export]
    if pretrained:
        return Answer(is_better, text, "Write masks for new images with it, or export it:", commands)
    advice = "Write masks with it, or export it. Starting from a download, as the last command does, is usually better:"
    return Answer(is_better, text, advice, [*commands, _command("fit", "--config", "distill", *data)])


def _format_of(settings: Mapping[str, Any]) -> str:
    """Return a format that the run's encoder can be exported in."""
    encoder = _arguments(settings.get("model")).get("encoder") or {}
    name = encoder.get("class_path", "") if isinstance(encoder, Mapping) else "ModuleEncoder"
    return _FORMATS.get(name.rpartition(".")[2], "timm")


def _arguments(node: Any) -> Mapping[str, Any]:
    return (node.get("init_args") or {}) if isinstance(node, Mapping) else {}


def _data_flags(settings: Mapping[str, Any]) -> list[str]:
    """Return the flags that give another command the run's folder, or none if its data is not a folder."""
    given = _arguments(settings.get("data"))
    own = [field for field in dataclasses.fields(Folder) if given.get(field.name, field.default) != field.default]
    flags = {field.name: given[field.name] for field in own if field.name != "hold_out"}
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in flags.items()}
    return (
        [word for name, text in texts.items() for word in (f"--data.{name}", text)]
        if {"root", "train_images"} & {*flags}
        else []
    )


def _start(settings: Mapping[str, Any]) -> str | None:
    """Return the MODEL that a run began with, if it has a name."""
    encoder = _arguments(_arguments(settings.get("model")).get("encoder"))
    name = encoder.get("name")
    return settings.get("init_from") or (name and (name if encoder.get("pretrained") else f"untrained:{name}"))


def _command(*words: object) -> str:
    return shlex.join(["dclfw", *map(str, words)])
