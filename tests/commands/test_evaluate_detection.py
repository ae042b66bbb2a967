"""``dclfw evaluate --task detection``."""

import json
from pathlib import Path

import pytest
import torch
from lightning.fabric.plugins import MixedPrecision
from matplotlib.figure import Figure
from pycocotools.coco import COCO
from torchvision.models.detection.roi_heads import RoIHeads

from dclfw.evaluation.detector_training import DetectorTraining
from labelled_files import edit_json, write_coco, write_voc
from support import spawn

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")
MODEL = "untrained:test_resnet"

TINY = (
    *("--task", "detection", "--detection.train_sizes", "[56, 64]", "--detection.test_size", 64),
    *("--detection.width", 16, "--detection.head_width", 32, "--detection.regions", 8),
    *("--detection.train_proposals", "[30, 10]", "--detection.test_proposals", "[30, 5]"),
    *("--detection.precise_bn_steps", 2, "--trainer.accelerator", "cpu", "--json"),
)


@pytest.fixture
def undrawn(monkeypatch):
    """Rendering the picture of predictions takes longer than a tiny evaluation."""
    monkeypatch.setattr(Figure, "savefig", lambda *args, **kwargs: None)


def detector_weights(run_dir):
    return torch.load(Path(run_dir) / "detector.pt", weights_only=True)["model"]


def coco_subset(source, root, keep):
    """The training images whose annotations pass ``keep``, as both splits."""
    reference = COCO(source / "annotations/instances_train2017.json")
    ids = keep({id_: reference.imgToAnns[id_] for id_ in sorted(reference.imgs)})
    content = {
        "images": reference.loadImgs(ids),
        "annotations": [entry for id_ in ids for entry in reference.imgToAnns[id_]],
        "categories": reference.dataset["categories"],
    }
    (root / "annotations").mkdir(parents=True)
    for split in ("train2017", "val2017"):
        (root / split).symlink_to(source / "train2017")
        (root / f"annotations/instances_{split}.json").write_text(json.dumps(content))
    return root


@pytest.mark.parametrize("precision", ["bf16-mixed", pytest.param("16-mixed", marks=pytest.mark.slow)])
def test_in_half_precision_boxes_keep_their_digits(cli, tmp_path, monkeypatch, undrawn, precision):
    if precision == "16-mixed":  # which Fabric would turn into bf16 on a CPU
        monkeypatch.setattr(MixedPrecision, "forward_context", lambda self: torch.autocast("cpu", torch.float16))
    seen, forward = set(), RoIHeads.forward

    def watched(heads, features, proposals, sizes, targets=None):
        boxes = [*proposals, *(target["boxes"] for target in targets or ())]
        seen.update((box.dtype, torch.get_autocast_dtype("cpu")) for box in boxes if torch.is_autocast_enabled("cpu"))
        return forward(heads, features, proposals, sizes, targets)

    monkeypatch.setattr(RoIHeads, "forward", watched)
    root = write_coco(tmp_path / "coco", (("train", 3), ("val", 1)))
    flags = ("--trainer.max_steps", 1, "--detection.batch_norm", "true", "--trainer.precision", precision)
    result = json.loads(cli("evaluate", MODEL, "--data.root", root, *TINY, *flags).out)
    assert seen == {(torch.float32, torch.float16 if precision == "16-mixed" else torch.bfloat16)}
    assert result["train/loss"] > 0


def test_an_interrupted_fine_tuning_resumes_exactly(cli, tmp_path, monkeypatch, undrawn):
    command = (
        *("evaluate", MODEL, "--data.root", write_coco(tmp_path / "coco", (("train", 3), ("val", 1))), *TINY),
        *("--trainer.max_steps", 3, "--detection.checkpoint_every", 2, "--detection.batch_norm", "true"),
    )
    whole = json.loads(cli(*command, "--run_dir", "whole").out)
    with monkeypatch.context() as patch:
        patch.setattr(DetectorTraining, "_estimate_statistics", lambda *_: exit(9))
        cli(*command, "--run_dir", "parts", status=9)
    resumed = cli(*command, "--run_dir", "parts")
    assert "Resuming from step 2" in resumed.err
    assert json.loads(resumed.out) == {**whole, "run_dir": str(tmp_path / "parts")}
    torch.testing.assert_close(detector_weights("parts"), detector_weights("whole"), atol=0, rtol=0)
    assert [(row["name"], row["objects"]) for row in whole["classes"]] == [("red", 1), ("blue", 1)]
    assert "differs in detection.lr" in cli(*command, "--run_dir", "parts", "--detection.lr", 1, status=2).err


