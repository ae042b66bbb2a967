"""Building a part from its description in a file, which is not trusted."""

import re
from typing import Any, TypeVar

from torch import nn

from dclfw.component import Component, component_class, from_spec
from dclfw.encoders.base import Encoder
from dclfw.errors import UserError

# The arguments by which timm is told to fetch or open something.
_OPENS_FILES = re.compile(r"pretrained|checkpoint_path|cache_dir|(^|_)(file|url|hub)($|_)")

Part = TypeVar("Part", bound=nn.Module)


def encoder_spec(name: str, **arguments: Any) -> dict[str, Any]:
    return {"class_path": "dclfw.Encoder", "init_args": {"name": name, **arguments}}


def build_encoder(spec: Any, origin: str, arch: str | None = None) -> Encoder:
    """The encoder that ``spec`` describes, with fresh weights. ``arch`` takes the place of its timm name."""
    what = f"the encoder of {origin}"
    name = str(_arguments(spec, what).get("name"))
    if arch is None and ":" in name:
        raise UserError(
            f"Cannot rebuild {what}: timm would have to fetch or open '{name}', and a file is not allowed to ask for "
            "that. Name the architecture yourself, as in --arch resnet50."
        )
    return build_part(spec, Encoder, what, **({"name": arch} if arch else {}))


def build_part(spec: Any, base: type[Part], what: str, **overrides: Any) -> Part:
    """The ``base`` that ``spec`` describes. Its class must be imported already."""
    arguments = _without_sources(_arguments(spec, what), what)
    cls = component_class(str(spec.get("class_path")))
    if not issubclass(cls, base):
        raise UserError(f"Cannot rebuild {what}: {cls.__name__} is no {base.__name__}. Use another file.")
    try:
        return cls(**from_spec(arguments) | overrides)
    except TypeError as error:
        raise UserError(f"Cannot rebuild {what}: {error}.") from error


def without_downloads(spec: Any, origin: object) -> Any:
    """A whole model's description, in which no encoder can make timm fetch or open anything."""
    if isinstance(spec, list | tuple):
        return [without_downloads(item, origin) for item in spec]
    if not isinstance(spec, dict):
        return spec
    if "class_path" not in spec or not issubclass(component_class(str(spec["class_path"])), Encoder):
        return {key: without_downloads(item, origin) for key, item in spec.items()}
    arguments = _without_sources(_arguments(spec, f"the encoder of {origin}"), f"the encoder of {origin}")
    if ":" in str(arguments.get("name")):
        raise UserError(
            f"{origin} asks timm to fetch or open '{arguments['name']}', which a file may not do. "
            "Build the model yourself, and load the checkpoint's state_dict into it."
        )
    return {**spec, "init_args": arguments}


def _arguments(spec: Any, what: str) -> dict[str, Any]:
    if not isinstance(spec, dict) or not isinstance(spec.get("init_args", {}), dict):
        raise UserError(f"Cannot rebuild {what}: its description is damaged. Use another file.")
    return spec.get("init_args", {})


def _without_sources(value: Any, what: str) -> Any:
    """Drop what says where the first weights came from: the file has all of them."""
    if isinstance(value, list | tuple):
        return [_without_sources(item, what) for item in value]
    if not isinstance(value, dict):
        return value
    if "class_path" in value and _is_other_part(component_class(str(value["class_path"]))):
        raise UserError(f"Cannot rebuild {what}: {value['class_path']} has no place in it. Use another file.")
    return {key: _without_sources(item, what) for key, item in value.items() if not _OPENS_FILES.search(str(key))}


def _is_other_part(cls: type[Component]) -> bool:
    """Whether this built-in class could open what the file names, as ``Fixed`` or a second encoder would."""
    within = cls.__module__.startswith(("dclfw.encoders.", "dclfw.heads.")) or not cls.__module__.startswith("dclfw.")
    return issubclass(cls, Encoder) or not within
