"""The one place that reads and writes the progress counters of Lightning's fit loop, which are not public."""

from typing import Any


def resume_point(trainer: Any) -> tuple[int, int]:
    """Return the epoch that training starts or resumes with, and how many of its batches are already done."""
    loop = trainer.fit_loop
    batches = loop.epoch_loop.batch_progress.current
    within_epoch = batches.completed < batches.processed  # it was saved at a batch's end
    return loop.epoch_progress.current.processed, batches.processed if within_epoch else 0


def set_epoch(trainer: Any, epoch: int) -> None:
    """Make ``trainer.current_epoch`` report ``epoch``, outside a fit."""
    epochs = trainer.fit_loop.epoch_progress.current
    epochs.completed = epochs.processed = epoch


def swap_val_interval(trainer: Any, interval: tuple[Any, Any]) -> tuple[Any, Any]:
    """Set the batches and the seconds between validations, and return what they were."""
    before = trainer.val_check_batch, trainer._val_check_time_interval
    trainer.val_check_batch, trainer._val_check_time_interval = interval
    return before


def validates_next(trainer: Any) -> bool:
    """Tell whether the count of batches calls for a validation after this one."""
    loop = trainer.fit_loop
    return trainer._val_check_time_interval is None and loop.epoch_loop._should_check_val_fx(loop._data_fetcher)


def mend_saved(checkpoint: dict[str, Any], batches_per_epoch: float) -> None:
    """Correct the counters in a checkpoint from a validation or an epoch's end, so that it resumes rightly."""
    loop = checkpoint.get("loops", {}).get("fit_loop")
    if loop is None:
        return
    epochs = loop["epoch_progress"]
    batches = loop["epoch_loop.batch_progress"]
    if epochs["current"]["processed"] == epochs["current"]["completed"]:  # not at an epoch's end
        if 0 < batches["current"]["processed"] == batches["current"]["completed"] < batches_per_epoch:
            for scope in ("current", "total"):  # make it a save at the end of the batch before the validation
                batches[scope]["completed"] -= 1
        return
    if batches["current"]["completed"] < batches_per_epoch:
        # Lightning has counted the cut epoch as done. Make it a save at the end of its last batch.
        for scope in ("current", "total"):
            epochs[scope]["processed"] -= 1
            batches[scope]["completed"] -= 1
    else:
        # With max_steps set, Lightning would end this epoch a second time and so skip the next. Close it here.
        for scope in ("current", "total"):
            epochs[scope]["completed"] += 1
        batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)
