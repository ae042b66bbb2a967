"""The first release's commands: their own flags, the keys and values of --json, and the files that they write."""

import json
import lzma
import shlex
from pathlib import Path

import pytest

from released import FORMAT1, assert_kept, copy, recorded
from support import SAME_COLUMN

COMMANDS = recorded("commands.yaml")
QUICK = ("fit", "validate", "inspect", "score", "export", "evaluate linear")


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in COMMANDS])
def test_a_command_gives_the_same_results(cli, name):
    case = COMMANDS[name]
    copy("blocks", "boxes", "stopped")
    Path("my_pairs.py").write_text(SAME_COLUMN)
    assert_kept(json.loads(cli(*shlex.split(case["command"])).out), case["json"], tolerance=1e-2)
    for file, columns in case["files"].items():
        assert Path(file).is_file(), file
        if columns:
            assert set(columns) <= set(Path(file).read_text().splitlines()[0].split(",")), file


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "export --format torchvision --out out",
        "export --format detectron2 --out out",
        "score --data.root blocks --size 64",
        "evaluate --data.root blocks --data.probe_size [32,32] --trainer.accelerator cpu",
    ],
)
def test_arch_names_the_architecture_of_a_bare_file(cli, command):
    copy("blocks")
    Path("bare.pth").write_bytes(lzma.decompress((FORMAT1 / "exports/torchvision/torchvision.pth.xz").read_bytes()))
    assert "test_resnet" in cli(*command.split(), "bare.pth", "--arch", "test_resnet", status=2).err
    assert "resnet18" in cli(*command.split(), "bare.pth", "--arch", "resnet18", "--json").out


def test_plugins_lists_and_describes_the_same_parts(cli):
    Path("my_pairs.py").write_text(SAME_COLUMN)
    found = json.loads(cli("plugins", "--plugins", "my_pairs.py", "--json").out)
    for role, names in recorded("listings.yaml")["plugins"].items():
        assert set(names) <= set(found[role]), role
    assert "circular = False" in cli("plugins", "Neighborhood").out


def test_configs_lists_and_prints_the_same_recipes(cli):
    assert set(recorded("listings.yaml")["configs"]) <= set(json.loads(cli("configs", "--json").out))
    assert "PixelViT" in cli("configs", "synthetic").out


def test_the_dashboard_keeps_its_panels(cli):
    found = json.loads(cli("dashboard", "--entity", "team", "--project", "mine", "--json").out)
    for section, panels in recorded("listings.yaml")["dashboard"].items():
        for title, keys in panels.items():
            assert set(keys) <= set(found[section][title]), title
