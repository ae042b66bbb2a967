"""A run's own record of what it logs to W&B, from which whatever did not arrive is sent again."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import wandb
from torch import Tensor

from dclfw.base.files import read_text, write_text
from dclfw.storage import migrate
from dclfw.storage.format import FORMAT

ROW = "trainer/row"
"""The key that numbers a run's rows from 1, so that the last one in W&B tells how many have arrived."""
STEP = "trainer/global_step"
_STATE_NAME = "state.json"
_HEADER_BYTES = 7  # of a W&B file, which has no record if it is no longer
POSITION = (ROW, STEP, "epoch")
"""The keys that say where a row belongs, and are no measures."""

Row = dict[str, Any]


class Journal:
    """The numbers and pictures of one W&B run, in the order that they were logged.

    Each time that W&B opens the run, online or offline, it begins a new *part* with a folder of its own.

    Args:
        folder: Where W&B's files are.
        run_id: The W&B run.
    """

    def __init__(self, folder: Path, run_id: str) -> None:
        self._wandb_folder = folder
        self._run_id = run_id
        self._folder = _journal_folder(folder, run_id)
        self._rows_file = self._folder / "rows.jsonl"
        self._state_file = self._folder / _STATE_NAME
        self.state: dict[str, Any] = {"format": FORMAT}
        """Where the run is, and how much of it W&B has.

        - ``project`` and ``entity``: where the run is.
        - ``offline``: the folders' names of the offline parts since the latest online one.
        - ``sent``: how many rows W&B is known to have taken, or None during an online part.
        - ``unsure``: whether an online part has not ended well, so that only the server knows which rows it has.
        """
        if self._state_file.is_file():
            self.state = migrate.unchanged(json.loads(read_text(self._state_file)), self._state_file)
        self.length = 0
        """The number of rows."""
        self._logged_before: set[tuple[Any, ...]] = set()
        for row in self._read():
            self.length = row[ROW]
            self._logged_before.update(_entry(row, key) for key in row)

    def begin(self, part: Path, project: str, entity: str | None, sent: int | None) -> None:
        """Note that W&B has opened the run, and that its files are in ``part``.

        Args:
            part: The folder of this part of the run.
            project: The project, which later parts keep.
            entity: The user or team, likewise.
            sent: If the part is offline, the number of rows before it. An online part gets all that the server lacks.
        """
        is_online = sent is None
        earlier_parts = self.state.get("offline", [])
        for name in earlier_parts:
            for file in (self._wandb_folder / name).glob("*.wandb"):
                # `wandb sync` would add its rows a second time, or give up at a file that a kill has left empty.
                if is_online or file.stat().st_size <= _HEADER_BYTES:
                    file.with_suffix(".wandb.synced").touch()
        offline = [] if is_online else [*earlier_parts, part.name]
        unsure = is_online or self.state.get("unsure", False)
        self._note(project=project, entity=entity, offline=offline, sent=sent, unsure=unsure)

    def end(self) -> None:
        """Note that the part has taken every row. An online part thereby ends any doubt about the server's rows."""
        was_offline = bool(self.state["offline"])
        self._note(sent=self.length, unsure=self.state["unsure"] and was_offline)

    def count_offline(self) -> int:
        """Return the number of rows that a new offline part is to leave out."""
        sent = self.state.get("sent", 0)
        if sent is None:  # an online part broke off, and the next online part will send what it lacks
            return self.length
        offline = self.state.get("offline")
        if sent == self.length or not offline:
            return sent
        return max(sent, _last_row_in(self._wandb_folder / offline[-1]))

    def offline_parts(self) -> list[Path]:
        """Return the folders of all offline parts of the run."""
        return sorted(self._wandb_folder.glob(f"offline-run-*-{self._run_id}*"))

    def add(self, row: Mapping[str, Any]) -> Row | None:
        """Record a row and return it with its number, or return None if the row holds nothing new.

        Values that the run logged at the same epoch and step before it resumed are left out.
        """
        repeats = self._logged_before if row.keys() & POSITION else ()
        new = {key: value for key, value in row.items() if key in POSITION or _entry(row, key) not in repeats}
        if all(key in POSITION for key in new):
            return None
        self._folder.mkdir(parents=True, exist_ok=True)
        self.length += 1
        new[ROW] = self.length
        stored = {key: self._stored(value, place) for place, (key, value) in enumerate(new.items())}
        with self._rows_file.open("a", encoding="utf-8") as file:
            # The line break comes first, so that a line which a kill has cut short spoils no other.
            file.write("\n" + json.dumps({key: value for key, value in stored.items() if value is not None}))
        return new

    def after(self, count: int) -> Iterator[Row]:
        """Yield the rows that follow the first ``count``, ready to be logged."""
        if count >= self.length:
            return
        for row in self._read():
            if row[ROW] > count:
                yield {key: self._restored(value) for key, value in row.items()}

    def _note(self, **state: Any) -> None:
        self.state |= state
        write_text(self._state_file, json.dumps(self.state), private=True)

    def _read(self) -> Iterator[Row]:
        """Yield the stored rows, without any that a kill has cut short."""
        if not self._rows_file.is_file():
            return
        for line in self._rows_file.read_bytes().splitlines():
            with suppress(ValueError):
                yield json.loads(line)

    def _stored(self, value: Any, place: int) -> Any:
        """Return what is stored of a row's value: a number, the names of pictures' files, or else None."""
        if isinstance(value, int):
            return value
        is_scalar_array = isinstance(value, Tensor | np.ndarray | np.generic) and value.ndim == 0
        if isinstance(value, Real) or is_scalar_array:
            return float(value)
        if not (isinstance(value, list) and all(isinstance(item, wandb.Image) and item.image for item in value)):
            return None
        names = [f"{self.length}-{place}-{index}.png" for index in range(len(value))]
        for name, item in zip(names, value, strict=True):
            item.image.save(self._folder / name)
        return names

    def _restored(self, value: Any) -> Any:
        """Return a stored value as it was logged."""
        if isinstance(value, list):
            return [wandb.Image(self._folder / Path(name).name) for name in value]
        return value


def start_journal(folder: Path, run_id: str, copied_id: str | None) -> None:
    """Begin a run's journal anew: empty, or with the rows of the run that it is a copy of."""
    journal = _journal_folder(folder, run_id)
    shutil.rmtree(journal, ignore_errors=True)
    if copied_id and _journal_folder(folder, copied_id).is_dir():
        shutil.copytree(_journal_folder(folder, copied_id), journal, ignore=shutil.ignore_patterns(_STATE_NAME))


def _journal_folder(wandb_folder: Path, run_id: str) -> Path:
    return wandb_folder / f"journal-{run_id}"


def _last_row_in(part: Path) -> int:
    """Return the number of the last row that an offline part holds, or 0 if a kill has left it none."""
    command = [sys.executable, "-m", "wandb", "leet", "summary", "--keys", ROW, str(part)]
    result = subprocess.run(command, capture_output=True, check=False)
    if result.returncode != 0:
        return 0
    return json.loads(result.stdout)["summary"].get(ROW, 0)


def _entry(row: Mapping[str, Any], key: str) -> tuple[Any, ...]:
    """Return what identifies one value of a row, so that it is known when it is logged again."""
    return row.get("epoch"), row.get(STEP), key
