"""The fine-tuning that is in force for a module's encoder, and what may still harm a pretrained start."""

from collections.abc import Mapping
from typing import Any

import torch

from dclfw.base.errors import log
from dclfw.modules.base import DenseModule
from dclfw.optim import keeping
from dclfw.optim.fine_tuning import FineTuning
from dclfw.optim.optimizers import SGD


class TunedModule(DenseModule):
    """Holds an encoder's ``fine_tuning``. A module that was made by hand and given no rate chooses one itself.

    A config states every argument, so for its module the choice is made in ``config/start.py``.
    """

    _chooses_tuning: bool
    _has_chosen_tuning = False

    def configure_optimizers(self) -> Any:
        if self._chooses_tuning and keeping.is_trained(self.encoder):
            global_batch = self._global_batch(self._stated_batch_size())
            share = self.keep_start(global_batch)
            if share < 1 and self.trainer.is_global_zero:
                log.info("%s", keeping.rate_note(share, self.optimizer_settings.peak_lr(global_batch)))
        return super().configure_optimizers()

    def keep_start(self, global_batch: int) -> float:
        """Take the fine-tuning that keeps trained weights, unless a rate was given. Return the share that is chosen."""
        if not self._chooses_tuning:
            return 1
        share = keeping.keeping_share(self.optimizer_settings, global_batch)
        self._use_tuning({"rate": share, "head_warmup": keeping.HEAD_WARMUP})
        return share

    def follow_tuning(self, checkpoint: dict[str, Any]) -> None:
        """Take the fine-tuning of a checkpoint's run, if the module would otherwise choose one."""
        if self._chooses_tuning:
            self._use_tuning(keeping.saved_tuning(checkpoint))
            self._chooses_tuning = False

    def risk_to_start(self) -> str | None:
        """Say what is wrong if the encoder was given a rate that is meant for a random start."""
        if self._applied_tuning is not None and self._applied_tuning.lora_rank:
            return None
        is_sgd = isinstance(self.trainer.optimizers[0], torch.optim.SGD)  # which a user's function may have made
        kind = SGD() if is_sgd else self.optimizer_settings
        rate = self._peak_rate(self.encoder.model)
        if rate < kind.scratch_lr(keeping.has_batchnorm(self.encoder)):
            return None
        risk = f"the encoder's learning rate, {rate:.2g}, is one for training from scratch"
        if kind.keeping_lr is None:
            return risk
        return f"{risk}. Pretrained weights are kept at {kind.keeping_lr:g}, which they get if no rate is given"

    def likely_harm(self) -> str:
        """Say what most likely made the run end below its pretrained start."""
        if risk := self.risk_to_start():
            return risk
        holds_statistics = self._applied_tuning is not None and self._applied_tuning.freeze_batchnorm
        if keeping.has_batchnorm(self.encoder) and not holds_statistics:
            return "BatchNorm's statistics have followed the small crops. Keep them with --model.fine_tuning FineTuning"
        return (
            "these pairs and this loss teach less than the weights already knew. Try the recipes `adapt` and "
            "`distill`, or a lower learning rate"
        )

    def _take_tuning(self, tuning: FineTuning | None, is_turned_off: bool) -> None:
        """Keep the constructor's fine-tuning, and find out whether the encoder's rate is still open."""
        self.fine_tuning = tuning
        self._applied_tuning: FineTuning | None = None  # `fine_tuning`, while it is in force
        self._stated_tuning = {} if tuning is None else tuning.arguments()
        if tuning is None:
            is_open = not is_turned_off
        else:
            is_open = type(tuning) is FineTuning and not self._stated_tuning.keys() & {"rate", "lora_rank"}
        has_lr = "lr" in self.optimizer_settings.arguments()
        has_own_rate = keeping.has_own_rate(self.optimizer_settings, self.schedule)
        self._chooses_tuning = is_open and not has_lr and not has_own_rate

    def _use_tuning(self, chosen: dict[str, Any] | None) -> None:
        """Take a fine-tuning with these arguments besides the user's."""
        awaits_setup = bool(self._stated_tuning) and self._applied_tuning is None  # which may have layers to freeze
        if chosen is None and not self._stated_tuning:
            self.fine_tuning = None
        else:
            self.fine_tuning = FineTuning(**{**(chosen or {}), **self._stated_tuning})
        if not awaits_setup:
            self._applied_tuning = self.fine_tuning
        self._has_chosen_tuning = True

    def _rate_shares(self) -> Mapping[Any, float]:
        return {} if self._applied_tuning is None else self._applied_tuning.rates(self.encoder)
