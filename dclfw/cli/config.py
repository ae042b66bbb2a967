"""From configs and flags to one checked config."""

from collections.abc import Collection
from typing import Any

import torch
from lightning import LightningDataModule, Trainer

from dclfw.callbacks.features import FeatureMonitor
from dclfw.callbacks.pairs import PairMonitor
from dclfw.callbacks.pictures import PictureMonitor
from dclfw.callbacks.probe import ProbeMonitor
from dclfw.callbacks.wandb_logger import WandbOptions
from dclfw.checkpoint import FORMAT, check_format
from dclfw.cli import schema, trust
from dclfw.cli.expressions import is_call, parse_call
from dclfw.cli.flags import Flags
from dclfw.cli.merge import Config, merge, resolve
from dclfw.cli.recipes import find_config, read_config, read_layers, recipes
from dclfw.cli.registry import find_class, load_plugins, plugin_modules
from dclfw.encoders.base import Encoder
from dclfw.errors import UserError
from dclfw.modules.dense_contrast import DenseContrast

MONITORS = {"pairs": PairMonitor, "features": FeatureMonitor, "probe": ProbeMonitor, "pictures": PictureMonitor}
_SECTIONS = {"trainer": Trainer, "wandb": WandbOptions, **MONITORS}
_BASES = {"model": DenseContrast, "data": LightningDataModule}
_CALLABLE = tuple(f"model.{part}" for part in ("strategy", "sampler", "projector", "predictor", "loss", "optimizer"))
_SCALARS = (
    "seed_everything",
    "run_dir",
    "ckpt_path",
    "init_from",
    "checkpoint_minutes",
    "compile",
    "format",
    "plugins",
)


def load_config(flags: Flags) -> Config:
    """Merge the configs and then the flags, load the plugins, resolve ``${...}``, and check every key."""
    if not flags.configs and not flags.overrides:
        raise UserError(f"Name a recipe with --config. There are: {', '.join(recipes())}.")
    layers, has_saved = [], False
    for path in map(find_config, flags.configs):
        if trust.is_saved_config(path):
            layers.append(read_config(path))
            trust.check_saved(layers[-1], path, flags.plugins)
            has_saved = True
        else:
            layers += read_layers(path)
    plugins = load_plugins([name for layer in layers for name in layer.pop("plugins", ())] + flags.plugins)
    typed = [value.rpartition(".")[0] for _, value in flags.overrides if isinstance(value, str)]
    importable = sorted({*plugin_modules(), *typed}) if has_saved else None
    with trust.importing_only(importable):
        return {**_checked(_merged(layers, flags)), "plugins": plugins, "importable": importable}


def _merged(layers: list[Config], flags: Flags) -> Config:
    merged: Config = {}
    for key, value in flags.overrides:
        # A call spells the part out in full, so nothing of the part that it replaces is kept.
        layers += [{key: None}, {key: parse_call(value)}] if key in _CALLABLE and is_call(value) else [{key: value}]
    for layer in layers:
        merge(merged, layer, _accepted)
    return resolve(merged)


def _checked(config: Config) -> Config:
    if "task" in config or "detection" in config:
        raise UserError("This config is an evaluation protocol. Use it as: dclfw evaluate MODEL --config NAME.")
    schema.check_keys(config, (*_SCALARS, *_SECTIONS, *_BASES, "vars"), "", "the config")
    config.pop("vars", None)
    check_format(config.pop("format", FORMAT), "The config")

    has_loss = isinstance(config.get("model"), dict) and "loss" in config["model"]
    defaults = {"model": "DenseContrast" if has_loss else "SpectralContrast", "data": "FolderData"}
    for key, base in _BASES.items():
        node = config.get(key) or {}
        config[key] = schema.class_spec(
            {"class_path": defaults[key], **node} if isinstance(node, dict) else node, base, key
        )
    for key, cls in _SECTIONS.items():
        config[key] = schema.arguments(config.get(key) or {}, cls, key)
    if config["trainer"].get("accelerator", "auto") == "auto" and torch.backends.mps.is_available():
        config["trainer"]["accelerator"] = "cpu"  # Apple's GPUs lack the float64 that the diagnostics use
    if config["trainer"].get("precision") == "auto":
        config["trainer"]["precision"] = _best_precision(config["trainer"])
    _refuse_unsupported(config["trainer"])
    _match_channels(config["model"]["init_args"], config["data"]["init_args"])
    return config


def _refuse_unsupported(trainer: Config) -> None:
    if str(trainer.get("precision")) in ("16-true", "bf16-true"):
        raise UserError("Boxes and losses need float32, so use --trainer.precision 16-mixed or bf16-mixed, not -true.")
    if str(trainer.get("accumulate_grad_batches")).startswith(("0", "-")):
        raise UserError(
            f"trainer.accumulate_grad_batches must be at least 1, not {trainer['accumulate_grad_batches']}."
        )


def _match_channels(model: Config, data: Config) -> None:
    """``data.channels`` is all that it takes to train on gray or multispectral images."""
    if str(data.get("channels", 3)) != "3":
        encoder = model["encoder"] = model.get("encoder") or {"class_path": "dclfw.Encoder", "init_args": {}}
        options = encoder["init_args"]["options"] = encoder["init_args"].get("options") or {}
        options.setdefault("in_chans", data["channels"])


def uses_cuda(trainer: dict[str, Any]) -> bool:
    return trainer.get("accelerator", "auto") in ("auto", "gpu", "cuda") and torch.cuda.is_available()


def _best_precision(trainer: dict[str, Any]) -> str:
    if not uses_cuda(trainer):
        return "32-true"
    return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"


def _accepted(key: str, name: str) -> Collection[str]:
    """A new module, datamodule or encoder keeps the arguments that it takes too: they hold the rest of the recipe."""
    base = {**_BASES, "model.encoder": Encoder}.get(key)
    return () if base is None else schema.parameters_of(find_class(name, base, key))
