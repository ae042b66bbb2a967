"""The first release's config keys: in its recipes, in the files that it printed, and as flags."""

import json

import pytest
import yaml

from released import FORMAT1, assert_kept, recorded

QUICK = ("fit/synthetic", "fit/folder", "fit/methods/pixpro", "evaluate/default")
CONFIGS = [
    pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in recorded("configs/index.yaml")
]


def printed(cli, name, *flags):
    return yaml.safe_load(cli(name.partition("/")[0], *flags, "--print_config").out)


def as_flags(node, key=""):
    """One flag for each value, spelled as users do: --model.strategy NAME --model.strategy.size 3."""
    if not isinstance(node, dict):
        return [f"--{key}={node if isinstance(node, str) else json.dumps(node)}"]
    keys = {name: key if name in ("class_path", "init_args") else f"{key}.{name}".lstrip(".") for name in node}
    return [flag for name, child in node.items() for flag in as_flags(child, keys[name])]


@pytest.mark.parametrize("name", CONFIGS)
def test_a_recipe_keeps_its_values(cli, name):
    assert_kept(printed(cli, name, *recorded("configs/index.yaml")[name]), recorded(f"configs/{name}.yaml"))


@pytest.mark.parametrize("name", CONFIGS)
def test_a_printed_config_means_the_same(cli, name):
    assert_kept(printed(cli, name, "--config", FORMAT1 / f"configs/{name}.yaml"), recorded(f"configs/{name}.yaml"))


@pytest.mark.parametrize("name", CONFIGS)
def test_every_key_is_a_flag(cli, name):
    config = recorded(f"configs/{name}.yaml")
    config.pop("format", None)  # a file's version, which was never a flag
    assert_kept(printed(cli, name, *as_flags(config)), config)
