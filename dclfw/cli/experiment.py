"""The LightningCLI that builds a config's model, data and trainer."""

import argparse
import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import yaml
from lightning import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import ProgressBar as AnyProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.utilities.exceptions import MisconfigurationException

import dclfw
from dclfw.callbacks.checkpoints import AtomicCheckpointIO
from dclfw.callbacks.progress import ProgressBar
from dclfw.callbacks.wandb_logger import WandbOptions
from dclfw.checkpoint import FORMAT
from dclfw.cli.config import MONITORS, uses_cuda
from dclfw.cli.merge import Config, as_list
from dclfw.cli.trust import importing_only
from dclfw.datamodules.base import DenseDataModule
from dclfw.errors import UserError
from dclfw.modules.dense_contrast import DenseContrast
from dclfw.modules.sync_batchnorm import TimmSyncBatchNorm

_NOT_SAVED = ("run_dir", "ckpt_path")
_PRIVATE_PATH = re.compile(r"class_path: dclfw\.[\w.]+\.(\w+)$", re.MULTILINE)


class Experiment(LightningCLI):
    """Parses a config from :func:`load_config`. Nothing is built until :meth:`build` and :meth:`make_trainer`."""

    model: DenseContrast

    def __init__(self, config: Config) -> None:
        config = copy.deepcopy(config)
        with user_mistakes(), importing_only(config.pop("importable")):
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
        parser.add_argument("--run_dir", type=str | None, default=None)
        parser.add_argument("--ckpt_path", type=str | None, default=None)
        parser.add_argument("--init_from", type=str | None, default=None)
        parser.add_argument("--checkpoint_minutes", type=float, default=30.0)
        parser.add_argument("--compile", type=bool, default=False)
        parser.add_argument("--plugins", type=list[str], default=[])
        parser.add_class_arguments(WandbOptions, "wandb")
        for key, monitor in MONITORS.items():
            parser.add_class_arguments(monitor, key)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parser.parse_object(args)

    def instantiate_classes(self) -> None:
        """Put off until :meth:`build`."""

    def resolved(self) -> Config:
        """Every setting with its value, defaults included, as ``config.yaml`` holds it."""
        text = self.parser.dump(self.config, skip_none=False, skip_validation=True)
        settings = yaml.safe_load(_PRIVATE_PATH.sub(_public_path, text))
        return {"format": FORMAT, **{key: value for key, value in settings.items() if key not in _NOT_SAVED}}

    def build(self) -> None:
        """Create the model, the data and the monitors, and look for the images."""
        with user_mistakes():
            self.config_init = self.parser.instantiate(self.config)
        self.model, self.datamodule = self.config_init["model"], self.config_init["data"]
        if isinstance(self.datamodule, DenseDataModule):
            self.datamodule.check()

    def make_trainer(self, callbacks: Sequence[Callback], loggers: Sequence[Logger]) -> Trainer:
        """The configured trainer with its monitors, and with these callbacks and loggers besides the user's."""
        settings = vars(self.config_init["trainer"])
        own_callbacks, plugins = as_list(settings["callbacks"]), as_list(settings["plugins"])
        callbacks = [*(self.config_init[key] for key in MONITORS), *callbacks, *own_callbacks]
        if settings["enable_progress_bar"] is not False and not any(isinstance(c, AnyProgressBar) for c in callbacks):
            callbacks.append(ProgressBar(uses_cuda(settings)))
        if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
            plugins.append(AtomicCheckpointIO())
        if settings["sync_batchnorm"] and uses_cuda(settings):  # it does not exist on a CPU
            plugins.append(TimmSyncBatchNorm())
        own_loggers = [] if isinstance(settings["logger"], bool) else as_list(settings["logger"])
        with user_mistakes():
            self.trainer = self.instantiate_trainer(
                callbacks=callbacks, logger=[*loggers, *own_loggers] or False, plugins=plugins, sync_batchnorm=False
            )
        return self.trainer


def dump(settings: Config) -> str:
    """YAML that gives ``settings`` again when it is read as a config."""
    return yaml.safe_dump(_escaped(settings), sort_keys=False, allow_unicode=True)


def _public_path(match: re.Match[str]) -> str:
    """A built-in class is saved by its public name, so that a config outlives the file that the class is in today."""
    return f"class_path: dclfw.{match[1]}" if match[1] in dir(dclfw) else match[0]


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return value.replace("${", r"\${") if isinstance(value, str) else value


@contextmanager
def user_mistakes() -> Iterator[None]:
    """While settings are parsed and handed to constructors, a complaint about a value is the user's to mend."""
    try:
        yield
    except (argparse.ArgumentError, MisconfigurationException, ValueError) as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, UserError):
            cause = cause.__cause__
        raise UserError(str(cause or error).replace("init_args.", "")) from error
