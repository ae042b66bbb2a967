"""From format 1 to today's format. No other module knows that an older format existed.

Every reader passes what it has read through the function for that kind of file. The functions are pure: they return
today's form, leave their argument as it is, and refuse a later format. ``origin`` names the file in messages.

Two releases wrote format 1, the second with more keys, so a key is only ever filled in where it is absent.
"""

import copy
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from dclfw.base.errors import UserError
from dclfw.base.tables import rows_of
from dclfw.storage.format import FORMAT, check_format

Record = dict[str, Any]

# The value that an argument had, in effect, before it existed. A saved config must state it, because resuming
# compares only the keys that both the run and the command have.
_OPTIMIZER = {"groups": None, "decay_also": None}
_ENCODER = {"zero_init_last": True}
_MASKED_ENCODER = {**_ENCODER, "antialias": True}
_MODULE = {"fine_tuning": None, "memory": 4096}
_ADDED_ARGUMENTS: dict[str, Record] = {
    "dclfw.DenseContrast": _MODULE,
    "dclfw.InfoNCEContrast": _MODULE,
    "dclfw.MSEContrast": _MODULE,
    "dclfw.SpectralContrast": _MODULE,
    "dclfw.Term": {"memory": _MODULE["memory"]},
    "dclfw.Encoder": _ENCODER,
    "dclfw.AggregatingViT": _ENCODER,
    "dclfw.MaskedViT": _MASKED_ENCODER,
    "dclfw.CropQueryViT": _MASKED_ENCODER,
    "dclfw.PositionQueryViT": _MASKED_ENCODER,
    "dclfw.FrozenTeacher": {"center_images": 64},
    "dclfw.Nearest": {"mutual": False, "by": "features", "keep": None},
    "dclfw.OverlapSampler": {"stride": None},
    "dclfw.Prototypes": {"freeze_fully": False, "norm": "none"},
    "dclfw.AdamW": _OPTIMIZER,
    "dclfw.LARS": _OPTIMIZER,
    "dclfw.SGD": _OPTIMIZER,
    "dclfw.Muon": {**_OPTIMIZER, "widest": None, "wide_rate": 0.2},
}
_ADDED_TO_DATA = {"partner": None, "max_images": None}
_ADDED_TO_READING = dict.fromkeys(("videos", "pages", "window", "mask_kind", "masks_drawn"))
_ADDED_TO_FOLDERS = {
    "hold_out": "position",
    "value_range": None,
    "nodata": None,
    "rgb_bands": None,
    "train_images": None,
    "train_masks": None,
    "val_images": None,
    "val_masks": None,
    "test_images": None,
    "test_masks": None,
    "video_fps": 2.0,
    "maps": None,
    **_ADDED_TO_READING,
}
_RANGE_OF_THE_NUMBER_TYPE = {"range": None, "nodata": None, "eight_bit": False, "white": 1}
_SECTIONS_OF_AN_EVALUATION = {"task", "data", "linear", "knn", "detection"}

