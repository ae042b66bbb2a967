"""The steps from format 1, on records small enough to read, and the refusal of a later format."""

import copy
import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml

from dclfw import UserError, load_backbone
from dclfw.config.recipes import read_config
from dclfw.storage import migrate
from dclfw.storage.format import FORMAT
from released import FORMAT1, recorded

FOLDER = {"root": "a", "monitor_root": None, "color_map": None, "monitor_batch_size": 32, "channels": 3}


def config(**data):
    return {"format": 1, "data": {"class_path": "my.Data", "init_args": data}}


def keys_of(node, key=""):
    if not isinstance(node, dict):
        return {key}
    return {found for name, child in node.items() for found in keys_of(child, f"{key}.{name}")}


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (FOLDER, {"hold_out": "position", "channels": None, "max_images": None}),
        ({**FOLDER, "hold_out": "name", "channels": 4, "max_images": 9}, {"hold_out": "name", "channels": 4}),
        ({"monitor_batch_size": 32, "channels": 3}, {"channels": 3, "partner": None}),
    ],
)
def test_a_config_gains_only_the_keys_that_it_lacks(saved, expected):
    record = config(**saved)
    before = copy.deepcopy(record)
    new = migrate.config(record, "it")
    assert new["data"]["init_args"].items() >= expected.items()
    assert ("hold_out" in new["data"]["init_args"]) == ("root" in saved)
    assert record == before
    assert migrate.config(new, "it") == new


def test_a_users_own_config_is_left_alone():
    own = {"data": {"class_path": "FolderData", "init_args": FOLDER}}
    assert migrate.config(copy.deepcopy(own), "it") == own


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in recorded("configs/index.yaml") if name.startswith("fit/")])
def test_a_migrated_config_states_every_argument_that_resuming_compares(cli, name):
    path = FORMAT1 / f"configs/{name}.yaml"
    printed = yaml.safe_load(cli("fit", "--config", path, "--print_config").out)
    assert keys_of(printed) - keys_of(read_config(path)) == set()


def test_a_new_runs_config_holds_out_by_group_when_it_is_given_a_folder(cli, tiny_run, masked_folder):
    flags = ("--data", "FolderData", "--data.root", masked_folder, "--print_config")
    printed = yaml.safe_load(cli("fit", "--config", tiny_run / "config.yaml", *flags).out)
    assert printed["data"]["init_args"]["hold_out"] == "group"


def test_a_plugins_argument_is_not_taken_for_one_that_was_added():
    strategy = {"class_path": "my.Strategy", "init_args": {"antialias": False}}
    encoder = {"class_path": "dclfw.MaskedViT", "init_args": {}}
    saved = {"format": 1, "model": {"init_args": {"strategy": strategy, "encoder": encoder}}}
    parts = migrate.config(saved, "it")["model"]["init_args"]
    assert parts["strategy"] == strategy
    assert parts["encoder"]["init_args"]["antialias"] is True


def test_a_checkpoint_keeps_what_the_second_release_recorded():
    own = {"format": 1, "values": None, "hold_out": "name", "pretrained": True}
    new = migrate.checkpoint({"dclfw": {**own, "first_release": False}}, "it")["dclfw"]
    assert new == {**own, "format": FORMAT}


def test_the_first_release_held_out_by_position_and_went_by_the_number_type():
    own = migrate.checkpoint({"dclfw": {"format": 1}}, "it")["dclfw"]
    assert (own["hold_out"], own["values"]["range"]) == ("position", None)
    assert migrate.export({"format_version": 1, "input": {}}, "it")["input"]["values"] == own["values"]
    assert migrate.detector({"identity": {}}, "it")["identity"] == {"data.hold_out": "position"}
    assert migrate.detector({"identity": {"data.hold_out": "name"}}, "it")["identity"] == {"data.hold_out": "name"}


def test_a_job_that_left_the_rule_open_asked_for_the_default():
    settings = migrate.job({"format": 1, "job": config(**FOLDER), "result": 1}, "it")["job"]
    assert (settings["format"], settings["data"]["init_args"]["hold_out"]) == (FORMAT, "name")


@pytest.mark.parametrize(
    "step", [migrate.config, migrate.detector, migrate.head, migrate.job, migrate.results, migrate.unchanged]
)
@pytest.mark.parametrize(("found", "remedy"), [(FORMAT + 1, "Upgrade dclfw"), ("1", "damaged"), (0, "damaged")])
def test_a_format_that_is_not_known_is_refused(step, found, remedy):
    with pytest.raises(UserError, match=f"the file .*{remedy}"):
        step({"format": found}, "the file")


def test_a_later_checkpoint_and_a_later_export_are_refused():
    checkpoint = torch.load(FORMAT1 / "checkpoints/last.ckpt")
    checkpoint["dclfw"]["format"] = FORMAT + 1
    torch.save(checkpoint, "later.ckpt")
    record = Path(shutil.copytree(FORMAT1 / "d9baa07/export", "later"), "dclfw_timm.json")
    record.write_text(json.dumps({**json.loads(record.read_text()), "format_version": FORMAT + 1}))
    for model in ("later.ckpt", "later"):
        with pytest.raises(UserError, match=f"has format {FORMAT + 1}.*Upgrade dclfw"):
            load_backbone(model)
