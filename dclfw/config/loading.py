"""From configs and overrides to one checked config."""

import copy
import pkgutil
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from lightning import LightningDataModule, Trainer

from dclfw.base.devices import accelerator_for, has_bfloat16, uses_cuda
from dclfw.base.errors import UserError
from dclfw.base.type_hints import parameters_of
from dclfw.callbacks.features import FeatureMonitor
from dclfw.callbacks.pairs import PairMonitor
from dclfw.callbacks.pictures import PictureMonitor
from dclfw.callbacks.probe import ProbeMonitor
from dclfw.config import live, schema, trust
from dclfw.config.expressions import is_call, parse_call
from dclfw.config.merge import PARTS, Config, escaped, merge, resolve
from dclfw.config.overlays import with_overlays
from dclfw.config.recipes import find_config, read_config, read_layers, recipes
from dclfw.config.registry import find_class, load_plugins, plugin_modules
from dclfw.config.request import Request
from dclfw.encoders.base import Encoder
from dclfw.loggers.wandb_logger import WandbOptions
from dclfw.modules.dense_contrast import DenseContrast
from dclfw.storage.format import FORMAT, check_format
from dclfw.weights.load import own_encoder_of

MONITORS = {"pairs": PairMonitor, "features": FeatureMonitor, "probe": ProbeMonitor, "pictures": PictureMonitor}
_SECTIONS = {"trainer": Trainer, "wandb": WandbOptions, **MONITORS}
_BASES = {"model": DenseContrast, "data": LightningDataModule}
_CALLABLE = (*(f"model.{part}" for part in PARTS), "data.partner")
SCALARS: dict[str, tuple[Any, Any]] = {
    **dict.fromkeys(("run_dir", "ckpt_path", "init_from"), (str | None, None)),
    **{"checkpoint_minutes": (float, 30.0), "compile": (bool, False), "plugins": (list[str], [])},
    "accept_changes": (bool, False),
}
"""The type and the default of each top-level setting that Lightning does not know."""


def load_config(request: Request) -> Config:
    """Merge the configs and then the overrides, load the plugins, resolve ``${...}``, and check every key."""
    if not request.configs and not request.overrides:
        raise UserError(f"Name a recipe with --config. There are: {', '.join(recipes())}.")
    layers, has_saved = [], False
    for path in map(find_config, request.configs):
        if trust.is_saved_config(path):
            layers.append(read_config(path))
            trust.check_saved(layers[-1], path, request.plugins)
            has_saved = True
        else:
            layers += read_layers(path)
    layers = with_overlays(layers)
    plugins = load_plugins([name for layer in layers for name in layer.pop("plugins", ())] + request.plugins)
    typed = [value.rpartition(".")[0] for _, value in request.overrides if isinstance(value, str)]
    importable = sorted({*plugin_modules(), *typed}) if has_saved else None
    with trust.importing_only(importable):
        config = _merged(layers, request)
        if not has_saved:  # which already has its run's encoder
            _follow_start(config, dict(request.overrides))
        config = _checked(config)
        return {**config, "plugins": plugins, "importable": importable}


def leaves_hold_out_open(config: Config) -> bool:
    """Tell whether a checked config's data has the argument ``hold_out``, and no value for it."""
    data = config["data"]
    if not isinstance(data, dict) or "hold_out" in data["init_args"]:
        return False
    return "hold_out" in parameters_of(pkgutil.resolve_name(data["class_path"]))


def _merged(layers: list[Config], request: Request) -> Config:
    if "data.dataset" in dict(request.overrides):
        layers.append({"data": "DatasetData"} if "data" not in dict(request.overrides) else {})
    for key, value in request.overrides:
        # A call spells the part out in full, so nothing of the part that it replaces is kept.
        layers += [{key: None}, {key: parse_call(value)}] if key in _CALLABLE and is_call(value) else [{key: value}]
    merged: Config = {}
    for layer in layers:
        merge(merged, layer, _accepted)
    for key, what in live.unrecorded(merged).items():
        raise UserError(f"{key} was a live {what}, which a config cannot hold. Give it again in runs.fit's overrides.")
    # A reference to a live object, or to one of its arguments, gets what is recorded of it.
    described: Config = {}
    merge(described, live.put(copy.deepcopy(merged), merged, lambda found: escaped(live.record(found))))
    return live.put(resolve(described), merged, lambda found: found)


