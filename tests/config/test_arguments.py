"""What a plugin's constructor gets, and that its saved config gives the same again and counts as no change."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import TypedDict

import pytest
import torch
import yaml
from lightning import Callback
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import Strategy
from torch import Tensor, nn

from dclfw import UserError
from dclfw.config import trust
from dclfw.config.merge import merge
from dclfw.config.objects import schema
from dclfw.config.objects.specs import built, written
from dclfw.engine.resuming import changed_settings
from dclfw.optim.optimizers import Optimizer
from dclfw.storage.format import FORMAT


@dataclasses.dataclass(frozen=True)
class Window:
    size: int = 1
    weight: float = 2.0
    folder: Path = Path()


class Range(TypedDict):
    low: int
    high: float


def small_network(width: int = 2) -> nn.Linear:
    return nn.Linear(width, 1)


WIDE = Window(5, 7.0, Path("wide"))


class Hinted:
    def __init__(
        self,
        rates: dict[int, float] | None = None,
        window: Window = WIDE,
        act: Callable[[Tensor], Tensor] = torch.relu,
        make_act: Callable[[], nn.Module] = nn.ReLU,
        layer: type[nn.Module] = nn.ReLU,
        network: nn.Module | None = None,
        stages: set[int] | None = None,
        limits: Range | None = None,
        folder: Path | None = None,
        table: Tensor | None = None,
    ):
        vars(self).update(locals())


class Unhinted:
    def __init__(self, version="1.0", mode="off", pair=(1, 2), rate=0.5):
        vars(self).update(locals())


class Filling(Unhinted):
    def __init__(self, **kwargs):
        super().__init__(**{"rate": 9.0, **kwargs})


class Defaulting(Unhinted):
    def __init__(self, **kwargs):
        kwargs.setdefault("rate", 9.0)
        super().__init__(**kwargs)


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))


def read(node, hint):
    config = {}
    merge(config, {"key": node})
    return schema.checked(config["key"], hint, "key")


def saved(node, hint):
    return yaml.safe_load(yaml.safe_dump(written(read(node, hint))))


def made_twice(node, hint):
    """Return the object of a config, and that of the config that its run saves."""
    config = saved(node, hint)
    with trust.importing_only({__name__, *trust.remembered()}):
        again = built(read(config, hint))
    return built(read(node, hint)), again


@pytest.mark.parametrize(
    ("cls", "given", "name", "expected"),
    [
        (Hinted, {"rates": {1: 2}}, "rates", {1: 2.0}),
        (Hinted, {"window.size": "3"}, "window", Window(3, 7.0, Path("wide"))),
        (Hinted, {"act": "torch.Tensor.abs"}, "act", Tensor.abs),
        (Hinted, {"act": "torch.nn.functional.gelu"}, "act", nn.functional.gelu),
        (Hinted, {"stages": ["1"]}, "stages", {1}),
        (Hinted, {"limits": {"low": "1", "high": "1e-3"}}, "limits", {"low": 1, "high": 0.001}),
        (Unhinted, {"version": "010"}, "version", "010"),
        (Unhinted, {}, "mode", "off"),
        (Unhinted, {"pair": ["1.0", 4]}, "pair", ("1.0", 4)),
        (Unhinted, {"rate": "auto"}, "rate", "auto"),
        (Filling, {"mode": "on"}, "rate", 9.0),
        (Filling, {"mode": "on"}, "mode", "on"),
        (Defaulting, {}, "rate", 9.0),
        (Defaulting, {"rate": "3"}, "rate", 3.0),
    ],
)
def test_an_argument_has_the_same_value_from_a_config_and_from_its_run(cls, given, name, expected):
    for made in made_twice(given, cls):
        assert vars(made)[name] == expected


def test_a_class_or_a_factory_is_built_where_an_object_is_asked_for():
    given = {"act": "torch.nn.GELU", "network": {"class_path": f"{__name__}.small_network", "width": "3"}}
    for made in made_twice(given, Hinted):
        assert isinstance(made.act, nn.GELU)
        assert isinstance(made.make_act(), nn.ReLU)
        assert made.network.in_features == 3


@pytest.mark.parametrize(
    ("given", "in_config"),
    [
        ({"window.size": 3}, {"window": {"size": 3, "weight": 7.0, "folder": "wide"}}),
        ({"act": "torch.nn.modules.activation.GELU"}, {"act": {"class_path": "torch.nn.GELU"}}),
        ({"stages": [3, 1, 8]}, {"stages": [8, 1, 3]}),
        ({"folder": "./a/"}, {"folder": "a"}),
        ({"table": [0.1]}, {"table": torch.tensor([0.1]).tolist()}),
    ],
)
def test_another_spelling_is_no_change(given, in_config, tmp_path):
    arguments = {"make_act": {"class_path": "torch.nn.ReLU", "init_args": {"inplace": False}}, **in_config}
    run = SimpleNamespace(config=tmp_path / "config.yaml")
    part = {"class_path": f"{__name__}.Hinted", "init_args": arguments}
    run.config.write_text(yaml.safe_dump({"format": FORMAT, "part": part}))
    assert not changed_settings(run, {"part": saved(given, Hinted)})
    other = saved({**given, "make_act": "torch.nn.Tanh"}, Hinted)
    assert list(changed_settings(run, {"part": other})) == ["part.make_act.class_path"]


def test_a_saved_config_may_name_a_default_but_nothing_else_of_its_module():
    with trust.importing_only(()):
        assert built(read({"act": "torch.relu", "layer": "torch.nn.ReLU"}, Hinted)).act is torch.relu
        for name in ("torch.tanh", "torch.Tensor.abs", "dclfw.base.files.Path.absolute"):
            with pytest.raises(UserError, match="never named"):
                read({"act": name}, Hinted)


def test_lightnings_classes_get_whole_numbers_as_keys_and_forwarded_arguments():
    for made in made_twice({"class_path": "GradientAccumulationScheduler", "scheduling": {0: 2, 4: 1}}, Callback):
        assert made.scheduling == {0: 2, 4: 1}
    averaging = read({"class_path": "WeightAveraging", "avg_fn": None, "multi_avg_fn": "torch.lerp"}, Callback)
    assert built(averaging["init_args"]) == {"avg_fn": None, "multi_avg_fn": torch.lerp}
    logger = read({"class_path": "lightning.pytorch.loggers.WandbLogger", "group": "12", "tags": "[a]"}, Logger)
    assert logger["init_args"] == {"group": "12", "tags": ["a"]}


@pytest.mark.parametrize(
    ("hint", "given", "cause"),
    [
        (Hinted, {"rates": {"a": 2}}, "rates must be"),
        (Hinted, {"stages": ["a"]}, "stages must be"),
        (Hinted, {"limits": {"low": "x", "high": 1}}, "limits must be"),
        (Hinted, {"limits": {"low": 1}}, "limits must be"),
        (Hinted, {"layer": "pathlib.Path"}, "layer must be"),
        (Hinted, {"network": "os.getcwd"}, "network must be"),
        (Callback, {"class_path": "LambdaCallback", "on_fit_start": "lightning.pytorch.Trainer"}, "must be a function"),
        (Optimizer, {"class_path": "Adam", "eps": "true"}, "eps must be"),
        (Logger, {"class_path": "lightning.pytorch.loggers.WandbLogger", "nme": "y"}, "has no 'nme'"),
        (Strategy, {"class_path": "DDPStrategy", "find_unusd": "true"}, "has no 'find_unusd'"),
    ],
)
def test_a_wrong_argument_is_refused(hint, given, cause):
    with pytest.raises(UserError, match=cause):
        read(given, hint)