_GROUPED_DIGITS = {mark: re.compile(rf"-?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}


def config(saved: Record, origin: object) -> Record:
    """Migrate a config that dclfw wrote. One that a user wrote has no format, and is returned as it is."""
    if "format" not in saved and saved.keys() >= _SECTIONS_OF_AN_EVALUATION:
        saved = {"format": 1, **saved}  # `evaluate` wrote no number
    if "format" not in saved or _is_current(saved["format"], origin):
        return saved
    new = {**copy.deepcopy(saved), "format": FORMAT}
    _add_arguments(new.get("model"))
    if "clusters" in _section(new, "pairs"):
        _fill(new["pairs"], {"graph_k": None})
    if "group" in _section(new, "wandb"):
        _fill(new["wandb"], {"job_type": None, "tags": [], "config": {}})
    data = _section(new, "data")
    data = _section(data, "init_args") or data
    # A datamodule is known by its arguments and not by its class, which may be a plugin's subclass.
    if "monitor_batch_size" in data:
        _fill(data, _ADDED_TO_DATA)
    if "monitor_root" in data:
        _fill(data, _ADDED_TO_FOLDERS)
    if new.keys() >= _SECTIONS_OF_AN_EVALUATION or "val_dataset" in data:
        data.setdefault("hold_out", "position")
    if "color_map" in data and data.get("channels") == 3:  # which meant "as the files have them"
        data["channels"] = None
    return new


def checkpoint(saved: Record, origin: object) -> Record:
    """Migrate a checkpoint. The result shares its tensors with ``saved``."""
    if _is_current(saved["dclfw"].get("format"), origin):
        return saved
    own = {"pretrained": None, "hold_out": "position", "values": dict(_RANGE_OF_THE_NUMBER_TYPE), **saved["dclfw"]}
    own["hold_out"] = own["hold_out"] or "position"  # a Dataset had no choice of the rule
    own.pop("first_release", None)
    own["format"] = FORMAT
    callbacks = dict(_section(saved, "callbacks"))
    if "HealthMonitor" in callbacks:
        unmeasured = {"start_probe": math.nan, "probe": math.nan, "measure": "probe/miou"}
        callbacks["HealthMonitor"] = {**unmeasured, **callbacks["HealthMonitor"]}
    return {**saved, "dclfw": own, "callbacks": callbacks}


def export(saved: Record, origin: object) -> Record:
    """Migrate the record that goes with an export."""
    if _is_current(saved.get("format_version"), origin):
        return saved
    inputs = {"values": dict(_RANGE_OF_THE_NUMBER_TYPE), **_section(saved, "input")}
    return {**saved, "format_version": FORMAT, "input": inputs}


def detector(saved: Record, origin: object) -> Record:
    """Migrate the state of a detector's fine-tuning."""
    if _is_current(saved.get("format", 1), origin):
        return saved
    identity = {"data.hold_out": "position", **_section(saved, "identity")}
    return {**saved, "format": FORMAT, "identity": identity}


def job(saved: Record, origin: object) -> Record:
    """Migrate the record of a study's finished job, whose settings tell whether it may be kept."""
    if _is_current(saved.get("format"), origin):
        return saved
    if "job" not in saved:  # the first release kept only the settings of a comparison's run
        saved = {"job": saved, "result": _starts_trained(saved)}
    settings = copy.deepcopy(_section(saved, "job"))
    if "flags" in settings:  # a cell of Table 1, whose list ended in an empty mapping
        settings["flags"] = settings["flags"][:3]
    elif "format" in settings:  # a run of a comparison, which left the rule out if it was the default
        data = _section(_section(settings, "data"), "init_args")
        if "monitor_root" in data:
            data.setdefault("hold_out", "name")
        trainer = _section(settings, "trainer")
        optimizer = _section(_section(_section(_section(settings, "model"), "init_args"), "optimizer"), "init_args")
        if trainer.get("devices") == "auto" and not optimizer.get("reference_batch"):
            trainer["devices"] = 1  # which the small recipes, whose rate does not follow the batch, now name
        settings = config(settings, origin)
    return {**saved, "format": FORMAT, "job": settings}


def results(saved: Record, origin: object) -> Record:
    """Migrate the record of what a folder of masks or features was made from."""
    if _is_current(saved.get("format"), origin):
        return saved
    new = {**copy.deepcopy(saved), "format": FORMAT}
    flags = _section(new, "the --data flags")
    if flags.get("channels") == 3:  # as in a config
        flags["channels"] = None
    if flags.get("hold_out") == "name":  # the default then, which changes no image's features
        flags["hold_out"] = "group"
    _fill(flags, _ADDED_TO_READING)
    return new


def head(saved: Record, origin: object) -> Record:
    """Migrate the description in a head's file. Format 1 did not say which named classes had no labels."""
    if _is_current(saved.get("format"), origin):
        return saved
    return {**saved, "format": FORMAT, "record": {"unlabelled_classes": [], **_section(saved, "record")}}


def unchanged(saved: Record, origin: object) -> Record:
    """Migrate a record whose keys have never changed, such as a W&B journal's."""
    check_format(saved.get("format"), origin)
    return {**saved, "format": FORMAT}


def history(saved: Record | None, read_beside: Callable[[str], str | None], origin: object) -> Record:
    """Migrate a run's history. Format 1 had no such record, but only the table ``metrics.csv``.

    Args:
        saved: The record, or None if the run's directory has none.
        read_beside: Gives the text of the file of that name in the directory, or None if there is none.
        origin: The directory.
    """
    if saved is not None:
        return unchanged(saved, origin)
    table = read_beside("metrics.csv")
    epochs = {} if table is None else _epochs_in(table, f"metrics.csv in {origin}")
    return {"format": FORMAT, "epochs": epochs}


def has_earlier_miou(row: Mapping[str, float]) -> bool:
    """Tell whether an epoch's mIoU is of format 1, which gave it no interval. It cannot be turned into today's.

    That one was against coarse masks, and over the classes that were labelled or predicted.
    """
    return "probe/miou" in row and "probe/miou_low" not in row


def _is_current(found: object, origin: object) -> bool:
    check_format(found, origin)
    return found == FORMAT


def _section(record: Record, key: str) -> Record:
    """Return the mapping under ``key``. Anything else counts as empty here, and is for the reader to refuse."""
    value = record.get(key)
    return value if isinstance(value, dict) else {}


def _fill(arguments: Record, added: Record) -> None:
    for name, value in added.items():
        arguments.setdefault(name, value)


def _starts_trained(settings: Record) -> bool:
    """Tell from a run's settings whether its encoder began with trained weights."""
    if start := settings.get("init_from"):
        return not str(start).startswith("untrained:")
    encoder = _section(_section(_section(settings, "model"), "init_args"), "encoder")
    return bool(_section(encoder, "init_args").get("pretrained"))


def _add_arguments(node: Any) -> None:
    """Fill in the added arguments of every class that is described at or below ``node``."""
    if not isinstance(node, dict):
        return
    if added := _ADDED_ARGUMENTS.get(str(node.get("class_path"))):
        node.setdefault("init_args", {})
        _fill(_section(node, "init_args"), added)
    for child in node.values():
        _add_arguments(child)


def _epochs_in(table: str, origin: str) -> dict[str, dict[str, float]]:
    """Return the metrics of each epoch from a table that a spreadsheet may have saved again."""
    rows = _rows_in(table, origin)
    cells = [cell for row in rows for name, cell in row.items() if "/" in name]
    mark = _decimal_mark(cells)
    epochs = {}
    for row in rows:
        epoch = _number(row["epoch"], mark)
        if epoch is None or not epoch.is_integer():  # an empty row, or a remark
            continue
        values = {}
        for name, cell in row.items():
            value = _number(cell, mark)
            if value is None and cell and "/" in name:
                raise UserError(f"{origin}, epoch {epoch:g}: {name} is '{cell}', which is no clear number. Mend it.")
            if value is not None and name not in ("", "epoch"):
                values[name] = value
        epochs[str(int(epoch))] = values
    return epochs


def _rows_in(table: str, origin: str) -> list[dict[str, str]]:
    """Return the cells by column of each row below the header, which is the first line that names the epoch."""
    rows = [row.cells for row in rows_of(table, origin)]
    for place, header in enumerate(rows):
        names = [_column_name(cell) for cell in header]
        if "epoch" in names and len(names) > 1:
            padding = [""] * len(names)
            return [dict(zip(names, row + padding, strict=False)) for row in rows[place + 1 :]]
    raise UserError(f"{origin} has no column named epoch. Restore the file, or delete it to go on without its rows.")


def _column_name(cell: str) -> str:
    """Return dclfw's own keys in lower case. The key of a term keeps the user's spelling."""
    name = cell.strip().removeprefix("'")
    is_own = re.fullmatch(r"epoch|(train|val|pairs|features|probe|health|data)/\w+", name.lower())
    return name.lower() if is_own else name


def _decimal_mark(cells: list[str]) -> str | None:
    """Return "." or ",", by the cells in which it cannot be a thousands separator. None means that it is unclear."""
    for mark in ",.":
        for cell in cells:
            is_decimal = re.fullmatch(rf"-?\d*\{mark}\d+(e[-+]?\d+)?", cell, re.IGNORECASE)
            if is_decimal and not _GROUPED_DIGITS[mark].fullmatch(cell):
                return mark
    return None if any("," in cell for cell in cells) else "."


def _number(cell: str, mark: str | None) -> float | None:
    if mark is not None:
        thousands = "." if mark == "," else ","
        cell = cell.replace(thousands, "") if _GROUPED_DIGITS[thousands].fullmatch(cell) else cell.replace(mark, ".")
    try:
        return float(cell.removeprefix("'").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
