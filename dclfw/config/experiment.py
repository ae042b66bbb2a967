"""The LightningCLI that builds a config's model, data and trainer."""

import argparse
import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from lightning import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import ProgressBar as AnyProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.utilities.exceptions import MisconfigurationException

import dclfw
from dclfw.base.errors import UserError
from dclfw.base.type_hints import parameters_of
from dclfw.config import live, schema
from dclfw.config.loading import MONITORS, SCALARS, leaves_hold_out_open, load_config, uses_cuda
from dclfw.config.merge import Config, as_list, escaped
from dclfw.config.request import Request
from dclfw.config.trust import importing_only
from dclfw.core.types import MAIN_TERM
from dclfw.datamodules.base import DenseDataModule
from dclfw.engine.hooks.checkpoints import AtomicCheckpointIO
from dclfw.engine.hooks.progress import ProgressBar
from dclfw.loggers.wandb_logger import WandbOptions
from dclfw.modules.dense_contrast import DenseContrast
from dclfw.modules.sync_batchnorm import TimmSyncBatchNorm
from dclfw.storage.checkpoint import began_in_first_release
from dclfw.storage.format import FORMAT
from dclfw.strategies.base import PairStrategy

_NOT_SAVED = ("run_dir", "ckpt_path", "accept_changes")
_SET_SINCE = {"antialias": True, "zero_init_last": True, "freeze_fully": False, "decay_also": None}
_PRIVATE_PATH = re.compile(r"class_path: dclfw\.[\w.]+\.(\w+)$", re.MULTILINE)


class Experiment(LightningCLI):
    """The checked settings of a request. Nothing is built until :meth:`build` and :meth:`make_trainer`."""

    model: DenseContrast

    def __init__(self, request: Request) -> None:
        self.request = request
        self.name = Path(request.configs[0]).stem if request.configs else "run"
        self.checked, self._named = (
            load_config(request),
            {key.replace(".init_args", "") for key, _ in request.overrides},
        )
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
        if (rule := checkpoint["dclfw"].get("hold_out", "position")) and leaves_hold_out_open(self.checked):
            self.config["data.init_args.hold_out"] = rule

    def as_of(self, checkpoint: dict[str, Any]) -> "Experiment":
        """For a run that began in the first release, leave out what recipes have set since, unless a flag sets it."""
        if not began_in_first_release(checkpoint):
            return self
        then = Experiment(self.request._replace(overrides=[("overlays", False), *self.request.overrides]))
        then._keep_defaults()
        return then

    def _keep_defaults(self) -> None:
        for key in self.config.keys():  # noqa: SIM118
            if (name := key.rpartition(".")[2]) in _SET_SINCE and key.replace(".init_args", "") not in self._named:
                self.config[key] = _SET_SINCE[name]
        for term, settings in (self.config.get("model.init_args.terms") or {}).items():
            head = settings.get("init_args.projector.init_args") if hasattr(settings, "get") else None  # or it is live
            if "freeze_fully" in (head or {}):
                head["freeze_fully"] &= f"model.terms.{term}.projector.freeze_fully" in self._named  # type: ignore[index]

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

    def make_trainer(self, callbacks: Sequence[Callback], loggers: Sequence[Logger], **instead: Any) -> Trainer:
        """Create the trainer with its monitors, and with these callbacks and loggers besides the user's.

        The arguments in ``instead`` take the place of the config's.
        """
        settings = vars(self.config_init["trainer"])
        settings.update({key: self._made(items, key) for key, items in self._lists.items()}, **instead)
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
