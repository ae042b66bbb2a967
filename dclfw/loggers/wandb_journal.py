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

import wandb

from dclfw.base.files import read_text, write_text
from dclfw.storage import migrate
from dclfw.storage.format import FORMAT

ROW = "trainer/row"
"""The key that numbers a run's rows from 1, so that the last one in W&B tells how many have arrived."""
STEP = "trainer/global_step"
_HEADER_BYTES = 7
_POSITION = (ROW, STEP, "epoch")

Row = dict[str, Any]


class Journal:
    """The numbers and pictures of one W&B run, in the order that they were logged.

    Args:
        folder: Where W&B's files are.
        run_id: The W&B run.
    """

    def __init__(self, folder: Path, run_id: str) -> None:
        self._parent, self._folder, self._run_id = folder, folder / f"journal-{run_id}", run_id
        self._rows, self._state = self._folder / "rows.jsonl", self._folder / "state.json"
        self.state: dict[str, Any] = {"format": FORMAT}
        """Where the run is, and how much of it W&B has."""
        if self._state.is_file():
            self.state = migrate.unchanged(json.loads(read_text(self._state)), self._state)
        self.length = 0
        self._earlier: set[tuple[Any, ...]] = set()
        for row in self._read():
            self.length = row[ROW]
            self._earlier.update(_entry(row, key) for key in row)

    def begin(self, part: Path, project: str, entity: str | None, sent: int | None) -> None:
        """Note that W&B has opened the run, and that its files are in ``part``.

        Args:
            part: The folder of this part of the run.
            project: The project, which later parts keep.
            entity: The user or team, likewise.
            sent: If the part is offline, the number of rows before it. An online part gets all that the server lacks.
        """
        offline = self.state.get("offline", [])
        for file in (file for name in offline for file in self._parent.glob(f"{name}/*.wandb")):
            # `wandb sync` would add its rows a second time, or give up at a file that a kill has left empty.
            if sent is None or file.stat().st_size <= _HEADER_BYTES:
                file.with_suffix(".wandb.synced").touch()
        offline = [] if sent is None else [*offline, part.name]
        # Until an online part has ended well, nobody but the server knows which rows it has.
        unsure = sent is None or self.state.get("unsure", False)
        self._note(project=project, entity=entity, offline=offline, sent=sent, unsure=unsure)

    def end(self) -> None:
        """Note that the part has taken every row."""
        self._note(sent=self.length, unsure=self.state["unsure"] and bool(self.state["offline"]))

    def count_offline(self) -> int:
        """Return the number of rows that a new offline part is to leave out."""
        sent, offline = self.state.get("sent", 0), self.state.get("offline")
        if sent is None or sent == self.length or not offline:
            return self.length if sent is None else sent
        command = [sys.executable, "-m", "wandb", "leet", "summary", "--keys", ROW, self._parent / offline[-1]]
        found = subprocess.run(command, capture_output=True, check=False)  # it fails if a kill has left no rows
        return max(sent, 0 if found.returncode else json.loads(found.stdout)["summary"].get(ROW, 0))

    def offline_parts(self) -> list[Path]:
        """Return the folders of all offline parts of the run."""
        return sorted(self._parent.glob(f"offline-run-*-{self._run_id}*"))

    def add(self, row: Mapping[str, Any]) -> Row | None:
        """Record a row, and return it with its number. Values that the run logged before it resumed are left out."""
        new = {key: value for key, value in row.items() if key in _POSITION or _entry(row, key) not in self._earlier}
        if not new.keys() - set(_POSITION):
            return None
        self._folder.mkdir(parents=True, exist_ok=True)
        new[ROW] = self.length = self.length + 1
        stored = {key: self._stored(value, place) for place, (key, value) in enumerate(new.items())}
        with self._rows.open("a", encoding="utf-8") as file:
            # The line break comes first, so that a line which a kill has cut short spoils no other.
            file.write("\n" + json.dumps({key: value for key, value in stored.items() if value is not None}))
        return new

    def after(self, count: int) -> Iterator[Row]:
        """Yield the rows that follow the first ``count``, ready to be logged."""
        for row in self._read() if count < self.length else ():
            if row[ROW] > count:
                yield {key: self._restored(value) for key, value in row.items()}

    def _note(self, **state: Any) -> None:
        self.state |= state
        write_text(self._state, json.dumps(self.state))

    def _read(self) -> Iterator[Row]:
        for line in self._rows.read_bytes().splitlines() if self._rows.is_file() else ():
            with suppress(ValueError):
                yield json.loads(line)

    def _stored(self, value: Any, place: int) -> Any:
        """Return a number, the names of pictures' files, or None for anything else."""
        if isinstance(value, Real) or getattr(value, "shape", None) == ():
            return value if isinstance(value, int) else float(value)
        if not (isinstance(value, list) and all(isinstance(item, wandb.Image) and item.image for item in value)):
            return None
        names = [f"{self.length}-{place}-{index}.png" for index in range(len(value))]
        for name, item in zip(names, value, strict=True):
            item.image.save(self._folder / name)
        return names

    def _restored(self, value: Any) -> Any:
        return [wandb.Image(self._folder / Path(name).name) for name in value] if isinstance(value, list) else value


def start_journal(folder: Path, run_id: str, copied_id: str | None) -> None:
    """Begin a run's journal anew: empty, or with the rows of the run that it is a copy of."""
    own, copied = (folder / f"journal-{name}" for name in (run_id, copied_id))
    shutil.rmtree(own, ignore_errors=True)
    if copied_id and copied.is_dir():
        shutil.copytree(copied, own, ignore=shutil.ignore_patterns("state.json"))


def _entry(row: Mapping[str, Any], key: str) -> tuple[Any, ...]:
    return row.get("epoch"), row.get(STEP), key
