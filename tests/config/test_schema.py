"""Reading a config's values by the hints of classes that are not dclfw's."""

import dataclasses
import enum
import math
import signal
import sys
from collections.abc import Callable, Iterable
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pytest
import torch
import yaml
from torch import nn

import dclfw
from dclfw import UserError
from dclfw.config.experiment import Experiment
from dclfw.config.objects import schema
from dclfw.config.objects.specs import written
from dclfw.config.registry import load_plugins
from dclfw.config.request import Request


class Shape(enum.Enum):
    ROUND = 1


@dataclasses.dataclass
class Box:
    width: float
    height: int = 2


class Point(NamedTuple):
    x: int
    y: int


class FourAtATime(dclfw.SyntheticData):
    def __init__(self, shape: Shape = Shape.ROUND, **kwargs: Any):
        super().__init__(0.25, batch_size=4, **kwargs)
        self.shape = shape


@pytest.mark.parametrize(
    ("hint", "given", "expected"),
    [
        (float, "1e-3", 0.001),
        (float | None, 2, 2.0),
        (int | float, "1.0", 1.0),
        (int | None, "null", None),
        (str | None, "12", "12"),
        (bool | int, "True", True),
        (int | Literal["all"], "all", "all"),
        (tuple[int, float], "[1, 2]", (1, 2.0)),
        (set[int], [1, 2], {1, 2}),
        (dict[str, Any], {"depth": "2", "pool": "avg"}, {"depth": 2, "pool": "avg"}),
        (Path, "a/b", Path("a/b")),
        (Shape | None, "ROUND", Shape.ROUND),
        (timedelta, "1 day, 0:30:00", timedelta(days=1, minutes=30)),
        (torch.dtype, "torch.float16", torch.float16),
        (torch.device, "cpu", torch.device("cpu")),
        (Callable[[float], float], "math.sqrt", math.sqrt),
        (type[nn.Module], "torch.nn.ReLU", nn.ReLU),
        (nn.Module | str, "my_pairs_absent.a1", "my_pairs_absent.a1"),
        (Box, {"width": "1"}, Box(1.0)),
        (Point, [1, 2], Point(1, 2)),
        ("NotImported", "3", 3),
    ],
    ids=str,
)
def test_a_value_is_read_by_its_hint_and_again_from_what_is_saved(hint, given, expected, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    saved = yaml.safe_load(yaml.safe_dump(written(schema.checked(given, hint, "key"))))
    for value in (given, saved):
        made = schema.instantiated(value, hint)
        assert (made, type(made)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("hint", "given"),
    [
        (int, 2.0),
        (int, True),
        (bool, 1),
        (str, 12),
        (Shape, "SQUARE"),
        (set[str], "ab"),
        (torch.Tensor, [[1], [1, 2]]),
        (timedelta, "soon"),
        (torch.dtype, "torch.relu"),
        (nn.Module, "NoSuchLayer"),
        (list[int], [1, "x"]),
    ],
    ids=str,
)
def test_a_value_that_means_nothing_under_its_hint_is_refused(hint, given):
    with pytest.raises(UserError, match=r"^key must be"):
        schema.checked(given, hint, "key")


def test_a_class_is_built_or_bound_as_a_callable_hint_asks():
    activation = schema.instantiated({"class_path": "torch.nn.LeakyReLU", "negative_slope": "0.5"}, Callable)
    assert activation(torch.tensor(-1.0)) == -0.5
    hint = Callable[[Iterable[torch.Tensor]], torch.optim.Optimizer]
    make = schema.instantiated({"class_path": "torch.optim.SGD", "init_args": {"lr": 0.25}}, hint)
    assert make([torch.zeros(1)]).defaults["lr"] == 0.25


def test_a_plugin_may_fill_in_its_parents_arguments_and_have_any_default():
    experiment = Experiment(Request.of((), {"data": "FourAtATime", "model.encoder": "PixelViT"}))
    saved = experiment.resolved()["data"]["init_args"]
    assert saved["val_size"] == 256
    assert not saved.keys() & {"noise", "batch_size", "shape"}
    _, data = experiment.build()
    assert (data.batch_size, data.shape) == (4, Shape.ROUND)


def test_lightnings_classes_are_built_from_flags():
    overrides = {
        "trainer.callbacks": [{"class_path": "Timer", "duration": "00:00:01:00"}],
        "trainer.plugins": {"class_path": "SLURMEnvironment", "requeue_signal": "SIGUSR2"},
        "trainer.strategy": {"class_path": "DDPStrategy", "dict_kwargs": {"static_graph": True}},
        "trainer.strategy.find_unused_parameters": "true",
        "trainer.profiler": "SimpleProfiler",
        "trainer.profiler.extended": "false",
    }
    experiment = Experiment(Request.of("synthetic", overrides))
    experiment.build()
    trainer = experiment.trainer_arguments()
    assert trainer["callbacks"][0].time_remaining() == 60
    assert experiment.trainer_plugins()[0].requeue_signal is signal.SIGUSR2
    assert trainer["strategy"]._ddp_kwargs == {"find_unused_parameters": True, "static_graph": True}
    assert trainer["profiler"].extended is False


def test_parts_are_built_in_the_order_of_the_parameters_whatever_that_of_the_config():
    parts = {"model.projector": "MLP(8)", "model.encoder": "PixelViT", "data": "SyntheticData", "seed_everything": 3}
    model, _ = Experiment(Request.of((), parts)).build()
    torch.manual_seed(3)
    by_hand = dclfw.SpectralContrast(dclfw.PixelViT(), projector=dclfw.MLP(8))
    torch.testing.assert_close(model.state_dict(), by_hand.state_dict(), rtol=0, atol=0)


def test_loading_the_parts_leaves_the_packages_submodules_alone(monkeypatch):
    asked = []
    import_on_first_use = dclfw.__getattr__
    monkeypatch.setattr(dclfw, "__getattr__", lambda name: asked.append(name) or import_on_first_use(name))
    monkeypatch.delitem(vars(dclfw), "runs", raising=False)
    load_plugins([])
    assert "runs" not in asked
