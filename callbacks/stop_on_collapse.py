"""Stop paying for a run whose features have collapsed."""

from lightning import Callback, LightningModule, Trainer


class StopOnCollapse(Callback):
    """End training once the effective rank has been too low for several validations in a row.

    Args:
        min_rank: The lowest effective rank that counts as alive.
        patience: How many validations in a row it must be lower.
    """

    def __init__(self, min_rank: float = 2.0, patience: int = 2) -> None:
        self.min_rank, self.patience = min_rank, patience
        self.strikes = 0

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        rank = trainer.callback_metrics.get("features/effective_rank")  # the same on every device
        if trainer.sanity_checking or rank is None:
            return
        self.strikes = self.strikes + 1 if rank < self.min_rank else 0
        if self.strikes >= self.patience:
            pl_module.print(f"Stopping: the effective rank is {float(rank):.2f}, below {self.min_rank}.")
            trainer.should_stop = True

    def state_dict(self) -> dict[str, int]:
        return {"strikes": self.strikes}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.strikes = state_dict["strikes"]
