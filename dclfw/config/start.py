"""Giving a run that starts from trained weights the fine-tuning that keeps them."""

from typing import Any

import torch
from torch import nn

from dclfw.base.type_hints import parameters_of
from dclfw.config.given import Given
from dclfw.config.live import Live
from dclfw.config.merge import Config
from dclfw.config.objects.specs import Spec, built
from dclfw.config.processes import process_count
from dclfw.data.contract import HasBatchSize
from dclfw.encoders.base import Encoder
from dclfw.encoders.module import ModuleEncoder
from dclfw.modules.tuned import TunedModule
from dclfw.optim import keeping
from dclfw.optim.fine_tuning import FineTuning
from dclfw.optim.optimizers import AdamW, Optimizer
from dclfw.optim.schedule import Schedule
from dclfw.optim.torch_optim import as_optimizer, as_schedule
from dclfw.weights.load import UNTRAINED

_TUNING = "model.fine_tuning"
_CHOSEN_ARGUMENTS = ("rate", "head_warmup", "freeze_batchnorm")


class KeptStart:
    """Sets ``model.fine_tuning`` for an encoder that starts from trained weights.

    Unless the user gave a rate, the encoder gets one that keeps its weights. A recipe's own rate stays only where it
    was tuned for such a start. BatchNorm keeps its statistics at any rate that is not one for training from scratch.

    Args:
        checked: The checked config, which is changed in place.
        given: What the user gave.
    """

    def __init__(self, checked: Config, given: Given) -> None:
        self._checked = checked
        self._given = given
        self._notes: list[str] = []
        model = checked["model"]
        self._arguments: Config = model["init_args"] if isinstance(model, Spec) else {}
        self._stated = self._arguments.get("fine_tuning")
        is_turned_off = self._stated is None and _TUNING in given
        self._applies = isinstance(model, Spec) and "fine_tuning" in parameters_of(model.target) and not is_turned_off
        if self._applies and _starts_trained(checked["init_from"], self._arguments.get("encoder")):
            self._choose()
        elif isinstance(model, Live) and isinstance(model.value, TunedModule):
            self._tell_live_model(model)

    def notes(self) -> list[str]:
        """Return a line on the rate, if one has been chosen."""
        return self._notes

    def follow(self, checkpoint: dict[str, Any]) -> None:
        """Take what a checkpoint's run had, in place of what has been chosen. Going on from it is no new start."""
        self._notes = []
        model = self._checked["model"]
        if isinstance(model, Live) and isinstance(model.value, TunedModule):
            model.value.follow_tuning(checkpoint)
        if not self._applies:
            return
        self._arguments["fine_tuning"] = self._stated
        saved = keeping.saved_tuning(checkpoint)
        if saved is not None:
            names = [name for name in _CHOSEN_ARGUMENTS if name != "rate" or not self._has_users_rate()]
            self._fill({name: saved[name] for name in names if name in saved})

    def _tell_live_model(self, model: Live) -> None:
        """Have a live model choose now, as it would when training begins, so that ``config.yaml`` holds its choice."""
        start = self._checked["init_from"]
        if keeping.is_trained(model.value.encoder) if start is None else not start.startswith(UNTRAINED):
            model.value.keep_start(self._global_batch())

    def _choose(self) -> None:
        optimizer = self._optimizer()
        peak = optimizer.peak_lr(self._global_batch())
        if self._has_users_rate():
            # At a rate for training from scratch, the start's statistics would not fit the weights for long.
            if self._stated is None and keeping.is_gentle(optimizer, self._global_batch()):
                self._fill({})
            return
        if self._stated_arguments().get("lora_rank") or self._is_tuned(optimizer, peak):
            return
        share = keeping.keeping_share(optimizer, self._global_batch())
        chosen = {"rate": share}
        if not self._is_for_trained_weights():
            chosen["head_warmup"] = keeping.HEAD_WARMUP
        self._fill(chosen)
        if share < 1:
            self._notes = [keeping.rate_note(share, peak)]

    def _has_users_rate(self) -> bool:
        optimizer = self._arguments.get("optimizer")
        settings = self._optimizer()
        if isinstance(optimizer, Live) and "lr" in settings.arguments():
            return True
        if "model.optimizer.lr" in self._given or self._is_users("rate"):
            return True
        return keeping.has_own_rate(settings, as_schedule(built(self._arguments.get("schedule")) or Schedule()))

    def _is_for_trained_weights(self) -> bool:
        """Tell whether the recipe is one for a pretrained start, as those are that have a fine-tuning."""
        return any(self._given.in_recipe(f"{_TUNING}.{name}") is not None for name in parameters_of(FineTuning))

    def _is_tuned(self, optimizer: Optimizer, peak: float) -> bool:
        """Tell whether the rate is that of a recipe for trained weights, and suits this kind of encoder."""
        if not (self._is_for_trained_weights() and self._given.is_recipes("model.optimizer.lr")):
            return False
        if peak < optimizer.scratch_lr(batchnorm=False):
            return True
        if peak >= optimizer.scratch_lr(batchnorm=True):
            return False
        encoder = self._arguments.get("encoder")
        name = encoder["init_args"].get("name") if isinstance(encoder, Spec) else None
        has_own_student = name is not None and name == self._given.in_recipe("model.encoder.name")
        return has_own_student or keeping.has_batchnorm(_trial_encoder(encoder))

    def _optimizer(self) -> Optimizer:
        return as_optimizer(built(self._arguments.get("optimizer")) or AdamW())

    def _global_batch(self) -> int:
        data = self._checked["data"]
        if isinstance(data, Spec):
            batch_size = data.arguments().get("batch_size")
        else:
            batch_size = data.value.batch_size if isinstance(data.value, HasBatchSize) else None
        trainer = self._checked["trainer"]
        return (batch_size or 1) * process_count(trainer) * trainer["accumulate_grad_batches"]

    def _stated_arguments(self) -> dict[str, Any]:
        """Return the arguments of the fine-tuning as the config had it."""
        if isinstance(self._stated, Live):
            return self._stated.value.arguments()
        return {} if self._stated is None else self._stated["init_args"]

    def _is_users(self, name: str) -> bool:
        if isinstance(self._stated, Live):
            return name in self._stated_arguments()
        return f"{_TUNING}.{name}" in self._given

    def _fill(self, chosen: dict[str, Any]) -> None:
        """Give the model a fine-tuning with those of the ``chosen`` arguments that the user has left open."""
        cls = FineTuning
        if self._stated is not None:
            cls = type(self._stated.value) if isinstance(self._stated, Live) else self._stated.target
        added = {
            name: value for name, value in chosen.items() if name in parameters_of(cls) and not self._is_users(name)
        }
        if added or self._stated is None:
            self._arguments["fine_tuning"] = Spec(cls, {**self._stated_arguments(), **added})


def _starts_trained(init_from: str | None, encoder: Spec | Live | None) -> bool:
    """Tell whether a config's encoder begins with trained weights. Only a user's own network is built to find out."""
    if init_from is not None:
        return not init_from.startswith(UNTRAINED)
    if encoder is None:
        return False
    if isinstance(encoder, Spec) and isinstance(encoder.target, type) and issubclass(encoder.target, Encoder):
        stated = encoder.arguments().get("pretrained")
        if stated is not None or not issubclass(encoder.target, ModuleEncoder):
            return bool(stated)
    return keeping.is_trained(_trial_encoder(encoder, with_weights=True))


def _trial_encoder(encoder: Spec | Live | None, with_weights: bool = False) -> nn.Module:
    """Return the network that a config describes, without drawing from the run's random numbers."""
    if isinstance(encoder, Spec) and not with_weights and encoder["init_args"].get("pretrained"):
        encoder = Spec(encoder.target, {**encoder["init_args"], "pretrained": False})
    with torch.random.fork_rng(devices=[]):
        return Encoder() if encoder is None else built(encoder)
