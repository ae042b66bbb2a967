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
from dclfw.data.contract import Split
from dclfw.data.files import fingerprint
from dclfw.data.files.skipped import is_readable, path_in
from dclfw.data.files.source import FileSource
from dclfw.data.side.maps import MapFiles
from dclfw.data.source import ImageSource
from dclfw.datamodules.base import DenseDataModule
from dclfw.engine.user_code import code_of
from dclfw.strategies.fixed import Fixed

KEY = "inputs"
"""The key under which a checkpoint holds the fingerprints."""
_COMPANIONS = ("data.maps.", "data.partner.images", "data.partner.masks")
_READ_FILES = 1000
_NO_INPUTS: dict[str, Any] = {"images": {}, "digests": {}, "paths": []}  # for a checkpoint that this callback missed


class Inputs(Callback):
    """Takes fingerprints of a built experiment's inputs, and puts them into every checkpoint.

    Args:
        experiment: The experiment.
        settings: Its settings by dotted key.
    """

    def __init__(self, experiment: Experiment, settings: dict[str, Any]) -> None:
        model, data = experiment.model, experiment.datamodule
        files = _files_named_in(settings)
        parts = model.parts() + (data.parts() if isinstance(data, DenseDataModule) else [data])
        digests = code_of(experiment.config["plugins"], parts) | _digests_of_files(model, files)
        paths = [*files, *(key for key in settings if key.startswith(_COMPANIONS))]
        self._sources: dict[str, ImageSource] = {}
        if isinstance(data, DenseDataModule):
            self._sources = {
                "the training images": data.source_of("train"),
                "the validation images": data.source_of("val"),
            }
            if data.monitor_sources.train is not data.sources.train:
                self._sources["the probe's images"] = data.monitor_sources.train
            digests |= _companions_of(data, "train", "training") | _companions_of(data, "val", "validation")
            paths += ["data.root", "data.monitor_root"]
        images = {name: fingerprint.fingerprint(source) for name, source in self._sources.items()}
        self.record: dict[str, Any] = {"images": images, "digests": digests, "paths": paths}

    def covered(self, checkpoint: dict[str, Any]) -> set[str]:
        """Return the settings that only say where an input is, of which the checkpoint has a fingerprint too."""
        return set(self.record["paths"]).intersection(checkpoint.get(KEY, _NO_INPUTS)["paths"])

    def changes_since(self, checkpoint: dict[str, Any]) -> list[str]:
        """Say what differs from the record in a checkpoint. A file that was or is unreadable is skipped anyway."""
        saved = checkpoint.get(KEY, _NO_INPUTS)
        reasons = checkpoint["callbacks"].get("UnreadableFiles", {}).get("reasons", ())
        skipped = set(map(path_in, reasons))
        images, digests = self.record["images"], self.record["digests"]
        lines = []
        for name, old in saved["images"].items():
            if name in images:
                found = fingerprint.differences(old, images[name], _excuse(self._sources[name], skipped))
                if found:
                    lines.append(f"{name}: {'; '.join(found)}")
        return lines + sorted(name for name, old in saved["digests"].items() if digests.get(name, old) != old)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY] = self.record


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
            digests[f"the Fixed matrix of the term {name.split('.')[1]}"] = hashlib.sha256(values.data).hexdigest()[:16]
            matrix_files.add(part.path)
    for key, path in files.items():
        if path not in matrix_files and key != "model.teacher.model":  # a teacher checks its own weights
            digests[f"the file of {key}"] = str(fingerprint.file_mark(path))
    return digests


def _companions_of(data: DenseDataModule, split: Split, split_name: str) -> dict[str, str]:
    """Return a digest of each set of files that goes with a split's images, from up to 1000 of them."""
    source = data.source_of(split)
    maps, partners = data.companions(split)
    sets = {f"map '{name}'": own.paths.__getitem__ for name, own in maps.items() if isinstance(own, MapFiles)}
    if partners is not None and isinstance(partners.source, FileSource):
        sets["partners"] = partners.source.path
    indices = evenly_spaced(len(source), _READ_FILES)
    marks = {name: [fingerprint.file_mark(path_of(index)) for index in indices] for name, path_of in sets.items()}
    return {
        f"the {split_name} images' {name}": hashlib.sha256(repr(own).encode()).hexdigest()
        for name, own in marks.items()
    }


def _excuse(source: Any, skipped: set[Path | None]) -> Callable[[str], bool] | None:
    """Return a test of whether the image with a name, or its mask, was among the ``skipped`` or cannot be read now."""
    if not (isinstance(source, FileSource) and source.is_in_files):
        return None
    indices = cache(lambda: {os.fsdecode(name): index for index, name in enumerate(source.names())})

    def is_excused(name: str) -> bool:
        files = filter(None, (source.path(indices()[name]), source.label_file(indices()[name])))
        return any(path in skipped or (path.suffix != ".json" and not is_readable(path)) for path in files)

    return is_excused
