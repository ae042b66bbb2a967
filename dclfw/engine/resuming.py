"""Which checkpoint a command goes on from, and whether that would still be the same experiment."""

import os
import re
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from dclfw.base.errors import UserError, log
from dclfw.config.merge import Config, flat
from dclfw.config.recipes import read_config
from dclfw.config.registry import already_imported
from dclfw.engine import inputs
from dclfw.engine.input_files import TEACHER_KEY
from dclfw.engine.run_dir import RunDir, is_main_process
from dclfw.storage.checkpoint import DamagedCheckpointError, check_whole, read_checkpoint
from dclfw.storage.history import read_history

_CHOSEN = re.compile(r"\.class_path$|\.(options|dict_kwargs)\.")  # keys that exist only if the user gave them

# What may differ between a run and the command that resumes it.
_HARMLESS = (
    *("format", "plugins", "wandb", "probe.every_n_epochs", "checkpoint_minutes", "compile", "pictures"),
    *("data.pages", "data.videos"),  # any other images that they give are noticed as such
    *("data.max_unreadable", "data.num_workers", "data.regions.cache_dir", "model.teacher.cache_gb"),
    *("trainer.max_epochs", "trainer.max_steps", "trainer.max_time", "trainer.min_epochs", "trainer.min_steps"),
    *("trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.strategy", "trainer.benchmark"),
    "trainer.precision",  # which `auto` changes with the hardware
    *("trainer.val_check_interval", "trainer.check_val_every_n_epoch", "trainer.num_sanity_val_steps"),
    *("trainer.logger", "trainer.log_every_n_steps", "trainer.callbacks", "trainer.profiler", "trainer.plugins"),
    *("trainer.enable_progress_bar", "trainer.enable_model_summary", "trainer.detect_anomaly"),
    *("trainer.default_root_dir", "trainer.deterministic", "trainer.inference_mode"),
)
_DEVICE_COUNTS = ("trainer.devices", "trainer.num_nodes")

Changes = dict[str, tuple[Any, Any]]
"""The old and the new value of each changed setting, by its dotted key."""


class Start(NamedTuple):
    """The checkpoint that a fit goes on from."""

    path: Path
    checkpoint: dict[str, Any]
    is_own: bool
    """Whether the checkpoint continues the run in the directory. If not, the fit is a branch from another run."""


def find_start(directory: RunDir, ckpt_path: str | None) -> Start | None:
    """Return the directory's last checkpoint, or else its newest good one, or else the one at ``ckpt_path``."""
    given = _given_path(directory, ckpt_path)
    saved = sorted(directory.checkpoints.glob("*.ckpt"))
    if not saved or _is_only_the_start(saved):
        return None if given is None else _branch_from(given)
    checkpoint = _read_if_whole(directory.last) if directory.last in saved else None
    if checkpoint is None:
        return _recover(directory, saved, given)
    if given is not None and given.resolve() != directory.last.resolve():
        _check_origin(directory, checkpoint, given)
    return Start(directory.last, checkpoint, is_own=True)


def _check_origin(directory: RunDir, checkpoint: dict[str, Any], given: Path) -> None:
    """Refuse a ``ckpt_path`` that the directory's run did not come from. The command that began the run resumes it."""
    origins = checkpoint.get(inputs.KEY, {}).get(inputs.ORIGINS)
    if origins is None:
        _warn("%s already has a run, so --ckpt_path is not used. To branch, give a new --run_dir.", directory.path)
    elif not {str(given), str(given.resolve())} & set(origins):
        raise UserError(
            f"{directory.path} already has a run, which did not begin from {given}. Leave out --ckpt_path to go on "
            "with that run, or give a new --run_dir to branch."
        )


def _given_path(directory: RunDir, ckpt_path: str | None) -> Path | None:
    if not ckpt_path:
        return None
    if ckpt_path == "last":
        return directory.last
    return Path(ckpt_path).expanduser()


def _branch_from(path: Path) -> Start:
    if path.is_file():  # a missing file gets its message from read_checkpoint
        check_whole(path)
    return Start(path, read_checkpoint(path), is_own=False)


def _recover(directory: RunDir, saved: list[Path], given: Path | None) -> Start:
    """Return what stands in for a damaged or missing ``last.ckpt``: the ``given`` one of ``saved``, or the newest."""
    others = [path for path in saved if path != directory.last]
    chosen = [path for path in others if given is not None and path.resolve() == given.resolve()]
    newest = None
    for path in chosen or others:
        checkpoint = _read_if_whole(path)
        if checkpoint is None:
            continue
        if newest is None or checkpoint["global_step"] > newest.checkpoint["global_step"]:
            newest = Start(path, checkpoint, is_own=True)
    if newest is None:
        damaged = chosen[0] if chosen else saved[0]
        raise UserError(
            f"Cannot read {damaged}: it is damaged, and so is any other checkpoint to go on from. Restore "
            "one from a backup, or give another --run_dir."
        )
    state = "damaged" if directory.last in saved else "missing"
    step = newest.checkpoint["global_step"]
    _warn("%s is %s, so the run goes on from %s, at step %s.", directory.last, state, newest.path.name, step)
    return newest