def _checked(config: Config) -> Config:
    if "task" in config or "detection" in config:
        raise UserError("This config is an evaluation protocol. Use it as: dclfw evaluate MODEL --config NAME.")
    if misplaced := [key for key in (*PARTS, "encoder") if key in config]:
        raise UserError(
            f"{misplaced[0]} is an argument of the model. Write it under `model`, or as --model.{misplaced[0]}."
        )
    schema.check_keys(config, (*SCALARS, *_SECTIONS, *_BASES, "seed_everything", "format", "vars"), "", "the config")
    for key, (hint, _) in {**SCALARS, "seed_everything": (bool | int, 0)}.items():
        schema.checked(config.get(key), hint, key)
    config.pop("vars", None)
    check_format(config.pop("format", FORMAT), "The config")

    has_loss = isinstance(config.get("model"), dict) and "loss" in config["model"]
    defaults = {"model": "DenseContrast" if has_loss else "SpectralContrast", "data": "FolderData"}
    for key, base in _BASES.items():
        node = config.get(key) or {}
        config[key] = schema.checked(
            {"class_path": defaults[key], **node} if isinstance(node, dict) else node, base, key
        )
    trainer = config.get("trainer")
    if isinstance(trainer, dict) and trainer.get("precision") in ("auto", "fastest"):
        trainer["precision"] = best_precision(trainer)
    for key, cls in _SECTIONS.items():
        config[key] = schema.arguments(config.get(key) or {}, cls, key)
    config["trainer"]["accelerator"] = accelerator_for(config["trainer"].get("accelerator", "auto"))
    _refuse_unsupported(config["trainer"])
    _match_channels(config["model"], config["data"])
    return config


def _follow_start(config: Config, named: Collection[str]) -> None:
    """Take the encoder of ``init_from`` if the config names none. A Hugging Face model also replaces timm's."""
    model, start = config.setdefault("model", {}), config.get("init_from")
    if (
        not isinstance(model, dict)
        or not isinstance(start, str)
        or {"model.encoder", "model.encoder.name"} & set(named)
    ):
        return
    encoder = model.get("encoder") or {}
    if not isinstance(encoder, dict) or str(encoder.get("class_path", "Encoder")).rpartition(".")[2] != "Encoder":
        return
    with suppress(UserError):  # an unreadable start says so when it is loaded, and a resumed run may not need it
        spec = own_encoder_of(start, any_library="name" not in encoder)
        # ResNet-18 is the default, so a config that names no encoder already means it.
        if spec is not None and not re.search(r"(^|/)resnet18(\.|$)", spec["init_args"].get("name", "resnet18")):
            kept = {key: value for key, value in encoder.items() if key in ("mean", "std", "pyramid")}
            merge(model, {"encoder": None})
            merge(model, {"encoder": {**spec, **(encoder if "name" not in encoder else kept)}})


def _refuse_unsupported(trainer: Config) -> None:
    if str(trainer.get("precision")) in ("16-true", "bf16-true"):
        raise UserError("Boxes and losses need float32, so use --trainer.precision 16-mixed or bf16-mixed, not -true.")
    if str(trainer.get("accumulate_grad_batches")).startswith(("0", "-")):
        raise UserError(
            f"trainer.accumulate_grad_batches must be at least 1, not {trainer['accumulate_grad_batches']}."
        )


def _match_channels(model: Any, data: Any) -> None:
    """Build a timm encoder for ``data.channels``, so that gray or multispectral images need no other setting."""
    channels = data["init_args"].get("channels") or 3 if isinstance(data, dict) else 3
    if str(channels) != "3" and isinstance(model, dict):
        encoder = model["init_args"].get("encoder") or {"class_path": "dclfw.Encoder", "init_args": {}}
        if isinstance(encoder, dict) and "options" in _accepted("model.encoder", encoder["class_path"]):
            encoder["init_args"]["options"] = {"in_chans": channels, **(encoder["init_args"].get("options") or {})}
            model["init_args"]["encoder"] = encoder


def best_precision(trainer: dict[str, Any]) -> str:
    """Return what a trainer's precision "auto" or "fastest" stands for on this machine."""
    if not uses_cuda(trainer.get("accelerator", "auto")):
        return "bf16-mixed" if trainer["precision"] == "fastest" and has_bfloat16("cpu") else "32-true"
    return "bf16-mixed" if has_bfloat16("cuda") else "16-mixed"


def _accepted(key: str, name: str) -> Collection[str]:
    """Return the arguments that a new module, datamodule or encoder keeps. They hold the rest of the recipe."""
    base = {**_BASES, "model.encoder": Encoder}.get(key)
    return () if base is None else parameters_of(find_class(name, base, key))
