"""A request's checked settings, and the model, data and monitors that are built from them."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import yaml
from lightning import Callback, LightningDataModule, seed_everything
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from dclfw.base.devices import device_of, uses_cuda
from dclfw.base.errors import UserError
from dclfw.config import live
from dclfw.config.loading import MONITORS, SECTIONS, leaves_hold_out_open, load_config
from dclfw.config.merge import Config, as_list, escaped
from dclfw.config.objects import schema
from dclfw.config.objects.specs import Spec, built, written
from dclfw.config.request import Request
from dclfw.config.start import KeptStart
from dclfw.config.steps import SharedBatch
from dclfw.datamodules.base import DenseDataModule
from dclfw.modules.base import DenseModule
from dclfw.storage.format import FORMAT
from dclfw.strategies.base import PairStrategy
from dclfw.strategies.identity import Identity

_NOT_SAVED = ("run_dir", "ckpt_path", "accept_changes")


class Section(SimpleNamespace):
    """Settings that are read as attributes, or by a dotted key as in ``section["trainer.devices"]``."""

    def __getitem__(self, key: str) -> Any:
        return operator.attrgetter(key)(self)


class Experiment:
    """The checked settings of a request. Creating it sets the seed, and nothing is built until :meth:`build`.

    Attributes:
        checked: The settings by key. ``model`` and ``data`` are each a ``Spec`` or a live object.
        config: The same settings for reading by dotted keys, with each live object as itself.
        shared_batch: What has been chosen for the number of devices.
        kept_start: What has been chosen for a pretrained start.
        config_init: The objects that :meth:`build` has made of the settings, by key.
    """

    model: DenseModule
    datamodule: LightningDataModule
    config_init: Section

    def __init__(self, request: Request) -> None:
        self.request = request
        self.name = Path(request.configs[0]).stem if request.configs else "run"
        self.checked, given = load_config(request)
        self.shared_batch = SharedBatch(self.checked, given)
        self.kept_start = KeptStart(self.checked, given)
        self._set_seed()
        settings = live.unwrapped(self.checked)
        sections = {key: Section(**settings[key]) for key in SECTIONS}
        self.config = Section(**{**settings, **sections})

    def resolved(self) -> Config:
        """Return every setting with its value, defaults included, as ``config.yaml`` holds it."""
        saved = {key: value for key, value in self.checked.items() if key not in _NOT_SAVED}
        return {"format": FORMAT, **written(saved), **self.shared_batch.record()}

    def keep_hold_out(self, checkpoint: dict[str, Any]) -> None:
        """Hold out the images that a checkpoint's run did, unless the config says how to choose them."""
        rule = checkpoint["dclfw"]["hold_out"]
        if rule and leaves_hold_out_open(self.checked):
            self.checked["data"]["init_args"]["hold_out"] = rule

    def device(self) -> torch.device:
        """Return the device for work that is done before there is a trainer, or without one."""
        return device_of("cuda" if uses_cuda(self.config["trainer.accelerator"]) else "cpu")

    def trainer_plugins(self) -> list[Any]:
        """Create the plugins that the config gives the trainer."""
        return as_list(built(self.checked["trainer"]["plugins"]))

    def build(self) -> tuple[DenseModule, LightningDataModule]:
        """Create the model, the data and the monitors, and look for the images."""
        # Constructors draw random numbers, so this order is part of what a seed means.
        trainer = Section(**built(self.checked["trainer"]))
        self.model = built(self.checked["model"])
        self.datamodule = built(self.checked["data"])
        others = {key: built(Spec(cls, self.checked[key])) for key, cls in SECTIONS.items() if key != "trainer"}
        self.config_init = Section(trainer=trainer, model=self.model, data=self.datamodule, **others)
        if isinstance(self.datamodule, DenseDataModule):
            self.datamodule.work_device = self.device()
            self.datamodule.check()
        self.model.fit_to(self.datamodule)
        return self.model, self.datamodule

    def strategy(self) -> PairStrategy:
        """Create the main term's strategy alone."""
        model = self.checked["model"]
        if isinstance(model, live.Live):
            return model.value.main_strategy
        strategy = model["init_args"].get("strategy")
        return Identity() if strategy is None else built(strategy)

    def make(self, value: Any, hint: Any) -> Any:
        """Create the object that one value of ``checked`` describes."""
        return schema.instantiated(value, hint)

    def trainer_arguments(self) -> dict[str, Any]:
        """Return the arguments that a built experiment's config gives the trainer."""
        return dict(vars(self.config_init["trainer"]))

    def monitors(self) -> list[Callback]:
        """Return a built experiment's monitors."""
        return [self.config_init[key] for key in MONITORS]

    def _set_seed(self) -> None:
        """Seed every generator, and record the seed. True leaves its choice to Lightning, and false sets none."""
        seed = self.checked["seed_everything"]
        if seed is False:
            return
        with user_mistakes():
            self.checked["seed_everything"] = seed_everything(None if seed is True else seed, workers=True)


def dump(settings: Config) -> str:
    """Return YAML that gives ``settings`` again when it is read as a config."""
    return yaml.safe_dump(escaped(settings), sort_keys=False, allow_unicode=True)


@contextmanager
def user_mistakes() -> Iterator[None]:
    """Turn Lightning's or a constructor's complaint about a value into a ``UserError``."""
    try:
        yield
    except UserError:
        raise
    except (MisconfigurationException, ValueError) as error:
        raise UserError(str(error)) from error
