"""From configs and overrides to one checked config."""

import copy
import re
from collections.abc import Collection
from typing import Any

from lightning import LightningDataModule, Trainer

from dclfw.base.devices import accelerator_for, has_bfloat16, uses_cuda
from dclfw.base.errors import UserError
from dclfw.base.type_hints import parameters_of
from dclfw.callbacks.features import FeatureMonitor
from dclfw.callbacks.pairs import PairMonitor
from dclfw.callbacks.pictures import PictureMonitor
from dclfw.callbacks.probe import ProbeMonitor
from dclfw.config import live, trust
from dclfw.config.expressions import is_call, parse_call
from dclfw.config.given import Given, Layer
from dclfw.config.merge import PARTS, Config, escaped, flat, merge, resolve
from dclfw.config.objects import schema
from dclfw.config.objects.specs import Spec, with_defaults
from dclfw.config.overlays import with_overlays
from dclfw.config.recipes import find_config, read_config, read_layers
from dclfw.config.registry import find_class, load_plugins, plugin_modules
from dclfw.config.request import Request
from dclfw.config.steps import SHARED_BATCH, with_shared_batch
from dclfw.core.component import public_class
from dclfw.encoders.base import Encoder
from dclfw.loggers.wandb_logger import WandbOptions
from dclfw.modules.base import DenseModule
from dclfw.storage.format import FORMAT, check_format
from dclfw.weights.load import own_encoder_of

MONITORS = {"pairs": PairMonitor, "features": FeatureMonitor, "probe": ProbeMonitor, "pictures": PictureMonitor}
SECTIONS: dict[str, type] = {"trainer": Trainer, "wandb": WandbOptions, **MONITORS}
"""The keys that hold the arguments of a fixed class."""
LEADERS_CONFIG = "best.yaml"
"""The name of the config that a comparison writes."""

_BASES: dict[str, type] = {"model": DenseModule, "data": LightningDataModule}
_SCALARS: dict[str, tuple[Any, Any]] = {  # the type and the default of each other key
    "seed_everything": (bool | int, 0),
    "run_dir": (str | None, None),
    "ckpt_path": (str | None, None),
    "init_from": (str | None, None),
    "checkpoint_minutes": (float, 30.0),
    "compile": (bool, False),
    "plugins": (list[str], []),
    "accept_changes": (bool, False),
}
KEYS = tuple(dict.fromkeys(["seed_everything", "trainer", *_BASES, *_SCALARS, *SECTIONS]))
"""The keys at a config's top, in the order in which ``config.yaml`` lists them."""
_TRAINER_DEFAULTS = {"enable_model_summary": False, "log_every_n_steps": 10}
_TAKE_CALLS = (*(f"model.{part}" for part in PARTS), "data.partner")
_DEFAULT_NETWORK = re.compile(r"(^|/)resnet18(\.|$)")
_PRESETS = {f"{loss}Contrast": f"{loss}Loss" for loss in ("Spectral", "InfoNCE", "MSE")}
_RGB = 3


def load_config(request: Request) -> tuple[Config, Given]:
    """Merge the configs and then the overrides, load the plugins, resolve ``${...}``, and check every key.

    Returns:
        The checked settings, and which of them the user gave.
    """
    if not request.configs and not request.overrides:
        raise UserError("Name a recipe, as in --config synthetic. `dclfw configs` lists them.")
    layers, has_saved_config = _read_configs(request)
    plugins_of_configs = [name for layer in layers for name in layer.settings.pop("plugins", ())]
    plugins = load_plugins([*plugins_of_configs, *request.plugins])
    importable = _named_modules(request) if has_saved_config else None
    with trust.importing_only(importable):
        layers += [Layer(settings, is_users=True) for settings in _override_layers(request)]
        layers = [part for layer in layers for part in with_shared_batch(layer)]
        merged = _merged(layers)
        config = _resolved(merged)
        if not has_saved_config:  # which already has its run's encoder
            _follow_start(config, dict(request.overrides))
        return {**_checked(config), "plugins": plugins}, Given(layers, merged)


def leaves_hold_out_open(config: Config) -> bool:
    """Tell whether a checked config's data has the argument ``hold_out``, and no value for it."""
    data = config["data"]
    return isinstance(data, Spec) and "hold_out" in parameters_of(data.target) and "hold_out" not in data["init_args"]


