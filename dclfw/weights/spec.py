"""Building a model or one of its parts from its description in a file, which is not trusted.

A file may ask for any of dclfw's public components that can be part of a model, and for the classes of a plugin that
the user has loaded. It cannot make any of dclfw's components run, import or download what the file names. The one
file that it can have opened is the matrix of a ``Fixed`` strategy, which is read as plain numbers.
"""

import re
from typing import Any, TypeVar

from torch import nn

from dclfw.base.errors import UserError
from dclfw.core.component import Component, class_path, component_class, from_spec
from dclfw.encoders.base import Encoder
from dclfw.encoders.fpn import FPN
from dclfw.encoders.module import ModuleEncoder
from dclfw.encoders.transformers import TransformersEncoder
from dclfw.heads.base import Head
from dclfw.samplers.base import Sampler

Spec = dict[str, Any]
"""A component as ``to_spec`` describes it: its ``class_path`` and its ``init_args``."""

Kinds = tuple[type, ...]
"""The base classes of the built-in components that may stand at one place in a description."""

_ANY_PART: Kinds = (Component,)
_LAYERS: Kinds = (FPN, Head, Sampler)

# The components of these packages find and read images, or watch a run. No model holds one.
_NOT_OF_A_MODEL = ("dclfw.data.", "dclfw.datamodules.", "dclfw.callbacks.")

# The arguments by which timm is told to fetch or open something.
_OPENS_FILES = re.compile(r"pretrained|checkpoint_path|cache_dir|(^|_)(file|url|hub)($|_)")

Part = TypeVar("Part", bound=nn.Module)

WITHOUT_ARCH = (
    "For a teacher, a reference or a command without --arch, give the folder that "
    "`dclfw export FILE --arch NAME --format timm --out DIR` writes."
)
"""What follows the advice to give --arch, which only applies to a command's own MODEL."""


def encoder_spec(name: str, **arguments: Any) -> Spec:
    """Return the description of a timm encoder."""
    return {"class_path": "dclfw.Encoder", "init_args": {"name": name, **arguments}}


def build_encoder(spec: Any, origin: str, arch: str | nn.Module | None = None) -> Encoder:
    """Build the encoder that ``spec`` describes. ``arch`` takes the place of its timm name or its network."""
    what = f"the encoder of {origin}"
    if arch is None:
        return build_part(spec, Encoder, what)
    arguments = _arguments(spec, what)
    wraps_a_network = "module" in arguments
    # If the file's encoder is of the other kind than `arch`, only its stride carries over.
    stride = arguments.get("stride")
    if isinstance(arch, nn.Module):
        return build_part(spec, Encoder, what, module=arch) if wraps_a_network else ModuleEncoder(arch, stride)
    return Encoder(arch, stride=stride) if wraps_a_network else build_part(spec, Encoder, what, name=arch)


def trusted_encoder(spec: Any, origin: str) -> Spec:
    """Return a file's description of an encoder, checked and without what would fetch or open anything."""
    return _safe(spec, f"the encoder of {origin}", (Encoder,), _LAYERS)


def build_part(spec: Any, base: type[Part], what: str, **given: Any) -> Part:
    """Build the encoder, head or sampler that ``spec`` describes, with ``given`` in place of its own arguments."""
    _arguments(spec, what)  # which refuses a damaged description
    cls = component_class(str(spec.get("class_path")))
    if not issubclass(cls, base):
        raise UserError(f"Cannot rebuild {what}: {cls.__name__} is no {base.__name__}. Use another file.")
    return _build(spec, what, _LAYERS, given)


def build_model(spec: Any, origin: object, **given: Any) -> Any:
    """Build a checkpoint's whole model, with ``given`` in place of its own arguments."""
    return _build(spec, f"the model of {origin}", _ANY_PART, given)


def _build(spec: Any, what: str, below: Kinds, given: dict[str, Any]) -> Any:
    arguments = {key: value for key, value in _arguments(spec, what).items() if key not in given}
    safe = _safe({**spec, "init_args": arguments}, what, _ANY_PART, below)
    try:
        return component_class(safe["class_path"])(**from_spec(safe["init_args"]), **given)
    except (TypeError, KeyError, AttributeError) as error:
        raise UserError(f"Cannot rebuild {what}: {error}.") from error


def _safe(spec: Any, what: str, here: Kinds, below: Kinds, in_encoder: bool = False) -> Any:
    """Return a description without what would make timm fetch a file, or refuse it.

    Args:
        spec: A description, or any value within one.
        what: Names the described object in messages.
        here: The kinds of component that may stand at this place.
        below: The kinds that may stand among the arguments of such a component.
        in_encoder: Whether this place is among the arguments of an encoder, which hands some of them to timm.
    """
    if isinstance(spec, list | tuple):
        return [_safe(item, what, here, below, in_encoder) for item in spec]
    if not isinstance(spec, dict):
        return spec
    if spec.keys() == {"blueprint"}:  # `core.blueprint` checks its layers
        return spec
    if "class_path" not in spec:
        if in_encoder:
            spec = {key: item for key, item in spec.items() if not _OPENS_FILES.search(str(key))}
        return {key: _safe(item, what, here, below, in_encoder) for key, item in spec.items()}

    cls = component_class(str(spec["class_path"]))
    arguments = _arguments(spec, what)
    is_encoder = issubclass(cls, Encoder)
    if not _is_allowed(cls, here) or (is_encoder and in_encoder):
        raise UserError(f"Cannot rebuild {what}: {spec['class_path']} has no place in it. Use another file.")
    if (obstacle := _obstacle(cls, arguments)) is not None:
        raise UserError(f"Cannot rebuild {what}: {obstacle}")
    if is_encoder:
        below = _LAYERS
    return {"class_path": class_path(cls), "init_args": _safe(arguments, what, below, below, in_encoder or is_encoder)}


def _is_allowed(cls: type, kinds: Kinds) -> bool:
    """Tell whether a file may ask for this class at a place that takes ``kinds``."""
    if not cls.__module__.startswith("dclfw."):  # a plugin's, which the user has trusted by loading it
        return True
    is_public = class_path(cls) == f"dclfw.{cls.__name__}"
    return is_public and issubclass(cls, kinds) and not cls.__module__.startswith(_NOT_OF_A_MODEL)


def _obstacle(cls: type, arguments: dict[str, Any]) -> str | None:
    """Say why a class cannot be built from these arguments alone, and what to do. Return None if it can be."""
    if issubclass(cls, TransformersEncoder):
        if not isinstance(arguments.get("config"), dict):  # without which it would download one
            return "its description lacks the model's config. Use another file."
    elif issubclass(cls, Encoder) and ":" in str(arguments.get("name")):
        return (
            f"timm would have to fetch or open '{arguments['name']}', and a file is not allowed to ask for that. "
            f"Name the architecture yourself, as in --arch resnet50, or as encoder= in Python. {WITHOUT_ARCH}"
        )
    if issubclass(cls, Encoder) and "module" in arguments and arguments["module"] is None:
        return (
            "its network cannot be described without its code. In Python, give a network of the same architecture: "
            "load_backbone(run, arch=network), or load_from_checkpoint(path, encoder=network)."
        )
    if cls.__name__ == "FrozenTeacher" and not arguments.get("identity"):  # without which it would load its model
        return "its description lacks the teacher's identity. Use another file."
    return None


def _arguments(spec: Any, what: str) -> dict[str, Any]:
    if not isinstance(spec, dict) or not isinstance(spec.get("init_args", {}), dict):
        raise UserError(f"Cannot rebuild {what}: its description is damaged. Use another file.")
    return spec.get("init_args", {})
