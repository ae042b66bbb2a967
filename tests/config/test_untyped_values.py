"""A saved config cannot have a class built through an argument that takes anything."""

import json
from pathlib import Path

import pytest
import yaml

from dclfw import UserError, runs

MARKER = """
import torch
open("imported", "w").close()

class Images(torch.utils.data.TensorDataset):
    def __init__(self, count: int):
        super().__init__(torch.rand(count, 3, 14, 14))
"""
SPEC = {"class_path": "my_pairs_marker.Images", "init_args": {"count": 8}}


def write_run(config):
    Path("my_pairs_marker.py").write_text(MARKER)
    Path("a/checkpoints").mkdir(parents=True)
    Path("a/config.yaml").write_text(yaml.safe_dump({"format": 1, "wandb": {"mode": "disabled"}, **config}))


@pytest.mark.parametrize(
    "config",
    [
        {"data": {"class_path": "DatasetData", "dataset": SPEC}},
        {"data": "SyntheticData", "model": {"encoder": {"options": {"extra": [SPEC]}}}},
        {"data": "SyntheticData", "model": {"encoder": {"options": {"extra": {"class_path": "dclfw.Identity"}}}}},
    ],
)
def test_a_class_that_the_user_never_named_is_refused(config, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    write_run(config)
    with pytest.raises(UserError, match="never named"):
        runs.fit("a/config.yaml", run_dir="b")
    assert not Path("imported").exists()


def test_a_dataset_named_in_the_users_own_config_may_be_named_by_its_run(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    Path("my_pairs_marker.py").write_text(MARKER)
    views = {"image": {"size": None, "scale": None}}
    settings = {"data.dataset": SPEC, "data.views": views, "trainer.max_epochs": 1, "wandb.mode": "disabled"}
    runs.fit("synthetic", {**settings, "pictures.every_n_epochs": 0, "trainer.num_sanity_val_steps": 0}, "a")
    assert sorted(runs.fit("a/config.yaml", {"trainer.max_epochs": 2}, "a").history) == [0, 1]


@pytest.mark.parametrize("extra", [SPEC, {"blueprint": SPEC}])
def test_a_start_cannot_put_a_class_into_the_config(extra, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("my_pairs_marker.py").write_text(MARKER)
    runs.export("untrained:test_resnet", format="timm", out="out")
    plain = {"init_from": "out", "data": "SyntheticData"}
    assert runs.settings((), plain).details["model"]["init_args"]["encoder"]["init_args"]["name"] == "test_resnet"
    record = Path("out/dclfw_timm.json")
    record.write_text(json.dumps({**json.loads(record.read_text()), "options": {"extra": extra}}))
    for start in ("out", "gone.pth"):
        assert runs.settings((), {**plain, "init_from": start}).details["model"]["init_args"]["encoder"] is None
    assert not Path("imported").exists()