def test_c4_on_voc_leaves_difficult_objects_unscored(cli, tmp_path):
    data = ("--data.root", write_voc(tmp_path / "voc"), "--config", "detection/voc_c4", "--config", "cpu")
    result = json.loads(cli("evaluate", MODEL, *data, *TINY, "--trainer.max_steps", 1).out)
    assert (result["split"], result["train_images"], result["images"]) == ("test", 9, 2)
    assert [(row["name"], row["objects"]) for row in result["classes"]] == [("person", 2)]
    assert "detection/mask_ap" not in result


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        (MODEL, ("--config", "detection/coco_fpn"), "--detection.masks false"),
        ("untrained:test_vit", ("--config", "detection/voc_c4"), "built from a ResNet"),
        (MODEL, ("--config", "detection/voc_c4", "--data.batch_size", 3), "no multiple of 3"),
        (MODEL, ("--detection.anchor_sizes", "[8]"), "each of 5 levels"),
    ],
)
def test_mistakes_are_named(cli, tmp_path, model, flags, message):
    root = write_coco(tmp_path / "coco")
    for file in root.glob("annotations/*"):
        edit_json(file, lambda content: [entry.pop("segmentation") for entry in content["annotations"]])
    assert message in cli("evaluate", model, "--data.root", root, *TINY, *flags, status=2).err


@pytest.mark.slow
def test_two_processes_fine_tune_and_score_as_one_does(cli, tmp_path):
    command = (
        *("evaluate", MODEL, "--data.root", write_coco(tmp_path / "coco"), *TINY, "--run_dir", "a"),
        *("--trainer.max_steps", 40, "--detection.lr", 0.005, "--detection.batch_norm", "true"),
        *("--data.batch_size", 1, "--detection.images_per_step", 4),
    )
    two = json.loads(spawn("-m", "dclfw", *command, "--trainer.devices", 2).out)
    assert two["detection/box_ap50"] > 0.2
    assert two["detection/box_ap_low"] <= two["detection/box_ap"] <= two["detection/box_ap_high"]
    assert json.loads(cli(*command).out) == two, "one process scores the finished detector alike"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["voc_c4", "coco_fpn"])
def test_both_protocols_take_steps_on_real_coco(cli, real_data, tmp_path, name):
    root = coco_subset(real_data / "coco", tmp_path / "coco", lambda images: list(images)[:4])
    short = ("--trainer.max_steps", 2, "--detection.precise_bn_steps", 1, "--detection.regions", 8, "--run_dir", "a")
    configs = ("--config", f"detection/{name}", "--config", "cpu")
    result = json.loads(cli("evaluate", "untrained:resnet50", "--data.root", root, *configs, *short, "--json").out)
    assert result["train/loss"] > 4, "it starts near log 81"
    assert ("detection/mask_ap" in result) == (name == "coco_fpn")


@pytest.mark.slow
def test_a_small_detector_overfits_real_images(cli, real_data, tmp_path):
    def plain(images):
        return [id_ for id_, found in images.items() if len(found) <= 3 and min(e["area"] for e in found) > 8000][:4]

    root = coco_subset(real_data / "coco", tmp_path / "coco", plain)
    small = ("--detection.train_sizes", "[96]", "--detection.test_size", 96, "--detection.width", 32)
    data = ("--data.root", root, "--data.hold_out", "name")
    result = cli(
        *("evaluate", "untrained:resnet10t", *data, "--task", "detection", *small),
        *("--detection.regions", 32, "--detection.lr", 0.002, "--trainer.max_steps", 100, "--run_dir", "a", "--json"),
    )
    values = json.loads(result.out)
    assert values["detection/box_ap50"] > 0.5
    assert values["detection/mask_ap50"] > 0.2
