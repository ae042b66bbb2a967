"""W&B and TensorBoard, read back from real offline runs."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image

from dclfw import Neighborhood, SyntheticData
from dclfw.config.merge import as_list
from dclfw.reports.dashboard import workspace
from dclfw.reports.panels import PICTURES
from support import BARE, TINY, defined, grid_patches, metrics, spawn

OF_SEGMENT = {"masks/miou", "masks/accuracy", "pictures/masks"}


def records(run_dir):
    (folder,) = Path(run_dir).glob("wandb/offline-run-*")
    lines = spawn("-m", "wandb", "leet", "inspect", "--json", folder).out.splitlines()
    return folder, [json.loads(line) for line in lines]


def first_tile(sheet, row):
    """Read the 14 x 14 pixels that begin a row of a sheet, whose tiles are 256 wide and 4 apart."""
    centers = ((np.arange(14) + 0.5) * 256 / 14).astype(int)
    return sheet[260 * row + centers][:, centers]


def test_an_offline_run_holds_the_config_every_scalar_and_b(cli, tiny_run):
    estimate = ("--pairs.reference", tiny_run, "--pictures.every_n_epochs", 5)
    cli("fit", *TINY, "--wandb.mode", "auto", "--data.probe_images", 2, *estimate, "--run_dir", "a")
    folder, found = records("a")
    (config,) = [record["run"]["config"]["update"] for record in found if record["type"] == "run"]
    assert config["model"]["init_args"]["strategy"]["init_args"]["size"] == 3

    history = [record["history"]["item"] for record in found if record["type"] == "history"]
    definitions = [record["metric"] for record in found if record["type"] == "metric"]
    by_epoch = {metric.get("name") for metric in definitions if metric.get("step_metric") == "epoch"}
    for epoch, row in metrics("a").items():
        logged = {key: value for item in history if item.get("epoch") == epoch for key, value in item.items()}
        assert {key: logged.get(key) for key in row} == pytest.approx(row)
        assert row.keys() - {"epoch"} <= by_epoch

    (name,) = [name for item in history for name in item.get("pictures/B.filenames", ())]
    ink = np.array(Image.open(folder / "files" / name))[::2, ::2, 0] < 128
    assert np.array_equal(ink, Neighborhood(3)(*[grid_patches((14, 14))] * 2).matrix)

    logged = {key.removesuffix(".filenames") for item in history for key in item}
    sections = workspace("team", "project")._to_model().spec.section.panel_bank_config.sections
    configs = [panel.config for section in sections for panel in section.panels]
    fields = ("metrics", "media_keys", "x_axis", "y_axis")
    named = [key for config in configs for field in fields for key in as_list(getattr(config, field, None))]
    assert len(named) > 30
    assert {key.removeprefix("summary:") for key in named} - logged == OF_SEGMENT, "it shows only what a run logs"

    def picture(key):
        name = next(name for item in history for name in item.get(f"pictures/{key}.filenames", ()))
        return np.array(Image.open(folder / "files" / name))

    val = SyntheticData(train_size=16, val_size=7).sources.val
    image, labels = val.image(0).permute(1, 2, 0).numpy(), val.labels(0).numpy()
    for key in ("pca", "probe"):
        np.testing.assert_allclose(first_tile(picture(key), 0), 255 * (image - image.min()) / np.ptp(image), atol=1)
    np.testing.assert_allclose(first_tile(picture("probe"), 1), 255 * colormaps["tab10"](labels)[..., :3], atol=1)
    anchor = (picture("pairs") == (0xF0, 0xE4, 0x42)).all(axis=-1)
    quarters = [part.any() for half in np.array_split(anchor, 2) for part in np.array_split(half, 2, axis=1)]
    assert quarters == [False, False, True, False]


@pytest.mark.parametrize("broken", ["wandb.init", "wandb.Run.log"])
def test_a_failure_never_stops_training(cli, tiny_run, monkeypatch, broken):
    def fail(*args, **kwargs):
        raise RuntimeError("broken")

    monkeypatch.setattr(broken, fail)
    assert cli("fit", *BARE, "--wandb.mode", "offline", "--run_dir", "a").err.count("W&B failed") == 1
    assert defined(metrics("a")[0]) == {key: value for key, value in metrics(tiny_run)[0].items() if "probe" not in key}


def test_tensorboard_gets_scalars_and_pictures(cli):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logger = ("--trainer.logger", "TensorBoardLogger", "--trainer.logger.save_dir", "logs")
    once = ("--trainer.num_sanity_val_steps", 0, "--data.probe_images", 2)
    cli("fit", *TINY, *logger, *once, "--pictures.every_n_epochs", 1, "--run_dir", "a")
    events = EventAccumulator("logs/lightning_logs/version_0").Reload()
    assert events.Scalars("features/pcr")[-1].value == pytest.approx(metrics("a")[0]["features/pcr"])
    assert set(events.Tags()["images"]) == set(PICTURES) - OF_SEGMENT
