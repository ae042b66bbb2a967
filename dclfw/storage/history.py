"""``history.json``: a run's metrics by epoch. Resuming and comparing read it. ``metrics.csv`` is only for the user."""

import json
from pathlib import Path

from dclfw.base.errors import UserError
from dclfw.base.files import as_json, read_text, write_text
from dclfw.storage import migrate
from dclfw.storage.format import FORMAT

History = dict[int, dict[str, float]]
"""The defined metrics of each epoch, by their keys."""

HISTORY = "history.json"


def read_history(run_dir: Path) -> History:
    """Return the history of the run in a directory, which is empty if nothing has been logged there."""

    def read_beside(name: str) -> str | None:
        path = run_dir / name
        return read_text(path) if path.is_file() else None

    text = read_beside(HISTORY)
    history = {}
    try:
        saved = None if text is None else json.loads(text)
        for epoch, row in migrate.history(saved, read_beside, run_dir)["epochs"].items():
            history[int(epoch)] = {key: float(value) for key, value in row.items() if value is not None}
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{run_dir / HISTORY} is damaged ({error}). Restore it, or delete it to go on.") from error
    return history


def write_history(run_dir: Path, history: History) -> None:
    """Replace the history of the run in a directory."""
    epochs = {str(epoch): row for epoch, row in sorted(history.items())}
    write_text(run_dir / HISTORY, as_json({"format": FORMAT, "epochs": epochs}) + "\n")
