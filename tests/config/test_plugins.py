import json
import sys
from pathlib import Path

import pytest

from dclfw import runs
from support import BARE, SAME_COLUMN, metrics


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def assert_same_column(run_dir):
    row = metrics(run_dir)[0]
    assert (row["pairs/per_patch"], row["pairs/mu_k1"]) == pytest.approx((14, 0)), "14 cliques leave 14 values above 0"


def chosen_strategy(overrides):
    return runs.settings("synthetic", overrides).details["model"]["init_args"]["strategy"]["class_path"]


@pytest.mark.parametrize("module", ["InfoNCEContrast", "MSEContrast"])
@pytest.mark.slow
def test_a_file_trains_with_the_other_modules(cli, module):
    Path("my pairs.py").write_text(SAME_COLUMN)
    cli("fit", *BARE, "--plugins", "my pairs.py", "--model", module, "--model.strategy", "SameColumn", "--run_dir", "a")
    assert_same_column("a")


@pytest.mark.parametrize(
    "overrides", [{"plugins": "my_pairs", "model.strategy": "SameColumn"}, {"model.strategy": "my_pairs.SameColumn"}]
)
def test_a_module_and_a_class_path(overrides):
    Path("my_pairs.py").write_text(SAME_COLUMN)
    assert chosen_strategy(overrides) == "my_pairs.SameColumn"


def test_an_entry_point(cli, tmp_path, monkeypatch):
    info = tmp_path / "site" / "my_pairs-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-pairs\nVersion: 1")
    (info / "entry_points.txt").write_text("[dclfw.plugins]\nbroken = nowhere\ncolumn = my_pairs:SameColumn")
    (tmp_path / "site" / "my_pairs.py").write_text(SAME_COLUMN)
    monkeypatch.syspath_prepend(tmp_path / "site")
    result = cli("plugins", "--json")
    assert {"SameColumn", "Neighborhood"} <= set(json.loads(result.out)["strategies"])
    assert "'broken' failed to load" in result.err
    assert chosen_strategy({"model.strategy": "SameColumn"}) == "my_pairs.SameColumn"


def test_a_file_trains_and_its_saved_config_finds_it_from_elsewhere(cli, tmp_path, monkeypatch):
    Path("my pairs.py").write_text(SAME_COLUMN)
    cli("fit", *BARE, "--plugins", "my pairs.py", "--model.strategy", "SameColumn", "--run_dir", "a")
    assert_same_column("a")
    del sys.modules["dclfw_plugin_my_pairs"]
    monkeypatch.chdir("a/checkpoints")
    cli("validate", "--config", "../config.yaml", "--ckpt_path", "last.ckpt", "--run_dir", tmp_path / "b")
    assert_same_column(tmp_path / "b")


def test_a_loss_plugs_in_with_typed_flags(cli):
    Path("constant.py").write_text(
        "from __future__ import annotations\nfrom dclfw import DenseLoss\n"
        "class Constant(DenseLoss):\n"
        "    def __init__(self, value: float = 0):\n        super().__init__()\n        self.value = value\n"
        "    def compute(self, pairs):\n        return pairs.anchor.features.sum() * 0 + self.value\n"
    )
    flags = ("--model", "DenseContrast", "--model.loss", "Constant", "--model.loss.value", 2.5)
    cli("fit", *BARE, "--plugins", "constant.py", *flags, "--trainer.accumulate_grad_batches", 2, "--run_dir", "a")
    assert metrics("a")[0]["train/loss"] == metrics("a")[0]["val/loss"] == 2.5


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\nimport nowhere", "my_pairs.py:2: ModuleNotFoundError"),
        (SAME_COLUMN.replace("% cols", "% colls"), "SameColumn raised NameError at"),
        (SAME_COLUMN.replace("rows * cols", "cols"), "SameColumn returned shape (14, 14)"),
        (SAME_COLUMN.replace("SameColumn", "SameColumns"), "Did you mean 'SameColumns'?"),
    ],
    ids=range(4),
)
def test_a_faulty_plugin_is_named(cli, source, message):
    Path("my_pairs.py").write_text(source)
    assert message in cli("fit", *BARE, "--plugins", "my_pairs.py", "--model.strategy", "SameColumn", status=2).err


def test_a_name_that_two_classes_have(cli):
    Path("my_pairs.py").write_text(SAME_COLUMN.replace("SameColumn", "Identity"))
    error = cli("fit", *BARE, "--plugins", "my_pairs.py", "--model.strategy", "Identity", status=2).err
    assert "dclfw.Identity, dclfw_plugin_my_pairs.Identity" in error
