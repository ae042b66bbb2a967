"""What a run depends on besides its settings: its images, its user's code and the files that it reads."""

import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from dclfw.base.spacing import evenly_spaced
from dclfw.config.experiment import Experiment
from dclfw.data.files import fingerprint
from dclfw.data.files.skipped import is_readable, path_in
from dclfw.data.files.source import FileSource
from dclfw.data.side.maps import MapFiles
from dclfw.data.source import ImageSource
from dclfw.datamodules.base import DenseDataModule
from dclfw.engine.user_code import code_of
from dclfw.strategies.fixed import Fixed

KEY = "inputs"
"""Where a checkpoint holds them."""
_COMPANIONS = ("data.maps.", "data.partner.images", "data.partner.masks")
_READ_FILES = 1000


class Inputs(Callback):
    """Takes fingerprints of a built experiment's inputs, and puts them into every checkpoint.

    Args:
        experiment: The experiment.
        settings: Its settings by dotted key.
    """

    def __init__(self, experiment: Experiment, settings: dict[str, Any]) -> None:
        model, data = experiment.model, experiment.datamodule
        parts = [*model.modules(), model.teacher, model.optimizer_settings, model.schedule, data]
        parts += [getattr(data, "dataset", None), *getattr(data, "crops", ())]
        digests = code_of(experiment.config["plugins"], parts)
        matrices = {name: part for name, part in model.named_modules() if isinstance(part, Fixed)}
        for name, part in matrices.items():
            digest = hashlib.sha256(part.weights.cpu().float().contiguous().numpy().data).hexdigest()[:16]
            digests[f"the Fixed matrix of the term {name.split('.')[1]}"] = digest
        files = {
            key: Path(value).expanduser()
            for key, value in settings.items()
            if key.startswith(("model.", "data."))
            and isinstance(value, str)
            and os.path.isfile(os.path.expanduser(value))  # noqa: PTH111, PTH113
        }
        known = {part.path for part in matrices.values()}  # which may be saved again with other separators
        for key, path in files.items():
            if path not in known and key != "model.teacher.model":
                digests[f"the file of {key}"] = str(fingerprint.file_mark(path))
        images, sources = {}, {}
        if isinstance(data, DenseDataModule):
            sources = {"training": data.sources.train, "validation": data.monitor_sources.val}
            for name, source in sources.items():
                digests |= _companions_of(data, name, source)
            if data.monitor_sources.train is not data.sources.train:
                sources["probe's"] = data.monitor_sources.train
            images = {f"the {name} images": fingerprint.fingerprint(source) for name, source in sources.items()}
        self._sources = {f"the {name} images": source for name, source in sources.items()}
        self.record: dict[str, Any] = {"images": images, "digests": digests}
        self.record["paths"] = [*files, *("data.root", "data.monitor_root") * bool(images)]
        self.record["paths"] += [key for key in settings if key.startswith(_COMPANIONS)]

    def covered(self, saved: dict[str, Any] | None) -> set[str]:
        """Return the settings that only say where an input is, of which both records have a fingerprint."""
        return set(self.record["paths"]).intersection(saved["paths"] if saved else ())

    def changes_since(self, checkpoint: dict[str, Any]) -> list[str]:
        """Say what differs from the record in a checkpoint. A file that was or is unreadable is skipped anyway."""
        saved, reasons = checkpoint[KEY], checkpoint["callbacks"].get("UnreadableFiles", {}).get("reasons", ())
        skipped = set(map(path_in, reasons))
        images, digests = self.record["images"], self.record["digests"]
        lines = [
            f"{name}: {'; '.join(found)}"
            for name, old in saved["images"].items()
            if name in images
            and (found := fingerprint.differences(old, images[name], _excuse(self._sources[name], skipped)))
        ]
        return lines + sorted(name for name, old in saved["digests"].items() if digests.get(name, old) != old)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY] = self.record


def _companions_of(data: DenseDataModule, split: str, source: ImageSource) -> dict[str, str]:
    """Return a digest of each set of files that goes with a source's images, from up to 1000 of them."""
    maps, partners = data.companions(source)
    sets = {f"map '{name}'": own.paths.__getitem__ for name, own in maps.items() if isinstance(own, MapFiles)}
    if partners is not None and isinstance(partners.source, FileSource):
        sets["partners"] = partners.source.path
    indices = evenly_spaced(len(source), _READ_FILES)
    marks = {name: [fingerprint.file_mark(path_of(index)) for index in indices] for name, path_of in sets.items()}
    return {
        f"the {split} images' {name}": hashlib.sha256(repr(own).encode()).hexdigest() for name, own in marks.items()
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