def best_precision(trainer: dict[str, Any]) -> str:
    """Return what a trainer's precision "auto" or "fastest" stands for on this machine."""
    if uses_cuda(trainer.get("accelerator", "auto")):
        return "bf16-mixed" if has_bfloat16("cuda") else "16-mixed"
    if trainer["precision"] == "fastest" and has_bfloat16("cpu"):
        return "bf16-mixed"
    return "32-true"


def _read_configs(request: Request) -> tuple[list[Layer], bool]:
    """Return the layers of the request's configs, and whether one of those is a run's saved config."""
    layers = []
    has_saved_config = False
    for name in request.configs:
        path = find_config(name)
        if trust.is_saved_config(path):
            saved = read_config(path)
            trust.check_saved(saved, path, request.plugins)
            layers += [Layer(saved, is_users=True), *_left_open_by_a_new_start(saved, request)]
            has_saved_config = True
        else:
            layers += read_layers(path)
            if path.name == LEADERS_CONFIG and "format" in layers[-1].settings:
                layers += _left_open_by_a_new_start(layers[-1].settings, request)
    return with_overlays(layers), has_saved_config


def _left_open_by_a_new_start(saved: Config, request: Request) -> list[Layer]:
    """Return the rate of a run from random weights as a recipe's layer, if the overrides name another start."""
    settings = flat(saved)
    starts = ("init_from", "model.encoder.pretrained")
    is_replaced = any(key in starts for key, _ in request.overrides)
    if not is_replaced or any(settings.get(key) for key in starts) or "model.fine_tuning" not in settings:
        return []
    keys = ("model.optimizer.lr", "model.fine_tuning")
    return [Layer({key: settings[key] for key in keys if key in settings}, is_users=False)]


def _named_modules(request: Request) -> set[str]:
    """Return the modules that the user has named: as plugins, now or earlier, or in the dotted value of a flag."""
    in_flags = {value.rpartition(".")[0] for _, value in request.overrides if isinstance(value, str)}
    return plugin_modules() | in_flags


def _override_layers(request: Request) -> list[Config]:
    layers: list[Config] = []
    keys = {key for key, _ in request.overrides}
    if "data.dataset" in keys and "data" not in keys:
        layers.append({"data": "DatasetData"})
    for key, value in request.overrides:
        if key in _TAKE_CALLS and is_call(value):
            # A call spells the part out in full, so nothing of the part that it replaces is kept.
            layers += [{key: None}, {key: parse_call(value)}]
        else:
            layers.append({key: value})
    return layers


def _merged(layers: list[Layer]) -> Config:
    merged: Config = {}
    for layer in layers:
        merge(merged, _preset_for_loss(merged, layer.settings) or layer.settings, _kept_arguments)
    return merged


def _preset_for_loss(merged: Config, layer: Config) -> Config | None:
    """Return the layer that chooses another preset, if a flag names that one's loss for a model that is a preset."""
    model = merged.get("model")
    name = model.get("class_path") if isinstance(model, dict) else model
    if str(name).rpartition(".")[2] not in _PRESETS:
        return None
    return next(({"model": preset} for preset, loss in _PRESETS.items() if layer == {"model.loss": loss}), None)


def _resolved(merged: Config) -> Config:
    """Return a merged config with its references resolved."""
    unrecorded = live.unrecorded(merged)
    if unrecorded:
        key, name = next(iter(unrecorded.items()))
        raise UserError(f"{key} was a live {name}, which a config cannot hold. Give it again in runs.fit's overrides.")
    # A reference to a live object, or to one of its arguments, gets what is recorded of it.
    recorded = live.put(copy.deepcopy(merged), merged, lambda value: escaped(live.record(value)))
    flattened: Config = {}
    merge(flattened, recorded)
    return live.put(resolve(flattened), merged, lambda value: value)


def _kept_arguments(key: str, old_name: str | None, name: str) -> Collection[str]:
    """Return the arguments that stay when the class ``name`` takes the place of ``old_name``."""
    base = {**_BASES, "model.encoder": Encoder}.get(key)
    if key == "model" and str(old_name).rpartition(".")[2] == "FrozenContrast" and name in _PRESETS:
        raise UserError(f"{name} would train the frozen encoder. Choose the loss as --model.loss {_PRESETS[name]}.")
    if base is not None:  # whose arguments hold the rest of the recipe
        return parameters_of(find_class(name, base, key))
    cls = public_class(name.rpartition(".")[2])
    if old_name is None and cls is not None and schema.is_implied(cls):  # it only says what was meant before
        return parameters_of(cls)
    return ()


