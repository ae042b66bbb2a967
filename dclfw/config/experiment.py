"""The LightningCLI that builds a config's model, data and trainer."""

import argparse
import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning import Callback, LightningDataModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

import dclfw
from dclfw.base.devices import device_of, uses_cuda
from dclfw.base.errors import UserError
from dclfw.base.type_hints import parameters_of
from dclfw.config import live, schema
from dclfw.config.loading import MONITORS, SCALARS, leaves_hold_out_open, load_config
from dclfw.config.merge import Config, as_list, escaped
from dclfw.config.request import Request
from dclfw.config.trust import importing_only
from dclfw.core.types import MAIN_TERM
from dclfw.datamodules.base import DenseDataModule
from dclfw.loggers.wandb_logger import WandbOptions
from dclfw.modules.dense_contrast import DenseContrast
from dclfw.storage.format import FORMAT
from dclfw.strategies.base import PairStrategy

_NOT_SAVED = ("run_dir", "ckpt_path", "accept_changes")
_PRIVATE_PATH = re.compile(r"class_path: dclfw\.[\w.]+\.(\w+)$", re.MULTILINE)


class Experiment(LightningCLI):
    """The checked settings of a request. Nothing is built until :meth:`build`."""

    model: DenseContrast

    def __init__(self, request: Request) -> None:
        self.request = request
        self.name = Path(request.configs[0]).stem if request.configs else "run"
        self.checked = load_config(request)
        # The parser would copy the items of a list, so the trainer's live callbacks and loggers stay away from it.
        trainer = self.checked["trainer"]
        mixed = [key for key, value in trainer.items() if isinstance(value, list) and any(live.places(value))]
        self._lists = {key: trainer.pop(key) for key in mixed}
        config = live.unwrapped(self.checked)
        self._importable, self._dumps = config.pop("importable"), dict[str, Config]()
        with self._guarded():
            super().__init__(
                DenseContrast,
                LightningDataModule,
                subclass_mode_model=True,
                subclass_mode_data=True,
                args=config,
                run=False,
                seed_everything_default=0,
                trainer_defaults={"enable_model_summary": False, "log_every_n_steps": 10},
                parser_kwargs={"exit_on_error": False},
                save_config_callback=None,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for key, (hint, default) in SCALARS.items():
            parser.add_argument(f"--{key}", type=hint, default=default)
        parser.add_class_arguments(WandbOptions, "wandb")
        for key, monitor in MONITORS.items():
            parser.add_class_arguments(monitor, key)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parser.parse_object(args)

    def instantiate_classes(self) -> None:
        """Put off until :meth:`build`."""

    def resolved(self) -> Config:
        """Return every setting with its value, defaults included, as ``config.yaml`` holds it."""
        config = live.put(self.config.clone(), self.checked, lambda found: live.MARK)
        if (key := repr(config)) not in self._dumps:  # a dump is slow, and a run asks three times
            with self._guarded():
                text = self.parser.dump(config, skip_unset=False, skip_validation=True)
            self._dumps[key] = yaml.safe_load(_PRIVATE_PATH.sub(_public_path, text))
        settings = live.put(copy.deepcopy(self._dumps[key]), self.checked, live.record)
        settings["trainer"] |= live.put(copy.deepcopy(self._lists), self._lists, live.record)
        return {"format": FORMAT, **{key: value for key, value in settings.items() if key not in _NOT_SAVED}}

    def keep_hold_out(self, checkpoint: dict[str, Any]) -> None:
        """Hold out the images that a checkpoint's run did, unless the config says how to choose them."""
        if (rule := checkpoint["dclfw"]["hold_out"]) and leaves_hold_out_open(self.checked):
            self.config["data.init_args.hold_out"] = rule

    def device(self) -> torch.device:
        """Return the device for work that is done before there is a trainer, or without one."""
        return device_of("cuda" if uses_cuda(self.config["trainer.accelerator"]) else "cpu")

    def trainer_plugins(self) -> list[Any]:
        """Create the plugins that the config gives the trainer."""
        given = self._lists.get("plugins", self.checked["trainer"].get("plugins"))
        return self._made(as_list(given), "plugins")

    def build(self) -> tuple[DenseContrast, LightningDataModule]:
        """Create the model, the data and the monitors, and look for the images."""
        with self._guarded():
            self.config_init = self.parser.instantiate(self.config)
        self.model, self.datamodule = self.config_init["model"], self.config_init["data"]
        if isinstance(self.datamodule, DenseDataModule):
            self.datamodule.work_device = self.device()
            self.datamodule.check()
        self.model.fit_to(self.datamodule)
        return self.model, self.datamodule

    def strategy(self) -> PairStrategy:
        """Create the main term's strategy alone."""
        model = self.checked["model"]
        if isinstance(model, live.Live):
            return model.value.terms[MAIN_TERM].strategy
        return self.make(model["init_args"].get("strategy") or {"class_path": "dclfw.Identity"}, PairStrategy)

    def make(self, value: Any, hint: Any) -> Any:
        """Create the object that one value of ``checked`` describes."""
        with self._guarded():
            return schema.instantiated(value, hint)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Hold a saved config to its imports. The parser looks at the classes in an untyped value each time anew."""
        with user_mistakes(), importing_only(self._importable):
            yield

    def _made(self, items: Sequence[Any], key: str) -> list[Any]:
        hint = parameters_of(Trainer)[key].annotation
        return [item.value if isinstance(item, live.Live) else self.make([item], hint)[0] for item in items]

    def trainer_arguments(self) -> dict[str, Any]:
        """Return the arguments that a built experiment's config gives the trainer, with its live objects."""
        live_lists = {key: self._made(items, key) for key, items in self._lists.items()}
        return {**vars(self.config_init["trainer"]), **live_lists}

    def monitors(self) -> list[Callback]:
        """Return a built experiment's monitors."""
        return [self.config_init[key] for key in MONITORS]


def dump(settings: Config) -> str:
    """Return YAML that gives ``settings`` again when it is read as a config."""
    return yaml.safe_dump(escaped(settings), sort_keys=False, allow_unicode=True)


def _public_path(match: re.Match[str]) -> str:
    """Save a built-in class by its public name, so that a config outlives the file that the class is in today."""
    return f"class_path: dclfw.{match[1]}" if match[1] in dir(dclfw) else match[0]


@contextmanager
def user_mistakes() -> Iterator[None]:
    """Turn a parser's or a constructor's complaint about a value into a ``UserError``."""
    try:
        yield
    except (argparse.ArgumentError, MisconfigurationException, ValueError) as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, UserError):
            cause = cause.__cause__
        raise UserError(str(cause or error).replace("init_args.", "")) from error
