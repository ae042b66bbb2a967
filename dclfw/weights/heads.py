"""Rebuilding the heads that a file's patch loss was computed through."""

from typing import Any, NamedTuple

from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.core.types import MAIN_TERM
from dclfw.heads.base import Head
from dclfw.heads.mixing import Propagation
from dclfw.heads.mlp import MLP
from dclfw.weights.spec import build_part
from dclfw.weights.stored import State, Stored, fill, prefixed, under


class Heads(NamedTuple):
    projector: Head
    predictor: Head
    description: str


def load_heads(stored: Stored, width: int) -> Heads:
    """The projector and the predictor over a last map of this width. Raises a ``UserError`` that says why not."""
    if stored.model is not None:
        return _of_run(stored.model["init_args"], under(f"terms.{MAIN_TERM}.", stored.heads), width)
    first = stored.heads.get("projector.linear1.weight")
    if first is None:
        raise UserError("the model has no heads that dclfw can rebuild")
    if first.dim() != 4:  # SoCo's, which has PixPro's names but linear layers
        raise UserError("its heads work on regions, not on the backbone's patches")
    return _of_pixpro(stored.heads, width)


def _of_run(arguments: dict[str, Any], state: State, width: int) -> Heads:
    sampler = arguments.get("sampler") or {}
    pooled = arguments.get("pool") or sampler.get("class_path") == "dclfw.PooledSampler"
    if pooled or sampler.get("init_args", {}).get("level", -1) != -1 or under("sampler.", state):
        raise UserError("its heads do not work on the patches of the backbone's last map")
    defaults = {"projector": {"class_path": "dclfw.MLP", "init_args": {"hidden": [2048]}}, "predictor": None}
    heads = []
    for name, default in defaults.items():
        spec = arguments.get(name) or default
        heads.append(Head() if spec is None else build_part(spec, Head, f"its {name}"))
        width = heads[-1].build(width)
        fill(heads[-1], under(f"{name}.", state), f"its {name} does not fit the backbone")
    predictor = " and predictor" if arguments.get("predictor") else ""
    return Heads(heads[0].eval(), heads[1].eval(), f"the run's projector{predictor}")


def _of_pixpro(state: State, width: int) -> Heads:
    layers = _mlp(under("projector.", state))
    projector = MLP(len(layers.get("layers.3.weight", [0])), [len(layers["layers.0.weight"])])
    width = projector.build(width)
    fill(projector, layers, "its projector does not fit the backbone")

    transform = under("value_transform.", state)
    if "weight" in transform:
        transform = {f"linear1.{key}": value for key, value in transform.items()}
    # Released files do not hold their options, and were trained with 2.
    gamma = float(state.get("gamma", 2))
    predictor = Propagation(gamma, layers=("linear1.weight" in transform) + ("linear2.weight" in transform))
    predictor.build(width)
    fill(predictor, prefixed("transform.", _mlp(transform)), "its propagation module does not fit the projector")
    return Heads(projector.eval(), predictor.eval(), f"PixPro's projector and propagation, with gamma {gamma:g}")


def _mlp(state: State) -> dict[str, Tensor]:
    """PixPro's 1 x 1 convolutions and BatchNorm as the tensors of an ``MLP``."""
    return {
        f"layers.{index}.{key}": value.flatten(1) if value.dim() == 4 else value
        for index, name in ((0, "linear1"), (1, "bn1"), (3, "linear2"))
        for key, value in under(f"{name}.", state).items()
    }
