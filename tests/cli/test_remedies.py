"""Each flag, command and recipe that the package's messages name exists, also for a user without a clone."""

import ast
import inspect
import re
import typing

import pytest

from dclfw.base.signatures import hint_of
from dclfw.base.type_hints import options_of, parameters_of
from dclfw.config.loading import KEYS, SECTIONS
from dclfw.config.objects.keywords import forwarded_parameters
from dclfw.config.recipes import read_config, recipes
from dclfw.config.registry import classes_of, load_plugins
from dclfw.datamodules.base import DenseDataModule
from dclfw.evaluation.settings import Settings
from dclfw.modules.base import DenseModule
from dclfw.options.commands import COMMANDS
from dclfw.options.description import options_in
from dclfw.options.studies import STUDIES
from support import REPO

OF_THE_COMMAND_LINE = {"config", "help", "json", "print_config", "version"}
OF_OTHER_PROGRAMS = {
    *("gpus-per-node", "nodes", "ntasks", "ntasks-per-node"),  # sbatch
    "shm-size",  # docker
    *("include-online", "keys"),  # wandb
}
FILLED_IN = "…"  # stands for each value of an f-string


def strings_in(node):
    """Yield the line and the text of each string, docstrings included."""
    if isinstance(node, ast.JoinedStr):
        yield node.lineno, "".join(part.value if isinstance(part, ast.Constant) else FILLED_IN for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.lineno, node.value
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.JoinedStr) and isinstance(child, ast.Constant)):
            yield from strings_in(child)


@pytest.fixture(scope="module")
def named():
    """A function that gives each match of a pattern in the package's strings, with one place where it stands."""
    strings = [
        (f"{path.relative_to(REPO)}:{line}", text)
        for path in (REPO / "dclfw").rglob("*.py")
        for line, text in strings_in(ast.parse(path.read_text()))
    ]
    return lambda pattern: {match: place for place, text in strings for match in re.findall(pattern, text)}


def has_argument(hint, names):
    """Tell whether a dotted key leads through the arguments of the classes that a hint allows."""
    if not names:
        return True
    for option in options_of(hint):
        if typing.get_origin(option) is dict:  # whose keys the user chooses
            return True
        if not inspect.isclass(option):
            continue
        is_ours = option.__module__.startswith("dclfw.")
        for cls in [option, *classes_of(option)] if is_ours else [option]:
            parameter = {**forwarded_parameters(cls), **parameters_of(cls)}.get(names[0])
            if parameter is not None and has_argument(hint_of(parameter), names[1:]):
                return True
    return False


def is_taken(flag):
    """Tell whether some command takes a flag: as an option, as a setting of ``evaluate``, or as a key of a recipe."""
    flag = flag.removesuffix(".help")  # which describes the part at that key
    options = {option.key for description in (COMMANDS | STUDIES).values() for option in options_in(description)}
    if flag in {*options, *KEYS, *OF_THE_COMMAND_LINE} or has_argument(Settings, flag.split(".")):
        return True
    section, *names = flag.split(".")
    if section == "vars":
        return any(names[0] in read_config(path).get("vars", {}) for path in recipes().values())
    classes = {"model": DenseModule, "data": DenseDataModule, **SECTIONS}
    return section in classes and has_argument(classes[section], names)


def test_some_command_takes_each_flag_that_is_named(named):
    load_plugins([])
    assert not any(map(is_taken, ("epochs", "data.rot", "model.strategy.sise", "trainer.epochs", "vars.absent")))
    # A flag counts up to the first part that is filled in, or that is a placeholder such as NAME.
    flags = named(r"(?<![\w-])--([a-z][\w-]*(?:\.[a-z][\w-]*)*)(?![\w…-])")
    assert {"data.root", "model.strategy.size", "shm-size"} <= flags.keys()
    assert {flag: place for flag, place in flags.items() if flag not in OF_OTHER_PROGRAMS and not is_taken(flag)} == {}


def test_each_command_and_recipe_that_is_named_exists(named):
    commands = named(r"(?:`|: )dclfw ([a-z]+)")  # in any other place, "dclfw" is the subject of a sentence
    configs = named(r"--config (?!and |takes )([a-z][\w/]*)")
    assert {"fit", "data"} <= commands.keys()
    assert {"synthetic", "segment"} <= configs.keys()
    assert {name: place for name, place in commands.items() if name not in COMMANDS} == {}
    assert {name: place for name, place in configs.items() if name not in recipes()} == {}


def test_nothing_that_only_a_clone_has_is_named(named):
    assert named(r"(?<![\w/])(?:docs|benchmarks|callbacks|configs|datamodules|strategies|tests)/\w\S*|README\.md") == {}
