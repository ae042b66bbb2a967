"""``dclfw evaluate`` with the tasks linear and knn."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image

from dclfw import Encoder, LinearProbe
from dclfw.data.layouts.detect import open_layout
from dclfw.encoders.calibration import calibrated_batchnorm
from dclfw.weights.load import load_encoder
from labelled_files import write_coco, write_voc
from support import spawn, write_folder

MODEL = "untrained:test_resnet"
SMALL = ("--data.probe_size", "[64, 80]")


@pytest.fixture
def undrawn(monkeypatch):
    """Rendering the picture of predictions takes longer than a tiny evaluation."""
    monkeypatch.setattr(Figure, "savefig", lambda *args, **kwargs: None)


def evaluate(cli, root, *flags, model=MODEL):
    return json.loads(cli("evaluate", model, "--data.root", root, *SMALL, "--json", *flags).out)


def test_linear_is_the_probe_on_a_calibrated_encoder(cli, masked_folder, undrawn):
    result = evaluate(cli, masked_folder, "--task", "linear", "--data.batch_size", 1)
    encoder: Encoder = load_encoder(MODEL).encoder
    probe, splits = LinearProbe(), open_layout(masked_folder).splits(0, 0)
    images = [torch.stack([source.image(index) for index in range(len(source))]) / 255 for source in splits]
    with torch.no_grad(), calibrated_batchnorm(encoder, lambda: encoder.feature_map(images[0])):
        for source, batch, fit in zip(splits, images, (True, False), strict=True):
            labels = torch.stack([source.labels(index) for index in range(len(source))])
            features = torch.cat([encoder.feature_map(image[None]) for image in batch])
            probe.update(features, labels, torch.arange(len(source)), fit)
    assert result["probe/miou"] == pytest.approx(float(probe.compute()["miou"]), abs=2e-3)
    assert result["probe/miou"] > 0.7
    assert (result["split"], result["train_images"], result["images"], result["probe/patches"]) == ("val", 12, 5, 240)
    assert [row["pixels"] for row in result["classes"]] == labels[labels >= 0].bincount().tolist()
    assert np.mean([row["iou"] for row in result["classes"]]) == pytest.approx(result["probe/miou"])


@pytest.mark.parametrize(
    ("task", "cap"),
    [pytest.param("linear", "--linear.max_patches", marks=pytest.mark.slow), ("knn", "--knn.memory_size")],
)
def test_caps_hold_and_class_names_stay_text(cli, drawn, tmp_path, task, cap):
    names = ("=1+1", r"[red]$\x$ 道")
    root = write_coco(tmp_path / "coco", names=names)
    shown = cli("evaluate", "--data.root", root, MODEL, *SMALL, "--task", task, cap, 64, "--run_dir", "out")
    assert all(name in shown.out for name in names)
    result = json.loads(Path(f"out/{task}_results.json").read_text())
    assert (result["split"], result["images"]) == ("val", 3)
    assert result["probe/patches"] == 64
    assert result["probe/accuracy"] > 0.72, "two thirds of the pixels are background"
    with Path(f"out/{task}_classes.csv").open(encoding="utf-8") as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["background", "'=1+1", names[1]]
    _, labels, predicted = (axes.images[-1].get_array() for axes in drawn(f"out/{task}_predictions.png")[:3])
    areas = np.unique(np.reshape(labels.data, (-1, 3)), axis=0, return_counts=True)[1]
    assert sorted(areas) == [2 * 64, 24 * 32, 32 * 30, 3264], "the thin crowd, two objects and the background"
    assert (predicted == labels).all(axis=-1).mean() == pytest.approx(result["probe/accuracy"], abs=0.1)
    again = cli("evaluate", "--config", f"out/{task}_config.yaml", "--print_config").out
    assert again == Path(f"out/{task}_config.yaml").read_text()


@pytest.fixture(scope="module")
def odd_folders(tmp_path_factory):
    """A folder with "data", which is in order, "plain" without masks, and "blank" with masks of one class."""
    root = tmp_path_factory.mktemp("folders")
    write_folder(root / "data", {"train": 2, "val": 1})
    write_folder(root / "plain", {"train": 2, "val": 1}, masks=False)
    for path in write_folder(root / "blank", {"train": 2, "val": 1}).glob("masks/*/*"):
        Image.open(path).point(lambda value: 0).save(path)
    return root


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((MODEL,), "--data.root DIR"),
        (("--data.root", "data"), "MODEL"),
        ((MODEL, "--data.root", "plain"), "no training images with masks"),
        ((MODEL, "--data.root", "data", "--task", "detection"), "no training images with boxes"),
        ((MODEL, "--data.root", "data", "--task", "lineal"), "lineal"),
        ((MODEL, "--data.root", "data", "--split", "test"), "Use --split val"),
        ((MODEL, "--data.root", "data", "--data.batchsize", 2), "Did you mean 'batch_size'"),
        ((MODEL, "--data.root", "data", "--data.batch_size", 0), "must be at least 1"),
        ((MODEL, "--data.root", "data", "--knn.neighbors", "many"), "knn.neighbors"),
        ((MODEL, "--data.root", "data", "--trainer.devices", 0), "devices"),
        ((MODEL, "--data.root", "data", "--config", "folder"), "a recipe for `dclfw fit`"),
        ((MODEL, "--data.root", "blank", *SMALL), "it takes two"),
    ],
)
def test_mistakes_are_named(cli, odd_folders, monkeypatch, args, message):
    monkeypatch.chdir(odd_folders)
    result = cli("evaluate", *args, "--json", status=2)
    assert message in result.err
    assert not result.out


@pytest.mark.slow
@pytest.mark.parametrize(("task", "batch_size"), [("linear", 2), ("knn", 5)])
def test_two_processes_equal_one(cli, masked_folder, task, batch_size):
    """With an odd number of batches to score: three, or one."""
    flags = ("--task", task, "--data.batch_size", batch_size, "--linear.max_patches", 120, "--knn.memory_size", 240)
    one = evaluate(cli, masked_folder, *flags, "--trainer.accelerator", "cpu")
    two = spawn(
        *("-m", "dclfw", "evaluate", MODEL, "--data.root", masked_folder, *SMALL, *flags, "--json"),
        *("--trainer.accelerator", "cpu", "--trainer.devices", 2, "--data.num_workers", 1, "--run_dir", "two"),
    )
    assert json.loads(two.out) == {**one, "run_dir": str(Path("two").absolute())}


@pytest.mark.slow
def test_a_run_is_evaluated_on_voc_in_its_own_directory(cli, tmp_path):
    data = ("--data.root", write_voc(tmp_path / "voc"), *SMALL, "--run_dir", "a")
    short = ("--data.epoch_size", 16, "--trainer.max_epochs", 1, "--wandb.mode", "disabled")
    fitted = json.loads(cli("fit", "--config", "folder", *data, *short, "--json").out)
    config = Path("a/config.yaml").read_text()
    result = json.loads(cli("evaluate", "a", *data, "--json").out)
    assert result["probe/miou"] == pytest.approx(fitted["probe/miou"], abs=2e-3)
    assert [row["name"] for row in result["classes"]] == ["background", "dog", "person"]
    assert Path("a/config.yaml").read_text() == config


@pytest.mark.slow
def test_imagenet_weights_give_the_known_miou_on_camvid(cli, real_data):
    data = ("--data.root", real_data / "camvid", "--data.ignore_index", 11)
    result = json.loads(cli("evaluate", "resnet18.a1_in1k", *data, "--json").out)
    assert (result["split"], result["probe/miou"]) == ("test", pytest.approx(0.44, abs=0.01))
