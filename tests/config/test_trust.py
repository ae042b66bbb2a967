import shutil
from pathlib import Path

import pytest

from support import REPO, SAME_COLUMN


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("plugins: []", "plugins: [stranger.py]", "never named"),
        ("dclfw.Neighborhood", "stranger.SameColumn", "never named"),
        ("profiler: null", "profiler: {class_path: stranger.SameColumn}", "stranger"),
        ("profiler: null", "profiler: {class_path: dclfw.base.files.Path}", "pathlib, which you have never named"),
        ("name: null", "name: ${oc.env:HOME}", "may not refer elsewhere"),
        ("plugins: []", "extends: other.yaml", "may not refer elsewhere"),
        ("plugins: []", "overlay: x\noverlays: {x: {plugins: [stranger.py]}}", "may not refer elsewhere"),
    ],
)
def test_a_strangers_run_imports_and_expands_nothing(cli, tmp_path, monkeypatch, old, new, message):
    shutil.copytree(REPO / "tests/format1", "run")
    Path("stranger.py").write_text(f"{SAME_COLUMN}\nopen('ran', 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    config = Path("run/config.yaml")
    assert old in config.read_text()
    config.write_text(config.read_text().replace(old, new))
    assert message in cli("validate", "--config", config, "--ckpt_path", "run/checkpoints/last.ckpt", status=2).err
    assert not Path("ran").exists()
