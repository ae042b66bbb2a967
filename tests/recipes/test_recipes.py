"""The shipped recipes through the real command."""

import json

import pytest

from support import assert_pcr_beats_chance, metrics


@pytest.mark.slow
def test_synthetic(cli):
    cli("fit", "--config", "synthetic", "--run_dir", "a")
    rows = metrics("a")
    last = rows[max(rows)]
    assert last["pairs/mu_k1"] == pytest.approx(0.5905, abs=1e-4)
    assert last["pairs/alpha"] == pytest.approx(0.14, abs=0.03)
    assert last["probe/accuracy"] >= max(0.62, rows[-1]["probe/accuracy"] + 0.06)


@pytest.mark.slow
def test_folder_learns_on_camvid_in_one_epoch(cli, real_data):
    data = ("--data.root", real_data / "camvid", "--data.ignore_index", 11)
    cli("fit", "--config", "folder", *data, "--trainer.max_epochs", 1, "--run_dir", "a")
    rows = metrics("a")
    assert None not in rows[max(rows)].values()
    assert rows[max(rows)]["probe/miou"] >= rows[-1]["probe/miou"] + 0.06


@pytest.mark.slow
def test_the_imagenet_recipe_takes_steps(cli, real_data):
    data = ("--data.root", real_data / "imagenet-sample", "--data.batch_size", 2, "--data.num_workers", 1)
    small = ("--data.monitor_size", 4, "--trainer.max_steps", 2, "--trainer.num_sanity_val_steps", 0)
    result = json.loads(cli("fit", "--config", "methods/spectral_pixcontrast", *data, *small, "--json").out)
    assert (result["pairs/k"], result["features/pool_size"], result["pairs/alpha"]) == (6, 4 * 49, None)
    assert_pcr_beats_chance(result, images=4)
    assert -2 < result["train/loss"] < result["health/collapsed_loss"], "between a perfect loss and a collapsed one"
    assert 0 < result["pairs/mu_k1"] < 1, "the pairs join more than single patches, and fewer than all"


def test_quick_takes_a_folder_with_fewer_images_than_its_batch(cli, masked_folder):
    small = ("--data.root", masked_folder, "--data.probe_size", "[32, 32]", "--model.encoder.name", "test_resnet")
    short = ("--trainer.max_steps", 2, "--probe.every_n_epochs", 0)
    cli("fit", "--config", "folder", "--config", "quick", *small, *short, "--run_dir", "a")
    rows = metrics("a")
    assert rows[0]["val/loss"] != rows[-1]["val/loss"]
    assert rows[0]["pairs/k"] == 4 * 4 // 8, "an eighth of the patches of a view"
