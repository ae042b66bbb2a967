"""What a run depends on besides its settings: its images, its user's code and the files that it reads."""

import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import nn

from dclfw.base.spacing import evenly_spaced
from dclfw.config.experiment import Experiment
from dclfw.core.user_code import code_of
from dclfw.data.contract import Split
from dclfw.data.files import fingerprint
from dclfw.data.files.skipped import is_readable, path_in
from dclfw.data.files.source import FileSource
from dclfw.data.side.maps import MapFiles
from dclfw.data.source import ImageSource
from dclfw.datamodules.base import DenseDataModule
from dclfw.modules.contract import RunModule
from dclfw.strategies.fixed import Fixed

KEY = "inputs"
"""The key under which a checkpoint holds the fingerprints."""
TEACHER_KEY = "model.teacher.model"
"""The setting that names a frozen teacher. It needs no fingerprint, because a teacher checks its own weights."""
_COMPANION_KEYS = ("data.maps.", "data.partner.images", "data.partner.masks")
_MOST_COMPANION_FILES = 1000
_NO_INPUTS: dict[str, Any] = {"images": {}, "digests": {}, "paths": []}  # for a checkpoint that this callback missed


class Inputs(Callback):
    """Takes fingerprints of a built experiment's inputs, and puts them into every checkpoint.

    Args:
        experiment: The experiment.
        settings: Its settings by dotted key.
    """

    def __init__(self, experiment: Experiment, settings: dict[str, Any]) -> None:
        data = experiment.datamodule
        files = _files_named_in(settings)
        digests = code_of(experiment.config["plugins"], _parts_of(experiment.model, data))
        digests |= _digests_of_files(experiment.model, files)
        paths = [*files, *(key for key in settings if key.startswith(_COMPANION_KEYS))]
        self._sources: dict[str, ImageSource] = {}
        if isinstance(data, DenseDataModule):
            self._sources = _sources_of(data)
            digests |= _digests_of_companions(data, "train", "training")
            digests |= _digests_of_companions(data, "val", "validation")
            paths += ["data.root", "data.monitor_root"]
        images = {name: fingerprint.fingerprint(source) for name, source in self._sources.items()}
        self.record: dict[str, Any] = {"images": images, "digests": digests, "paths": paths}
        """The fingerprints of the images, the digests of code and files, and the settings that give their paths."""

    def covered(self, checkpoint: dict[str, Any]) -> set[str]:
        """Return the settings that only say where an input is, of which the checkpoint has a fingerprint too."""
        return set(self.record["paths"]).intersection(checkpoint.get(KEY, _NO_INPUTS)["paths"])

    def changes_since(self, checkpoint: dict[str, Any]) -> list[str]:
        """Return a line for each input that differs from a checkpoint's record.

        A file that was or is unreadable does not count, because training skips it anyway.
        """
        saved = checkpoint.get(KEY, _NO_INPUTS)
        reasons = checkpoint["callbacks"].get("UnreadableFiles", {}).get("reasons", ())
        skipped = {path_in(reason) for reason in reasons}
        lines = []
        for name, old in saved["images"].items():
            if name not in self._sources:
                continue
            is_excused = _test_for_unreadable(self._sources[name], skipped)
            differences = fingerprint.differences(old, self.record["images"][name], is_excused)
            if differences:
                lines.append(f"{name}: {'; '.join(differences)}")
        digests = self.record["digests"]
        return lines + sorted(name for name, old in saved["digests"].items() if digests.get(name, old) != old)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY] = self.record


def _parts_of(model: RunModule, data: object) -> list[object]:
    """Return all objects whose code shapes the run."""
    parts_of_data = data.parts() if isinstance(data, DenseDataModule) else [data]
    return model.parts() + parts_of_data


def _sources_of(data: DenseDataModule) -> dict[str, ImageSource]:
    """Return each set of images that a run reads, by the words that messages use for it."""
    sources = {"the training images": data.source_of("train"), "the validation images": data.source_of("val")}
    if data.monitor_sources.train is not data.sources.train:
        sources["the probe's images"] = data.monitor_sources.train
    return sources


def _files_named_in(settings: dict[str, Any]) -> dict[str, Path]:
    """Return the files that arguments of the model or the data name, by their keys."""
    files = {}
    for key, value in settings.items():
        if key.startswith(("model.", "data.")) and isinstance(value, str):
            path = os.path.expanduser(value)  # noqa: PTH111 (pathlib raises for text that is no path)
            if os.path.isfile(path):  # noqa: PTH113
                files[key] = Path(path)
    return files


def _digests_of_files(model: nn.Module, files: dict[str, Path]) -> dict[str, str]:
    """Return a digest of each file. A ``Fixed`` matrix counts by its values, whatever its separators."""
    digests = {}
    matrix_files = set()
    for name, part in model.named_modules():
        if isinstance(part, Fixed):
            values = part.weights.cpu().float().contiguous().numpy()
            digests[f"the Fixed matrix of {_holder_of(name)}"] = hashlib.sha256(values.data).hexdigest()[:16]
            matrix_files.add(part.path)
    for key, path in files.items():
        if path not in matrix_files and key != TEACHER_KEY:
            digests[f"the file of {key}"] = str(fingerprint.file_mark(path))
    return digests


def _holder_of(submodule: str) -> str:
    """Return words for the place of a submodule with this dotted name: its term if it is in one, or else that name."""
    names = submodule.split(".")
    if names[0] == "terms":
        return f"the term {names[1]}"
    return submodule


def _digests_of_companions(data: DenseDataModule, split: Split, split_name: str) -> dict[str, str]:
    """Return a digest of each set of files that goes with a split's images, from an even sample of the files."""
    indices = evenly_spaced(len(data.source_of(split)), _MOST_COMPANION_FILES)
    maps, partners = data.companions(split)
    file_sets = {}
    for name, side_map in maps.items():
        if isinstance(side_map, MapFiles):
            file_sets[f"map '{name}'"] = [side_map.paths[index] for index in indices]
    if partners is not None and isinstance(partners.source, FileSource):
        file_sets["partners"] = [partners.source.path(index) for index in indices]
    digests = {}
    for name, paths in file_sets.items():
        marks = [fingerprint.file_mark(path) for path in paths]
        digests[f"the {split_name} images' {name}"] = hashlib.sha256(repr(marks).encode()).hexdigest()
    return digests


def _test_for_unreadable(source: ImageSource, skipped: set[Path | None]) -> Callable[[str], bool] | None:
    """Return a test of whether the image with a name, or its mask, was among the ``skipped`` or cannot be read now."""
    if not (isinstance(source, FileSource) and source.is_in_files):
        return None

    @cache  # it is only needed if an image has changed, and there may be millions
    def index_by_name() -> dict[str, int]:
        return {os.fsdecode(name): index for index, name in enumerate(source.names())}

    def was_or_is_unreadable(path: Path | None) -> bool:
        if path is None:
            return False
        if path in skipped:
            return True
        return path.suffix != ".json" and not is_readable(path)  # COCO's labels are no image

    def is_excused(name: str) -> bool:
        index = index_by_name()[name]
        return was_or_is_unreadable(source.path(index)) or was_or_is_unreadable(source.label_file(index))

    return is_excused
