"""Each command's description gives its flags, its help and its typed options."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest
from torch import nn

from dclfw import UserError, runs
from dclfw.cli.flags import parse_flags
from dclfw.config.merge import flat
from dclfw.config.request import Request
from dclfw.engine.arguments import only_options, split_folder
from dclfw.options.commands import COMMANDS, ExportOptions, PredictOptions
from dclfw.options.description import groups_of, options_in, own_config_keys
from dclfw.options.studies import STUDIES
from support import REPO


def test_each_command_has_a_description_a_file_and_a_function():
    assert {path.stem for path in (REPO / "dclfw/commands").glob("[!_]*.py")} == set(COMMANDS)
    for name, description in COMMANDS.items():
        parameters = inspect.signature(getattr(runs, name)).parameters
        assert ("config" in parameters) == description.takes_config, name
        assert (next(iter(parameters)) not in ("config", "overrides")) == (description.word is not None), name


@pytest.mark.parametrize("name", [*COMMANDS, *STUDIES])
def test_help_lists_each_option_with_the_default_that_is_used(cli, name):
    if name in COMMANDS:
        description, text = COMMANDS[name], cli(name, "--help").out
    else:
        description = STUDIES[name]
        (text,) = [part for part in cli("reproduce", "--help").out.split("\n\n") if part.startswith(f"{name}: ")]
    lines = {line.split()[0]: line for line in re.sub(r"\n {4,}", " ", text).splitlines() if line.startswith("  --")}
    keys = {field.name: field.metadata.get("key", field.name) for field in dataclasses.fields(description)}
    required = {option.key: "given" for option in options_in(description) if option.is_required}
    used = only_options(Request.of((), required), description, name)
    for field, key in keys.items():
        value, shown = getattr(used, field), re.search(r" \((\S+)\)$", lines[f"--{key}"])
        if key in required:
            assert shown[1] == "required"
        elif value:
            assert shown[1].lower() == str(value).lower()
        else:
            assert shown is None or shown[1] == str(value)


def test_the_config_keys_in_the_help_exist():
    recipe = {*flat(runs.settings("folder").details), "model.strategy", "run_dir", "ckpt_path", "accept_changes"}
    protocol = {*flat(runs.settings(command="evaluate").details), "plugins"}
    for name, description in COMMANDS.items():
        listed = {entry.key for group in groups_of(description) for entry in own_config_keys(group)}
        assert listed - {"config"} <= (protocol if name == "evaluate" else recipe), name


@pytest.mark.parametrize(
    ("line", "words", "overrides"),
    [
        ("export --plugins my.py runs/a", ["runs/a"], {"plugins": ["my.py"]}),
        ("score --plugins a.py --plugins=b.py runs/a", ["runs/a"], {"plugins": ["a.py", "b.py"]}),
        ("plugins --plugins [a.py,b.py] Mine", ["Mine"], {"plugins": ["a.py", "b.py"]}),
        ("fit --plugins a.py b.py --accept_changes", [], {"plugins": ["a.py", "b.py"], "accept_changes": True}),
        ("score runs/a --plugins a.py mine", ["runs/a"], {"plugins": ["a.py", "mine"]}),
        ("plugins --plugins a.py b.py", [], {"plugins": ["a.py", "b.py"]}),
        ("export --plugins a.py b.py runs/a", ["runs/a"], {"plugins": ["a.py", "b.py"]}),
        ("doctor --train no", [], {"train": "no"}),
        ("export --teacher runs/a", ["runs/a"], {"teacher": True}),
        ("export --teacher false runs/a", ["runs/a"], {"teacher": "false"}),
        ("compare --halving --methods a b -c cpu", [], {"halving": True, "methods": ["a", "b"]}),
        ("data --data.nodata -1 --data.channels None x", ["x"], {"data.nodata": "-1", "data.channels": None}),
    ],
)
def test_the_description_decides_how_many_values_a_flag_takes(line, words, overrides):
    name, *args = line.split()
    flags = parse_flags(args, COMMANDS[name])
    assert (flags.words, dict(flags.overrides)) == (words, overrides)


def test_a_plugin_may_stand_before_the_model(cli):
    Path("my.py").write_text("from pathlib import Path\nPath('loaded').touch()")
    error = cli("export", "--plugins", "my.py", "runs/absent", "--format", "timm", "--out", "out", status=2).err
    assert "runs/absent" in error
    assert Path("loaded").exists()


def test_text_gets_its_options_type_and_a_live_object_stays_itself():
    network = nn.Identity()
    given = {"images": Path("a${b}"), "out": "12", "scale": "0.5", "teacher": "true", "arch": network, "labels": "3"}
    options = only_options(Request.of((), {**given, "checkpoint": None}), PredictOptions, "predict")
    assert (options.images, options.out, options.scale, options.teacher) == ("a${b}", "12", 0.5, True)
    assert (options.arch, options.labels, options.checkpoint) == (network, 3, "auto")


def test_a_folders_ignore_index_can_be_null():
    folder, rest = split_folder(Request.of((), {"data.ignore_index": None, "data.maps.depth": "d", "size": 3}))
    assert (folder.ignore_index, folder.maps, rest.overrides) == (None, {"depth": "d"}, [("size", 3)])


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [({"out": None}, "--out DIR"), ({"checkpoint": "first"}, "checkpoint"), ({"size": 3}, "--size")],
)
def test_a_wrong_option_is_named(overrides, cause):
    with pytest.raises(UserError, match=cause):
        only_options(Request.of((), {"format": "timm", "out": "out", **overrides}), ExportOptions, "export")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fitt", "'fit'"),
        ("export a b", "a and b"),
        ("doctor stray", "'stray'"),
        ("configs folder cpu", "'cpu'"),
        ("score a --config folder", "--config"),
        ("score a --print_config", "--print_config"),
        ("configs --size 3", "--size"),
    ],
)
def test_a_wrong_command_line_is_refused(cli, line, cause):
    assert cause in cli(*line.split(), status=2).err
