"""Building a model or one of its parts from its description in a file, which is not trusted."""

import re
from collections.abc import Collection
from typing import Any, TypeVar

from torch import nn

from dclfw.base.errors import UserError
from dclfw.core.component import class_path, component_class, from_spec
from dclfw.encoders.base import Encoder
from dclfw.encoders.module import ModuleEncoder
from dclfw.encoders.transformers import TransformersEncoder

# The built-in classes that a file may ask for. A plugin's classes are trusted once the user has loaded the plugin.
_ENCODERS = (
    "Encoder",
    "ModuleEncoder",
    "TransformersEncoder",
    "AggregatingViT",
    "CropQueryViT",
    "MaskedViT",
    "PixelViT",
    "PositionQueryViT",
)
_LAYERS = ("FPN", "Head", "Centered", "MLP", "Propagation", "Prototypes", "WindowAverage", "RegionSampler")
_OF_A_MODEL = (
    *_ENCODERS,
    *_LAYERS,
    *("DenseContrast", "InfoNCEContrast", "MSEContrast", "SpectralContrast", "Term", "TargetSide", "Teacher"),
    *("FrozenTeacher", "FineTuning"),
    *("DistillationLoss", "InfoNCELoss", "MSELoss", "SpectralLoss"),
    *("GridSampler", "MaskedSampler", "OverlapSampler", "PooledSampler", "QuerySampler"),
    *("AllPairs", "Circulant", "Distance", "Fixed", "Identity", "LookAlike", "Nearest", "Neighborhood", "TopK"),
    *("AdamW", "LARS", "Muon", "SGD", "TorchOptimizer", "ParameterGroup", "Schedule", "TorchSchedule"),
)

# The arguments by which timm is told to fetch or open something.
_OPENS_FILES = re.compile(r"pretrained|checkpoint_path|cache_dir|(^|_)(file|url|hub)($|_)")

Part = TypeVar("Part", bound=nn.Module)


def encoder_spec(name: str, **arguments: Any) -> dict[str, Any]:
    """Return the description of a timm encoder."""
    return {"class_path": "dclfw.Encoder", "init_args": {"name": name, **arguments}}


def build_encoder(spec: Any, origin: str, arch: str | nn.Module | None = None) -> Encoder:
    """Build the encoder that ``spec`` describes. ``arch`` takes the place of its timm name or its network."""
    what = f"the encoder of {origin}"
    if arch is None:
        return build_part(spec, Encoder, what)
    arguments = _arguments(spec, what)
    if isinstance(arch, nn.Module) == ("module" in arguments):
        return build_part(spec, Encoder, what, **{"module" if "module" in arguments else "name": arch})
    # The file's encoder is of the other kind, so only its stride carries over.
    stride = arguments.get("stride")
    return ModuleEncoder(arch, stride) if isinstance(arch, nn.Module) else Encoder(arch, stride=stride)


def trusted_encoder(spec: Any, origin: str) -> dict[str, Any]:
    """Return a file's description of an encoder, checked and without what would fetch or open anything."""
    return _safe(spec, f"the encoder of {origin}", _ENCODERS, _LAYERS)


def build_part(spec: Any, base: type[Part], what: str, **given: Any) -> Part:
    """Build the encoder, head or sampler that ``spec`` describes, with ``given`` in place of its own arguments."""
    _arguments(spec, what)
    cls = component_class(str(spec.get("class_path")))
    if not issubclass(cls, base):
        raise UserError(f"Cannot rebuild {what}: {cls.__name__} is no {base.__name__}. Use another file.")
    return _built(spec, what, _LAYERS, given)


def build_model(spec: Any, origin: object, **given: Any) -> Any:
    """Build a checkpoint's whole model, with ``given`` in place of its own arguments."""
    return _built(spec, f"the model of {origin}", _OF_A_MODEL, given)


def _built(spec: Any, what: str, within: Collection[str], given: dict[str, Any]) -> Any:
    arguments = {key: value for key, value in _arguments(spec, what).items() if key not in given}
    safe = _safe({**spec, "init_args": arguments}, what, _OF_A_MODEL, within)
    try:
        return component_class(safe["class_path"])(**from_spec(safe["init_args"]), **given)
    except (TypeError, KeyError, AttributeError) as error:
        raise UserError(f"Cannot rebuild {what}: {error}.") from error


def _safe(spec: Any, what: str, trusted: Collection[str], within: Collection[str], in_encoder: bool = False) -> Any:
    """Refuse a class that is not ``trusted``, or ``within`` below it, and drop what would make timm fetch a file."""
    if isinstance(spec, list | tuple):
        return [_safe(item, what, trusted, within, in_encoder) for item in spec]
    if not isinstance(spec, dict) or spec.keys() == {"blueprint"}:  # a blueprint's layers have their own list
        return spec
    if "class_path" not in spec:
        kept = {key: item for key, item in spec.items() if not (in_encoder and _OPENS_FILES.search(str(key)))}
        return {key: _safe(item, what, trusted, within, in_encoder) for key, item in kept.items()}
    cls, arguments = component_class(str(spec["class_path"])), _arguments(spec, what)
    is_encoder = issubclass(cls, Encoder)
    if (cls.__module__.startswith("dclfw.") and cls.__name__ not in trusted) or (is_encoder and in_encoder):
        raise UserError(f"Cannot rebuild {what}: {spec['class_path']} has no place in it. Use another file.")
    if is_encoder and not issubclass(cls, TransformersEncoder) and ":" in str(arguments.get("name")):
        raise UserError(
            f"Cannot rebuild {what}: timm would have to fetch or open '{arguments['name']}', and a file is not allowed "
            "to ask for that. Name the architecture yourself, as in --arch resnet50, or as encoder= in Python."
        )
    if issubclass(cls, TransformersEncoder) and not isinstance(arguments.get("config"), dict):
        raise UserError(f"Cannot rebuild {what}: its description lacks the model's config. Use another file.")
    if cls.__name__ == "FrozenTeacher" and not arguments.get("identity"):  # without which it would load its model
        raise UserError(f"Cannot rebuild {what}: its description lacks the teacher's identity. Use another file.")
    if is_encoder and arguments.get("module", "") is None:
        raise UserError(
            f"Cannot rebuild {what}: its network cannot be described without its code. In Python, give a network of "
            "the same architecture: load_backbone(run, arch=network), or load_from_checkpoint(path, encoder=network)."
        )
    below = _LAYERS if is_encoder else within
    return {"class_path": class_path(cls), "init_args": _safe(arguments, what, below, below, in_encoder or is_encoder)}


def _arguments(spec: Any, what: str) -> dict[str, Any]:
    if not isinstance(spec, dict) or not isinstance(spec.get("init_args", {}), dict):
        raise UserError(f"Cannot rebuild {what}: its description is damaged. Use another file.")
    return spec.get("init_args", {})
