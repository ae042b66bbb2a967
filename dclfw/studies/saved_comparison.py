"""The record from which a comparison's tables are written again, when ``evaluate`` adds scores to them."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dclfw.base.errors import UserError
from dclfw.base.files import read_text, write_text
from dclfw.reports.comparison import Candidate, Outcome, Round
from dclfw.reports.leads import ByImage
from dclfw.storage import migrate
from dclfw.storage.format import FORMAT

_RECORD = "comparison.json"
_AGAIN = "Run its `dclfw compare` command again, which keeps every finished run."


class SavedComparison(NamedTuple):
    """What ``compare`` found."""

    outcomes: Sequence[Outcome]
    """Each one's ``folder`` is relative to the comparison's directory."""
    rounds: Sequence[Round]
    best: str | None
    """The name of the file with the leader's settings."""
    wandb: Mapping[str, Any]
    """The ``wandb`` settings of its summary run."""

    def write(self, directory: Path) -> None:
        """Store the record."""
        write_text(directory / _RECORD, json.dumps({"format": FORMAT, **_plain(self)}))

    @classmethod
    def read(cls, directory: Path) -> "SavedComparison":
        """Return the record in a directory for which :func:`is_comparison` holds."""
        path = directory / _RECORD
        if not path.is_file():
            raise UserError(f"{directory} is a comparison without its {_RECORD}. {_AGAIN}")
        try:
            saved = migrate.unchanged(json.loads(read_text(path)), path)
            outcomes = [Outcome(**{**run, "by_image": _by_image(run["by_image"])}) for run in saved["outcomes"]]
            rounds = [Round(own["steps"], list(map(_candidate, own["candidates"]))) for own in saved["rounds"]]
            found = cls(outcomes, rounds, saved["best"], saved["wandb"])
        except UserError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} is damaged. {_AGAIN}") from error
        if any(Path(run.folder).is_absolute() or ".." in Path(run.folder).parts for run in outcomes):
            raise UserError(f"{path} names a run outside its directory. {_AGAIN}")
        return found


def is_comparison(directory: Path) -> bool:
    """Tell whether ``compare`` has trained runs in a directory, whether or not it has come to its end."""
    if (directory / "checkpoints").is_dir():
        return False
    traces = (_RECORD, "*-seed*/finished.json", "halving/*-seed*/step*.json")
    return any(any(directory.glob(pattern)) for pattern in traces)


def _plain(value: Any) -> Any:
    """Return nested tuples and mappings as JSON's lists and objects. A named tuple keeps its fields' names."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _by_image(saved: Mapping[str, Any]) -> dict[str, ByImage]:
    return {key: ByImage(**fields) for key, fields in saved.items()}


def _candidate(saved: Mapping[str, Any]) -> Candidate:
    return Candidate(**{**saved, "by_image": list(map(_by_image, saved["by_image"]))})
