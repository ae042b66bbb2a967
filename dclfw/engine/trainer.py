"""Creating the trainer of an experiment."""

from collections.abc import Sequence
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar as AnyProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import CheckpointIO

from dclfw.base.devices import uses_cuda
from dclfw.config.experiment import Experiment, user_mistakes
from dclfw.config.merge import as_list
from dclfw.engine.hooks.checkpoints import AtomicCheckpointIO
from dclfw.engine.hooks.progress import ProgressBar
from dclfw.modules.sync_batchnorm import TimmSyncBatchNorm


def make_trainer(
    experiment: Experiment, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = (), **instead: Any
) -> Trainer:
    """Create the trainer of a built experiment, with its monitors.

    Args:
        experiment: The experiment.
        callbacks: Callbacks besides the monitors and the user's.
        loggers: Loggers besides the user's.
        instead: Arguments of the trainer that take the place of the config's.
    """
    arguments = {**experiment.trainer_arguments(), **instead}
    on_gpu = uses_cuda(arguments["accelerator"])

    all_callbacks = [*experiment.monitors(), *callbacks, *as_list(arguments["callbacks"])]
    has_bar = any(isinstance(callback, AnyProgressBar) for callback in all_callbacks)
    if arguments["enable_progress_bar"] is not False and not has_bar:
        all_callbacks.append(ProgressBar(on_gpu))

    plugins = as_list(arguments["plugins"])
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins.append(AtomicCheckpointIO())
    if arguments["sync_batchnorm"] and on_gpu:  # it does not exist on a CPU
        plugins.append(TimmSyncBatchNorm())

    all_loggers = list(loggers)
    if not isinstance(arguments["logger"], bool):
        all_loggers += as_list(arguments["logger"])

    arguments.update(callbacks=all_callbacks, logger=all_loggers or False, plugins=plugins, sync_batchnorm=False)
    with user_mistakes():
        return Trainer(**arguments)
