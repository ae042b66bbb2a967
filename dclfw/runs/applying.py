"""What ``predict`` and ``embed`` share: a folder of results that is filled image by image, and can be gone on with."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from dclfw.checkpoint import FORMAT, check_format
from dclfw.config.request import Request
from dclfw.data.listing import OWN_MARK
from dclfw.data.new_images import NewImages
from dclfw.data.skipped import Skipped
from dclfw.errors import UnreadableImageError, UserError, check_range
from dclfw.files import read_text, write_text
from dclfw.runs.run_dir import RunDir

_RECORD = "source.json"


class Task:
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

    @contextmanager
    def writing(self, source: Mapping[str, Any], names: Sequence[str]) -> Iterator[None]:
        """Own the files and folders ``names``. Any that are there must have come from the same ``source``."""
        source = {"format": FORMAT, **source, "--images": str(self.images.resolve()), "--scale": self.scale}
        with self.directory.owned():
            if (self.out / _RECORD).is_file():
                self._check_same(source, self.out / names[0])
            elif taken := [name for name in names if (self.out / name).exists()]:
                raise UserError(f"{self.out / taken[0]} exists and would be overwritten. Give another --out.")
            write_text(self.out / _RECORD, json.dumps(source, indent=1) + "\n")
            for folder in (self.out / name for name in names if name.endswith("/")):
                folder.mkdir(exist_ok=True)
                if not (self.out / OWN_MARK).exists():  # so that results among the user's images never pass for them
                    (folder / OWN_MARK).touch()
            yield

    def pending(self, images: NewImages, result_of: Callable[[str], Path], title: str) -> Iterator[tuple[str, Tensor]]:
        """Yield the stem and the pixels of each image that has no result yet, or has changed since its result."""
        indices = [index for index, stem in enumerate(images.stems) if _is_due(images.path(index), result_of(stem))]
        for index in tqdm(indices, title, len(images), initial=len(images) - len(indices), unit="image"):
            try:
                image = images.picture(index).decode(1)
            except UnreadableImageError as error:
                self.skipped.add([str(error)])
                result_of(images.stems[index]).unlink(missing_ok=True)
            else:
                yield images.stems[index], image

    def _check_same(self, source: Mapping[str, Any], results: Path) -> None:
        try:
            saved = dict(json.loads(read_text(self.out / _RECORD)))
            check_format(saved["format"], self.out / _RECORD)
        except (json.JSONDecodeError, KeyError, TypeError):
            raise UserError(
                f"{self.out / _RECORD} is not dclfw's and would be overwritten. Give another --out."
            ) from None
        changed = [key for key in source if key != "format" and saved.get(key) != source[key]]
        is_empty = results.is_dir() and all(path.name == OWN_MARK for path in results.iterdir())
        if changed and not (is_empty and saved.keys() == source.keys()):
            raise UserError(
                f"{self.out} holds results for which these differ: {', '.join(changed)}. Give another --out."
            )


def _is_due(image: Path, result: Path) -> bool:
    return not (result.is_file() and image.is_file() and result.stat().st_mtime >= image.stat().st_mtime)
