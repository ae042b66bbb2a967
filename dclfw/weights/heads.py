"""Rebuilding a file's heads: those that its patch loss was computed through, or one that is part of its model."""

from typing import Any, NamedTuple

from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.core.types import MAIN_TERM
from dclfw.encoders.base import Encoder
from dclfw.heads.base import Head
from dclfw.heads.mixing import Propagation
from dclfw.heads.mlp import MLP
from dclfw.heads.spectral import SpectralHead
from dclfw.weights.spec import build_part
from dclfw.weights.stored import State, Stored, fill, prefixed, under

_DEFAULT_PROJECTOR = {"class_path": "dclfw.MLP", "init_args": {"hidden": [2048]}}  # that of a `Term`
_PIXPRO_GAMMA = 2  # of PixPro's published files, which do not hold their options
_PIXPRO_LAYERS = {"linear1": 0, "bn1": 1, "linear2": 3}  # each layer's place in an `MLP`


class Heads(NamedTuple):
    """A model's heads in eval mode, and a phrase that names them."""

    projector: Head
    predictor: Head
    description: str


def has_fitted_head(stored: Stored) -> bool:
    """Tell whether a file is of a ``frozen`` run, whose head is part of its model."""
    return stored.model is not None and bool(under("head.", stored.heads))


def add_fitted_head(encoder: Encoder, stored: Stored) -> bool:
    """Put the head of a ``frozen`` run on its encoder, and tell whether the file has one."""
    if not has_fitted_head(stored):
        return False
    assert stored.model is not None
    head = build_part(stored.model["init_args"].get("head"), SpectralHead, f"the head of {stored.origin}")
    head.build(encoder.channels[encoder.level_near(16)])
    fill(head, under("head.", stored.heads), f"The head of {stored.origin} does not fit its encoder")
    encoder.add_head(head, head.dim)
    return True


def load_heads(stored: Stored, width: int) -> Heads:
    """Return the heads over a last map of this width. If there are none, raise a ``UserError`` that says why."""
    if has_fitted_head(stored):
        raise UserError("the run's head is part of its model")
    if stored.model is not None:
        return _of_run(stored.model["init_args"], under(f"terms.{MAIN_TERM}.", stored.heads), width)
    first = stored.heads.get("projector.linear1.weight")
    if first is None:
        raise UserError("the model has no heads that dclfw can rebuild")
    if first.dim() != 4:  # SoCo's, which has PixPro's names but linear layers
        raise UserError("its heads work on regions, not on the backbone's patches")
    return _of_pixpro(stored.heads, width)


def _of_run(arguments: dict[str, Any], state: State, width: int) -> Heads:
    if not _reads_last_map(arguments, state):
        raise UserError("its heads do not work on the patches of the backbone's last map")
    projector, width = _head_of_run("projector", arguments.get("projector") or _DEFAULT_PROJECTOR, state, width)
    predictor, _ = _head_of_run("predictor", arguments.get("predictor"), state, width)
    description = "the run's projector and predictor" if arguments.get("predictor") else "the run's projector"
    return Heads(projector, predictor, description)


def _reads_last_map(arguments: dict[str, Any], state: State) -> bool:
    """Tell whether the main term gives its projector the patches of the last map as they are."""
    sampler = arguments.get("sampler") or {}
    is_pooled = bool(arguments.get("pool")) or sampler.get("class_path") == "dclfw.PooledSampler"
    sampler_has_layers = bool(under("sampler.", state))
    return not is_pooled and not sampler_has_layers and sampler.get("init_args", {}).get("level", -1) == -1


def _head_of_run(name: str, spec: Any, state: State, width: int) -> tuple[Head, int]:
    """Return one head with its weights, and the width of its output. Without a spec it changes nothing."""
    head = build_part(spec, Head, f"its {name}") if spec else Head()
    output_width = head.build(width)
    fill(head, under(f"{name}.", state), f"its {name} does not fit the backbone")
    return head.eval(), output_width


def _of_pixpro(state: State, width: int) -> Heads:
    layers = _as_mlp(under("projector.", state))
    hidden = len(layers["layers.0.weight"])
    # Without its last layer, `fill` will say what is missing.
    dim = len(layers["layers.3.weight"]) if "layers.3.weight" in layers else 1
    projector = MLP(dim, [hidden])
    width = projector.build(width)
    fill(projector, layers, "its projector does not fit the backbone")

    transform = under("value_transform.", state)
    if "weight" in transform:  # a single convolution
        transform = prefixed("linear1.", transform)
    gamma = float(state.get("gamma", _PIXPRO_GAMMA))
    predictor = Propagation(gamma, layers=len(transform.keys() & {"linear1.weight", "linear2.weight"}))
    predictor.build(width)
    fill(predictor, prefixed("transform.", _as_mlp(transform)), "its propagation module does not fit the projector")
    return Heads(projector.eval(), predictor.eval(), f"PixPro's projector and propagation, with gamma {gamma:g}")


def _as_mlp(state: State) -> dict[str, Tensor]:
    """Return PixPro's 1 x 1 convolutions and BatchNorm as the tensors of an ``MLP``."""
    tensors = {}
    for name, place in _PIXPRO_LAYERS.items():
        for key, value in under(f"{name}.", state).items():
            tensors[f"layers.{place}.{key}"] = value.flatten(1) if value.dim() == 4 else value
    return tensors
