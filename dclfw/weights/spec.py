"""Building an encoder from a description in a file, which is not trusted."""

import re
from typing import Any

from dclfw.component import component_class, from_spec
from dclfw.encoders.base import Encoder
from dclfw.errors import UserError

# The arguments by which timm is told to fetch or open something.
_OPENS_FILES = re.compile(r"pretrained|checkpoint_path|cache_dir|(^|_)(file|url|hub)($|_)")


def encoder_spec(name: str, **arguments: Any) -> dict[str, Any]:
    return {"class_path": "dclfw.Encoder", "init_args": {"name": name, **arguments}}


def build_encoder(spec: Any, origin: str, arch: str | None = None) -> Encoder:
    """The encoder that ``spec`` describes, with fresh weights. ``arch`` takes the place of its timm name."""
    if not isinstance(spec, dict) or not isinstance(arguments := spec.get("init_args", {}), dict):
        raise UserError(f"Cannot load {origin}: the description of its encoder is damaged. Use another file.")
    cls = component_class(str(spec.get("class_path")))
    if not issubclass(cls, Encoder):
        raise UserError(f"Cannot load {origin}: its encoder is a {cls.__name__}. Use another file.")
    arguments = {key: value for key, value in arguments.items() if key != "pretrained"}
    if arch is None and ":" in str(arguments.get("name")):
        raise UserError(
            f"Cannot load {origin}: timm would have to fetch or open '{arguments['name']}', and a file is not allowed "
            "to ask for that. Name the architecture yourself, as in --arch resnet50."
        )
    arguments = _without_sources(arguments, origin) | ({"name": arch} if arch else {})
    try:
        return cls(**from_spec(arguments))
    except TypeError as error:
        raise UserError(f"Cannot rebuild the encoder of {origin}: {error}. Upgrade dclfw.") from error


def _without_sources(value: Any, origin: str) -> Any:
    """Drop what says where the first weights came from: the file has all of them."""
    if isinstance(value, list):
        return [_without_sources(item, origin) for item in value]
    if not isinstance(value, dict):
        return value
    if "class_path" in value:
        home = component_class(str(value["class_path"])).__module__
        if home.startswith("dclfw.") and not home.startswith("dclfw.encoders."):
            raise UserError(f"Cannot load {origin}: {value['class_path']} is no part of an encoder. Use another file.")
    return {key: _without_sources(item, origin) for key, item in value.items() if not _OPENS_FILES.search(str(key))}