def has_results(directory: RunDir) -> bool:
    """Tell whether a run has finished an epoch in the directory."""
    return any("train/loss" in row for row in read_history(directory.path).values())


def changed_settings(directory: RunDir, settings: Config) -> Changes:
    """Return the old and the new value of each setting that would make the directory's run another experiment."""
    if not directory.config.is_file():
        raise UserError(f"{directory.path} has a checkpoint but no config.yaml. Give another --run_dir.")
    old = flat(read_config(directory.config))
    new = flat(settings)
    changed = [key for key in old.keys() & new.keys() if not _is_same(old[key], new[key])]
    # Any other key that only one side has is a plugin's new argument, or belongs to a class that differs anyway.
    changed += [key for key in old.keys() ^ new.keys() if _CHOSEN.search(key) or key.startswith("data.maps.")]
    if any(old.get(key) != new.get(key) for key in _DEVICE_COUNTS):
        changed = [key for key in changed if key != "data.batch_size"]  # so that the global batch can stay
    return {key: (old.get(key), new.get(key)) for key in sorted(changed) if not _is_harmless(key)}


def refuse(directory: RunDir, changes: Changes) -> None:
    """Refuse to go on with these changes, if there are any."""
    if changes:
        command = shlex.join(["--config", str(directory.config), "--run_dir", str(directory.path)])
        raise UserError(
            f"{directory.path} holds a run with other settings:{listed(lines_of(changes))}\nGive another --run_dir, or "
            f"undo these. If it is the recipe that has changed, go on with the run's own settings: dclfw fit {command}"
        )


def may_be_moves(changes: Changes) -> Changes:
    """Return the changes from one path to another, which only the inputs' fingerprints can judge."""
    return {key: (old, new) for key, (old, new) in changes.items() if isinstance(old, str) and _exists(new)}


def changed_inputs(checkpoint: dict[str, Any], now: inputs.Inputs, moves: Changes) -> list[str]:
    """Return a line for each input that has changed since a checkpoint, or has moved without a fingerprint."""
    covered = now.covered(checkpoint)
    return lines_of({key: change for key, change in moves.items() if key not in covered}) + now.changes_since(
        checkpoint
    )


def check_inputs(start: Start, now: inputs.Inputs, moves: Changes, accept: bool) -> None:
    """Refuse to go on from ``start`` with other images, code or files, unless the user has accepted that."""
    now.go_on_from(start.checkpoint)
    changes = changed_inputs(start.checkpoint, now, moves)
    if f"the weights of {TEACHER_KEY}" in changes:  # which no flag accepts
        raise UserError(
            f"The teacher has other weights than when {start.path} was saved. Restore them, name the checkpoint "
            f"that held them as --{TEACHER_KEY}, or give another --run_dir."
        )
    changes = [line for line in changes if not line.startswith(TEACHER_KEY)]  # a moved teacher checks its own weights
    if changes and not accept:
        raise UserError(
            f"These have changed since {start.path} was saved:{listed(changes)}\nGoing on would mix two experiments. "
            "Undo the change, start anew in another --run_dir, or add --accept_changes."
        )
    if changes:
        _warn("The run goes on with these changes. Its earlier scores stay as they are.%s", listed(changes))


def _read_if_whole(path: Path) -> dict[str, Any] | None:
    """Return a checkpoint, or None if its checksums do not hold."""
    try:
        check_whole(path)
    except DamagedCheckpointError:
        return None
    return read_checkpoint(path)


def _is_only_the_start(paths: list[Path]) -> bool:
    """Tell whether all that a run has saved is the pretrained start, which competes for ``best.ckpt``."""
    if [path.name for path in paths] != ["best.ckpt"]:
        return False
    checkpoint = _read_if_whole(paths[0])
    return checkpoint is not None and checkpoint["global_step"] == 0


def _is_harmless(key: str) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in _HARMLESS)


def _exists(setting: Any) -> bool:
    """Tell whether a setting names a file or a folder. pathlib would raise for text that is no path."""
    return isinstance(setting, str) and os.path.exists(os.path.expanduser(setting))  # noqa: PTH110, PTH111


def _is_same(old: Any, new: Any) -> bool:
    """Tell whether two settings are equal, or are two spellings of one class, function, file or folder."""
    if old == new:
        return True
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_is_same, old, new))
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_is_same(old[key], new[key]) for key in old)
    if isinstance(old, str) and isinstance(new, str):
        return _is_one_callable(old, new) or _is_one_place(old, new)
    return False


def _is_one_callable(old: str, new: str) -> bool:
    named = already_imported(new)
    return callable(named) and named is already_imported(old)


def _is_one_place(old: str, new: str) -> bool:
    try:
        return Path(old).expanduser().samefile(Path(new).expanduser())
    except (OSError, ValueError, RuntimeError):
        return False


def lines_of(changes: Changes) -> list[str]:
    """Return a line for each changed setting."""
    return [f"{key}: {old} -> {new}" for key, (old, new) in changes.items()]


def listed(lines: list[str]) -> str:
    """Return lines as the indented list of a message."""
    return "".join(f"\n  {line}" for line in lines)


def _warn(message: str, *values: object) -> None:
    if is_main_process():
        log.warning(message, *values)
