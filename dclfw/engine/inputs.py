"""What a run depends on besides its settings: its images, its user's code and the files that it reads."""

import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from dclfw.config.experiment import Experiment
from dclfw.core.user_code import code_of, plugin_sources, users_classes
from dclfw.data.files import fingerprint, formats, parts
from dclfw.data.files.contents import differ
from dclfw.data.files.skipped import is_readable, path_in
from dclfw.data.files.source import FileSource
from dclfw.data.source import ImageSource
from dclfw.datamodules.base import DenseDataModule
from dclfw.engine import input_files
from dclfw.engine.definitions import Definitions
from dclfw.modules.contract import RunModule
from dclfw.segmentation.pieces import ScaledPieces

KEY = "inputs"
"""The key under which a checkpoint holds the fingerprints."""
ORIGINS = "origins"
"""The key, among the fingerprints, of each ``ckpt_path`` that the run was given, as it was written and in full."""
_COMPANION_KEYS = ("data.maps.", "data.partner.images", "data.partner.masks")
_NO_INPUTS: dict[str, Any] = {"images": {}, "digests": {}, "paths": []}  # for a checkpoint that this callback missed


class Inputs(Callback):
    """Takes fingerprints of a built experiment's inputs, and puts them into every checkpoint.

    Args:
        experiment: The experiment.
        settings: Its settings by dotted key.
    """

    def __init__(self, experiment: Experiment, settings: dict[str, Any]) -> None:
        data = experiment.datamodule
        plugins = experiment.config["plugins"]
        named = input_files.paths_named_in(settings)
        models = input_files.models_among(named)
        parts = _parts_of(experiment.model, data) + [layer for model in models.values() for layer in model.modules()]
        digests, contents = input_files.digests_of_named(experiment.model, named, models)
        digests |= code_of(plugins, parts)
        paths = [*named, *(key for key in settings if key.startswith(_COMPANION_KEYS))]
        self._definitions = Definitions(plugin_sources(plugins))
        self._sources: dict[str, ImageSource] = {}
        if isinstance(data, DenseDataModule):
            self._sources = _sources_of(data)
            companion_digests, companion_contents = input_files.digests_of_companions(data)
            digests |= companion_digests
            contents |= companion_contents
            paths += ["data.root", "data.monitor_root"]
        for name, source in self._sources.items():
            contents |= input_files.contents_of_images(name, source)
        self.record: dict[str, Any] = {
            "images": {name: fingerprint.fingerprint(source) for name, source in self._sources.items()},
            "digests": digests,
            "contents": contents,
            "definitions": self._definitions.used_by(_names_in(settings, parts)),
            "paths": paths,
            ORIGINS: _spellings_of(experiment.config["ckpt_path"]),
        }
        """The fingerprints of the images, the digests of code and files, those of the files' whole contents, what the
        run uses of each plugin, and the settings that give the inputs' paths."""

    def go_on_from(self, checkpoint: dict[str, Any]) -> None:
        """Keep what a resumed run knows of where it began."""
        earlier = checkpoint.get(KEY, _NO_INPUTS).get(ORIGINS, ())
        self.record[ORIGINS] = sorted({*earlier, *self.record[ORIGINS]})

    def covered(self, checkpoint: dict[str, Any]) -> set[str]:
        """Return the settings that only say where an input is, of which the checkpoint has a fingerprint too."""
        return set(self.record["paths"]).intersection(checkpoint.get(KEY, _NO_INPUTS)["paths"])

    def changes_since(self, checkpoint: dict[str, Any]) -> list[str]:
        """Return a line for each input that differs from the record in a checkpoint, or in any mapping with ``KEY``.

        A file that was or is unreadable does not count, because training skips it anyway. Nor does a change to a
        plugin that leaves all that the run has used of it as it was.
        """
        saved = checkpoint.get(KEY, _NO_INPUTS)
        reasons = checkpoint.get("callbacks", {}).get("UnreadableFiles", {}).get("reasons", ())
        skipped = {path_in(reason) for reason in reasons}
        changed = _differing(saved["digests"], self.record["digests"])
        for plugin, used in saved.get("definitions", {}).items():
            if plugin in changed and self._definitions.are_as(plugin, used):
                changed.remove(plugin)
        contents = self.record["contents"]
        changed |= {title for title, old in saved.get("contents", {}).items() if differ(old, contents.get(title))}

        lines = []
        for name, old in saved["images"].items():
            if name not in self._sources or not fingerprint.differences(old, self.record["images"][name]):
                continue
            changed = {title for title in changed if not title.startswith(f"{name}:")}  # the files are known by name
            is_excused = _test_for_unreadable(self._sources[name], skipped)
            differences = fingerprint.differences(old, self.record["images"][name], is_excused)
            if differences:
                lines.append(f"{name}: {'; '.join(differences)}")
        return lines + sorted(changed)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY] = self.record


def _spellings_of(ckpt_path: str | None) -> list[str]:
    if not ckpt_path:
        return []
    path = Path(ckpt_path).expanduser()
    return [str(path), str(path.resolve())]


def _differing(old: dict[str, str], new: dict[str, str]) -> set[str]:
    """Return the titles of the digests that both records have, with different values."""
    return {title for title in old.keys() & new.keys() if old[title] != new[title]}


def _names_in(settings: dict[str, Any], parts: list[object]) -> set[str]:
    """Return the names by which a run can reach a plugin's definitions: its parts' classes, and its settings' words."""
    values = [value for key, value in settings.items() if key != "plugins"]
    return {*re.findall(r"\w+", repr(values)), *(cls.__name__ for cls in users_classes(parts))}


def _parts_of(model: RunModule, data: object) -> list[object]:
    """Return all objects whose code shapes the run."""
    parts_of_data = data.parts() if isinstance(data, DenseDataModule) else [data]
    return model.parts() + parts_of_data


def _sources_of(data: DenseDataModule) -> dict[str, ImageSource]:
    """Return each set of images that a run reads, by the words that messages use for it."""
    sources = {"the training images": data.source_of("train"), "the validation images": data.source_of("val")}
    if data.monitor_sources.train is not data.sources.train:
        sources["the probe's images"] = data.monitor_sources.train
    return {title: source.whole if isinstance(source, ScaledPieces) else source for title, source in sources.items()}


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
        is_picture = parts.is_part(path) or formats.is_listed(path.name)  # a labelling tool's file is none
        return is_picture and not is_readable(path)

    def is_excused(name: str) -> bool:
        index = index_by_name()[name]
        return was_or_is_unreadable(source.path(index)) or was_or_is_unreadable(source.label_file(index))

    return is_excused