def _follow_start(config: Config, overridden: Collection[str]) -> None:
    """Take the encoder of ``init_from`` if the config names none. A Hugging Face model also replaces timm's."""
    model = config.setdefault("model", {})
    start = config.get("init_from")
    if not isinstance(model, dict) or not isinstance(start, str):
        return
    if "model.encoder" in overridden or "model.encoder.name" in overridden:
        return
    encoder = model.get("encoder") or {}
    if not isinstance(encoder, dict) or str(encoder.get("class_path", "Encoder")).rpartition(".")[2] != "Encoder":
        return
    try:
        spec = own_encoder_of(start, any_library="name" not in encoder)
    except UserError:  # an unreadable start says so when it is loaded, and a resumed run may not need it
        return
    # A config that names no encoder already means the default network.
    if spec is None or _DEFAULT_NETWORK.search(spec["init_args"].get("name", "resnet18")):
        return
    if "name" in encoder:  # its other arguments are for that network
        encoder = {key: value for key, value in encoder.items() if key in ("mean", "std", "pyramid")}
    model["encoder"] = None
    merge(model, {"encoder": {**spec, **encoder}})


def _checked(config: Config) -> Config:
    """Return the checked value of every key. The sections also have their defaults."""
    _check_top_level(config)
    checked = {}
    for key, (hint, default) in _SCALARS.items():
        checked[key] = schema.checked(config.get(key, default), hint, key)

    has_loss = isinstance(config.get("model"), dict) and "loss" in config["model"]
    default_classes = {"model": "DenseContrast" if has_loss else "SpectralContrast", "data": "FolderData"}
    for key, base in _BASES.items():
        node = config.get(key) or {}
        if isinstance(node, dict):
            node = {"class_path": default_classes[key], **node}
        checked[key] = schema.checked(node, base, key)
    _match_channels(checked["model"], checked["data"])

    config["trainer"] = _for_this_machine(config.get("trainer") or {})
    for key, cls in SECTIONS.items():
        checked[key] = with_defaults(schema.arguments(config.get(key) or {}, cls, key), cls)
    _refuse_unsupported(checked["trainer"])
    return {key: checked[key] for key in KEYS}


def _check_top_level(config: Config) -> None:
    if "task" in config or "detection" in config:
        raise UserError("This config is an evaluation protocol. Use it as: dclfw evaluate MODEL --config NAME.")
    for key in (*PARTS, "encoder"):
        if key in config:
            raise UserError(f"{key} is an argument of the model. Write it under `model`, or as --model.{key}.")
    schema.check_keys(config, (*KEYS, "format", "vars", SHARED_BATCH), "", "the config")
    check_format(schema.checked(config.get("format", FORMAT), int, "format"), "The config")


def _for_this_machine(trainer: Any) -> Any:
    """Return the trainer's section with dclfw's defaults, and with the precision and the accelerator chosen."""
    if not isinstance(trainer, dict):  # which the check refuses
        return trainer
    trainer = {**_TRAINER_DEFAULTS, **trainer}
    if trainer.get("precision") in ("auto", "fastest"):
        trainer["precision"] = best_precision(trainer)
    if str(trainer.get("devices")).isdecimal():  # a flag's text, which Lightning's hint lets pass
        trainer["devices"] = int(trainer["devices"])
    trainer["accelerator"] = accelerator_for(trainer.get("accelerator", "auto"))
    return trainer


def _refuse_unsupported(trainer: Config) -> None:
    if trainer["precision"] in ("16-true", "bf16-true"):
        raise UserError("Boxes and losses need float32, so use --trainer.precision 16-mixed or bf16-mixed, not -true.")
    batches = trainer["accumulate_grad_batches"]
    if isinstance(batches, int) and batches < 1:
        raise UserError(f"trainer.accumulate_grad_batches must be at least 1, not {batches}.")


def _match_channels(model: Spec | live.Live, data: Spec | live.Live) -> None:
    """Build a timm encoder for ``data.channels``, so that gray or multispectral images need no other setting."""
    if not isinstance(model, Spec) or not isinstance(data, Spec):
        return
    channels = data["init_args"].get("channels")
    if not channels or channels == _RGB:
        return
    encoder = model["init_args"].get("encoder") or Spec(Encoder, {})
    if isinstance(encoder, Spec) and "options" in parameters_of(encoder.target):
        options = encoder["init_args"].get("options") or {}
        encoder["init_args"]["options"] = {"in_chans": channels, **options}
        model["init_args"]["encoder"] = encoder
