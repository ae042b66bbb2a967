"""What ``predict`` and ``embed`` share: a folder of results that is filled image by image, and can be gone on with."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import torch
from torch import Tensor
from tqdm import tqdm

from dclfw.base.errors import UserError, check_range
from dclfw.base.files import read_text, write_text
from dclfw.config.request import Request
from dclfw.data.files.listing import OWN_MARK
from dclfw.data.files.skipped import Skipped
from dclfw.data.layouts.new_images import NewImages
from dclfw.engine.run_dir import RunDir
from dclfw.storage import migrate
from dclfw.storage.format import FORMAT

_RECORD, _JOURNAL = "source.json", ".done"


class ResultsFolder:
    """The flags of both commands, which are taken from ``request``."""

    def __init__(self, request: Request, command: str) -> None:
        images, out = request.take("images", str), request.take("out", str)
        if images is None or out is None:
            raise UserError(f"{command} needs --images DIR and --out DIR. See `dclfw {command} --help`.")
        self.images, self.directory = Path(images).expanduser(), RunDir(out, command, flag="--out")
        self.out, self.scale = self.directory.path, request.take("scale", float, 1.0)
        check_range("--scale", self.scale, 0, 16, open_low=True)
        self.most_unreadable = request.take("data.max_unreadable", float, 0.05)
        self.device, self.skipped = "cuda" if torch.cuda.is_available() else "cpu", Skipped()

    def recorded(self) -> dict[str, Any]:
        """Return what the results that are already there came from, if there are any."""
        if not (path := self.out / _RECORD).is_file():
            return {}
        try:
            saved = json.loads(read_text(path))
        except json.JSONDecodeError:
            saved = None
        if not isinstance(saved, dict) or "format" not in saved:
            raise UserError(f"{path} is not dclfw's and would be overwritten. Give another --out.")
        return migrate.unchanged(saved, path)

    @contextmanager
    def writing(self, source: Mapping[str, Any], names: Sequence[str]) -> Iterator[None]:
        """Own the files and folders ``names``. Any that are there must have come from the same ``source``."""
        source = {"format": FORMAT, **source, "--images": str(self.images.resolve()), "--scale": self.scale}
        with self.directory.owned():
            saved, taken = self.recorded(), [path for name in names if _has_content(path := self.out / name)]
            if taken and not saved:
                raise UserError(f"{taken[0]} exists and would be overwritten. Give another --out.")
            changed = [key for key, own in json.loads(json.dumps(source)).items() if saved.get(key) != own]
            if taken and (listed := ", ".join(changed)):
                raise UserError(f"{self.out} holds results for which these differ: {listed}. Give another --out.")
            write_text(self.out / _RECORD, json.dumps(source, indent=1) + "\n")
            for folder in (self.out / name for name in names if name.endswith("/")):
                folder.mkdir(exist_ok=True)
                if not (self.out / OWN_MARK).exists():  # so that results among the user's images never pass for them
                    (folder / OWN_MARK).touch()
            yield

    def pending(self, images: NewImages, result_of: Callable[[str], Path], title: str) -> Iterator[tuple[str, Tensor]]:
        """Yield the stem and the pixels of each image whose result is missing, or is of an earlier file of its name."""
        with (self.out / _JOURNAL).open("a+", errors="replace") as journal:
            journal.seek(0)
            done = dict(line.partition(" ")[::2] for line in journal.read().splitlines())
            entries = [_entry(result_of(stem), self.out, images.path(index)) for index, stem in enumerate(images.stems)]
            due = [
                index
                for index, (key, state) in enumerate(entries)
                if done.get(key) != state or not result_of(images.stems[index]).is_file()
            ]
            for index in tqdm(due, title, len(images), initial=len(images) - len(due), unit="image"):
                try:
                    image = images.picture(index).decode(1)
                except UserError as error:
                    self.skipped.add([str(error)])
                    result_of(images.stems[index]).unlink(missing_ok=True)
                    continue
                yield images.stems[index], image
                print("\n" + " ".join(entries[index]), end="", file=journal, flush=True)


def _entry(result: Path, out: Path, image: Path) -> tuple[str, str]:
    """Return a word that stands for a result, and the size and time of the image that it is to be made from."""
    status = image.stat()
    return quote(os.fsencode(result.relative_to(out))), f"{status.st_size} {status.st_mtime_ns}"


def _has_content(path: Path) -> bool:
    return any(own.name != OWN_MARK for own in path.iterdir()) if path.is_dir() else path.exists()
