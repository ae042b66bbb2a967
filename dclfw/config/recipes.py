"""Finding and reading YAML configs."""

import copy
import functools
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dclfw.base.errors import UserError, did_you_mean
from dclfw.base.files import read_text
from dclfw.config.given import Layer
from dclfw.config.merge import EMPTY, as_list
from dclfw.storage import migrate

_PACKAGE = Path(__file__).parent.parent
# The build puts the repository's configs/ inside the package. An editable install finds it beside the package.
_BUILT_IN = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_MAX_BYTES = 2**18
_MAX_VALUES = 10_000
_REMEMBERED_TEXTS = 64  # parsing is slow, and a study reads the same few files for each of its runs


def recipes() -> dict[str, Path]:
    """Return the configs that ship with dclfw, by name."""
    paths = sorted(_BUILT_IN.rglob("*.yaml"), key=lambda path: (len(path.parts), path))
    return {path.relative_to(_BUILT_IN).with_suffix("").as_posix(): path for path in paths}


def find_config(name: str, beside: Path = Path()) -> Path:
    """Return the file at this path or, if there is none, the recipe of this name."""
    path = beside / Path(name).expanduser()
    if path.is_file():
        return path
    known = recipes()
    stem = name.removesuffix(".yaml")
    if stem in known:
        return known[stem]
    raise UserError(f"The config {name} is neither a file nor a recipe. {did_you_mean(stem, known)}")


def read_layers(path: Path, including: tuple[Path, ...] = ()) -> list[Layer]:
    """Read a file as the layers to merge: first those of the configs that it ``extends``, and then its own."""
    if path.resolve() in including:
        raise UserError(f"{path} extends itself. Remove it from `extends`.")
    content = read_config(path)
    layers = []
    for base in as_list(content.pop("extends", None)):
        layers += read_layers(find_config(str(base), path.parent), (*including, path.resolve()))
    if "plugins" in content:
        content["plugins"] = [_plugin_beside(path, str(name)) for name in as_list(content["plugins"])]
    _mark_empty(content, _syntax_tree(read_text(path)))
    is_recipe = path.resolve().is_relative_to(_BUILT_IN.resolve())
    return [*layers, Layer(content, is_users=not is_recipe)]


def read_config(path: Path) -> dict[str, Any]:
    """Read one file in today's format, without the configs that it extends."""
    if path.stat().st_size > _MAX_BYTES:
        raise UserError(f"{path} is larger than {_MAX_BYTES // 1024} KiB, which is too large for a config.")
    return migrate.config(parse_yaml(read_text(path), str(path)), path)


def parse_yaml(text: str, origin: str) -> dict[str, Any]:
    """Parse a YAML mapping into plain values, with its ``${...}`` left unresolved."""
    try:
        root = _syntax_tree(text)
        if root is None:
            return {}
        if not isinstance(root, yaml.MappingNode):
            raise UserError(f"{origin} must be a mapping, with keys such as model, data and trainer.")
        _refuse_explosion(root, origin)
        return copy.deepcopy(_values(text))
    except (yaml.YAMLError, OmegaConfBaseException, RecursionError) as error:
        reason = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise UserError(f"{origin} is not valid YAML: {reason}") from error


def parse_value(text: str) -> Any:
    """Read a flag's null, list or mapping as YAML, and leave anything else as it was typed."""
    if text in ("null", "None"):
        return None
    if text.startswith(("[", "{")) and text.endswith(("]", "}")):
        parsed = parse_yaml(f"value: {text}", f"The flag value {text}")
        return _with_nulls(parsed["value"])
    return text


def _with_nulls(value: Any) -> Any:
    """Read None as null, because a sweep's agent writes its values as Python does."""
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_nulls(item) for item in value]
    return None if value == "None" else value


@functools.lru_cache(_REMEMBERED_TEXTS)
def _syntax_tree(text: str) -> yaml.Node | None:
    return yaml.compose(text, yaml.SafeLoader)


@functools.lru_cache(_REMEMBERED_TEXTS)
def _values(text: str) -> Any:
    """Parse as OmegaConf does, which reads 1e-3 as a number and refuses a key that is given twice."""
    return OmegaConf.to_container(OmegaConf.create(text))


def _plugin_beside(config: Path, name: str) -> str:
    """Return the path of a plugin file that lies beside a config, and any other plugin's name as it is."""
    path = config.parent / name
    return str(path) if path.is_file() else name


def _mark_empty(content: Any, node: yaml.Node | None) -> None:
    """Tell a key with nothing after it, as when its lines are commented out, from one that says null."""
    if not isinstance(node, yaml.MappingNode) or not isinstance(content, dict):
        return
    for key, child in node.value:
        if isinstance(key, yaml.ScalarNode) and key.value in content:
            if content[key.value] is None and child.value == "":
                content[key.value] = EMPTY
            _mark_empty(content[key.value], child)


def _refuse_explosion(root: yaml.Node, origin: str) -> None:
    """Refuse a file in which aliases of aliases let a few lines stand for billions of values."""
    pending = [root]
    for _ in range(_MAX_VALUES):
        if not pending:
            return
        node = pending.pop()
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            pending += [value for _, value in node.value]
    raise UserError(f"{origin} expands to more than {_MAX_VALUES} values. Check its YAML aliases.")
