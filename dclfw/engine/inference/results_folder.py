"""What ``predict`` and ``embed`` share: a folder of results that is filled image by image, and can be resumed."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from torch import Tensor
from tqdm import tqdm

from dclfw.base.errors import UserError
from dclfw.base.files import adopt, is_users, read_text, refuse_users_files, remove_own, write_text
from dclfw.data.files import parts
from dclfw.data.files.contents import digest_of_image
from dclfw.data.files.large_image import LargeImage
from dclfw.data.files.listing import OWN_MARK
from dclfw.data.files.skipped import Skipped
from dclfw.data.layouts.new_images import NewImages
from dclfw.engine.run_dir import RunDir
from dclfw.options.groups import NewImageOptions
from dclfw.storage import migrate
from dclfw.storage.format import FORMAT

_RECORD = "source.json"
_JOURNAL = ".done"


class ResultsFolder:
    """The folder ``--out``, with a record of what its results came from and a journal of the finished images.

    Args:
        options: They name the images and the folder.
        command: The name of the command that fills the folder.
    """

    def __init__(self, options: NewImageOptions, command: str) -> None:
        self._directory = RunDir(options.out, command, flag="--out")
        self.path = self._directory.path
        self.images = Path(options.images).expanduser()
        self.skipped = Skipped()
        self.kept: list[Path] = []
        """The files that stand where a result was due, and that were left alone because they are the user's."""
        self.tiff_stems: set[str] = set()
        """The images whose masks are TIFFs, because they are large or have a place on the earth."""

    def recorded(self) -> dict[str, Any]:
        """Return what the results that are already in the folder came from, if there are any."""
        path = self.path / _RECORD
        if not path.is_file():
            return {}
        try:
            saved = json.loads(read_text(path))
        except json.JSONDecodeError:
            saved = None
        if not isinstance(saved, dict) or "format" not in saved:
            raise UserError(f"{path} is not dclfw's and would be overwritten. Give another --out.")
        return migrate.results(saved, path)

    @contextmanager
    def writing(self, source: Mapping[str, Any], names: Sequence[str]) -> Iterator[None]:
        """Own the files and subfolders ``names``. Any that exist must have come from the same ``source``."""
        source = {"format": FORMAT, **source, "--images": str(self.images.resolve())}
        with self._directory.owned():
            self._refuse_other_results(source, names)
            # A picture is written beside the user's, but programs look for the other files by their names.
            paths = [self.path / name for name in names if not name.endswith(".png")]
            refuse_users_files((path for path in paths if not path.is_dir()), "--out")  # a subfolder may be a link
            adopt(self.path / _RECORD)
            write_text(self.path / _RECORD, json.dumps(source, indent=1) + "\n")
            for name in names:
                if name.endswith("/"):
                    self.make_subfolder(name)
            yield

    def pending(
        self, images: NewImages, result_of: Callable[[str], Path], title: str, accepts_edits: bool = False
    ) -> Iterator[tuple[int, Tensor | LargeImage]]:
        """Yield the index and the pixels of each image whose result is missing, or is of an earlier file of its name.

        An image counts as finished once the caller asks for the next one. A file that dclfw did not write, or that has
        been changed since, is never replaced or deleted.

        Args:
            images: The images.
            result_of: Gives the file of an image's result, from the image's stem.
            title: The progress bar's title.
            accepts_edits: Whether such a file of the user's stands for the result. If not, it is refused.
        """
        results = [result_of(stem) for stem in images.stems]
        made_from = self._read_journal()
        due = []
        for index, result in enumerate(results):
            if result.is_file() and _is_still(images.path(index), made_from.get(self._key_of(result), [])):
                continue
            if not is_users(result):
                due.append(index)
            elif accepts_edits:
                self.kept.append(result)
            else:
                raise UserError(f"{result} is not as dclfw wrote it, and would be replaced. Move it, or delete it.")
        with (self.path / _JOURNAL).open("a") as journal:
            for index in tqdm(due, title, len(images), initial=len(images) - len(due), unit="image"):
                if is_users(results[index]):  # the user is correcting the results while they are written
                    self.kept.append(results[index])
                    continue
                try:
                    state = _state_of(images.path(index))
                    image = images.large(index) or images.picture(index).decode(1)
                except UserError as error:
                    self.skipped.add([str(error)])
                    remove_own(results[index])
                    continue
                yield index, image
                # The newline comes first, so that a line which a crash has cut short spoils no other.
                journal.write(f"\n{self._key_of(results[index])} {' '.join(state)}")
                journal.flush()

    def former_stems(self, images: NewImages, result_of: Callable[[str], Path]) -> list[str]:
        """Return the stems that images had before they were renamed, once these have their results anew.

        Images that are only gone are not among them: their results may be all that the user has kept.
        """
        made_from = self._read_journal()
        digests = {digest for stem in images.stems for digest in made_from.pop(self._key_of(result_of(stem)), [])[2:]}
        stems = []
        for key, state in made_from.items():
            if digests.intersection(state[2:]):
                within_subfolder = os.fsdecode(unquote_to_bytes(key)).partition(os.sep)[2]
                stems.append(within_subfolder.rpartition(".")[0])
        return sorted(set(stems).difference(images.stems))

    def _read_journal(self) -> dict[str, list[str]]:
        """Return, by each result's key, the state of the image that the result was last made from."""
        path = self.path / _JOURNAL
        lines = path.read_text(errors="replace").splitlines() if path.is_file() else []
        return {key: state for key, *state in (line.split(" ") for line in lines)}

    def _refuse_other_results(self, source: Mapping[str, Any], names: Sequence[str]) -> None:
        saved = self.recorded()
        existing = [self.path / name for name in names if _has_content(self.path / name)]
        if not existing:
            return
        if not saved:
            raise UserError(f"{existing[0]} exists and would be overwritten. Give another --out.")
        as_saved = json.loads(json.dumps(source))  # in which tuples have become lists
        changed = ", ".join(key for key, value in as_saved.items() if saved.get(key) != value)
        if changed:
            raise UserError(f"{self.path} holds results for which these differ: {changed}. Give another --out.")

    def make_subfolder(self, name: str) -> None:
        """Create a folder for results."""
        subfolder = self.path / name
        subfolder.mkdir(exist_ok=True)
        if not (self.path / OWN_MARK).exists():  # so that results among the user's images never pass for images
            (subfolder / OWN_MARK).touch()

    def _key_of(self, result: Path) -> str:
        """Return the one word that stands for a result in the journal."""
        return quote(os.fsencode(result.relative_to(self.path)))


def _state_of(image: Path) -> list[str]:
    """Return an image's size, time and digest, or nothing if its file cannot be read."""
    try:
        status = parts.file_of(image).stat()
        return [str(status.st_size), str(status.st_mtime_ns), digest_of_image(image)]
    except (OSError, UserError):
        return []


def _is_still(image: Path, earlier: list[str]) -> bool:
    """Tell whether an image is as it was in an ``earlier`` state. The digest decides, if that state has one."""
    now = _state_of(image)
    if not now or not earlier:
        return False
    return now[2:] == earlier[2:] or now[:2] == earlier


def _has_content(path: Path) -> bool:
    if path.is_dir():
        return any(entry.name != OWN_MARK for entry in path.iterdir())
    return path.exists()
