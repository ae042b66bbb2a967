"""``dclfw evaluate --task detection``."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from dclfw import FPN, AggregatingViT, Encoder
from dclfw.cli.evaluation_config import parse_evaluation
from dclfw.data.layouts import open_layout
from dclfw.data.order import Request
from dclfw.evaluation.average_precision import AveragePrecision
from dclfw.evaluation.detectors import build_detector
from dclfw.evaluation.fine_tuning import FineTuning, TrainingBatches, lr_factor
from dclfw.evaluation.settings import Detection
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


def protocol(name):
    return parse_evaluation([MODEL, "--config", f"detection/{name}"]).settings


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


def assert_ap_is_pycocotools(root):
    """On guesses that are the true objects shifted, with some of them missed, doubled or of the wrong class."""
    reference, val = COCO(root / "annotations/instances_val2017.json"), open_layout(root).images("val")
    category_ids, rng = [None, *sorted(reference.cats)], np.random.default_rng(0)
    precision, records, guesses = AveragePrecision(masks=True), [], []
    for index, id_ in enumerate(sorted(reference.imgs)):
        objects = val.objects(index, with_masks=True)
        picked = torch.from_numpy(rng.integers(len(objects.boxes), size=rng.integers(0, 12) if index else 0))
        shift = int(rng.integers(0, 7))
        found = {
            "boxes": (objects.boxes[picked] + torch.from_numpy(rng.normal(0, 2, (len(picked), 1)))).float(),
            "labels": torch.where(torch.from_numpy(rng.random(len(picked)) < 0.2), 1, objects.classes[picked]),
            "scores": torch.from_numpy(rng.random(len(picked)).round(1)).float(),
            "masks": objects.masks[picked].roll(shift, -1),
        }
        records.append(precision.record(found, objects))
        for (x0, y0, x1, y1), label, score, mask in zip(
            found["boxes"].tolist(), *list(found.values())[1:], strict=True
        ):
            guess = {"image_id": id_, "category_id": category_ids[label], "score": float(score)}
            runs = coco_masks.encode(np.asfortranarray(mask.numpy()))
            guesses.append(
                {"bbox": {**guess, "bbox": [x0, y0, x1 - x0, y1 - y0]}, "segm": {**guess, "segmentation": runs}}
            )
    summary, classes = precision.compute(records)
    for kind, name in (("bbox", "box_ap"), ("segm", "mask_ap")):
        scoring = COCOeval(copy.deepcopy(reference), reference.loadRes([guess[kind] for guess in guesses]), kind)
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
        ours = [summary[name + suffix] for suffix in ("", "50", "75", "_small", "_medium", "_large")]
        assert np.nan_to_num(ours, nan=-1) == pytest.approx(scoring.stats[:6], abs=1e-7)
        assert 0.02 < ours[0] < 0.9
        expected = {number: curves.mean() for number, curves in enumerate(scoring.eval["precision"][..., 0, 2].T, 1)}
        assert {number: row[name] for number, row in classes.items()} == pytest.approx(expected)


def test_average_precision_is_pycocotools(tmp_path):
    assert_ap_is_pycocotools(write_coco(tmp_path / "coco", (("train", 1), ("val", 10))))


@pytest.mark.slow
def test_average_precision_is_pycocotools_on_real_annotations(real_data):
    assert_ap_is_pycocotools(real_data / "coco")


def test_no_detections_score_zero(tmp_path):
    objects = open_layout(write_coco(tmp_path / "coco")).images("val").objects(0, with_masks=True)
    nothing = {"boxes": objects.boxes[:0], "labels": objects.classes[:0], "masks": objects.masks[:0]}
    precision = AveragePrecision(masks=True)
    summary, classes = precision.compute([precision.record({**nothing, "scores": torch.zeros(0)}, objects)])
    assert (summary["box_ap"], summary["mask_ap"], classes[2]["box_ap50"]) == (0, 0, 0)


def test_flips_move_boxes_and_masks_with_the_image_and_crowds_are_left_out(tmp_path):
    batches = TrainingBatches(open_layout(write_coco(tmp_path / "coco")).images("train"), masks=True, seed=0)
    images, targets = batches[Request([0] * 8, range(8))]
    assert {target["boxes"][1, 0].item() for target in targets} == {44, 4}
    for image, target in zip(images, targets, strict=True):
        assert target["labels"].tolist() == [1, 2]
        assert torch.equal(
            torchvision.ops.masks_to_boxes(target["masks"]) + torch.tensor([0, 0, 1, 1]), target["boxes"]
        )
        assert image[0][target["masks"][0].bool()].mean() > 0.75


@pytest.mark.parametrize(
    ("name", "warmup", "drops", "steps"),
    [("voc_c4", 100, (18000, 22000), 24000), ("coco_fpn", 1000, (60000, 80000), 90000)],
)
def test_the_protocols_have_the_published_schedules(name, warmup, drops, steps):
    settings = protocol(name)
    assert (settings.trainer.max_steps, settings.detection.images_per_step) == (steps, 16)
    at = (0, warmup // 2, warmup, drops[0] - 1, drops[0], drops[1] - 1, drops[1])
    rates = [settings.detection.lr * lr_factor(step, steps, settings.detection) for step in at]
    assert rates == pytest.approx([2e-5, 0.01001, 0.02, 0.02, 0.002, 0.002, 0.0002])


@pytest.mark.parametrize("neck", ["fpn", "c4"])
def test_the_detector_sees_the_encoders_own_features(neck):
    encoder, image, seen = Encoder("test_resnet", mean=[0.1, 0.5, 0.7], std=[0.2, 0.3, 0.4]), torch.rand(3, 64, 96), []
    options = Detection(neck=neck, train_sizes=[64], test_proposals=(5, 2))
    detector = build_detector(encoder, options, 2, masks=False).eval()
    encoder.model.layer3.register_forward_hook(lambda module, inputs, output: seen.append(output))
    with torch.no_grad():
        detector([image])
        torch.testing.assert_close(seen[0], encoder.feature_map(image[None], 16), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Encoder("test_resnet", stride=16),
        lambda: Encoder("test_resnet", pyramid=FPN()),
        lambda: Encoder("test_vit", options={"patch_size": 14, "img_size": 28}),
        lambda: AggregatingViT("test_vit"),
    ],
)
def test_any_encoder_gets_gradients_through_the_pyramid(make):
    detector = build_detector(make(), Detection(train_sizes=[50], regions=4, width=8), 2, masks=True)
    target = {"boxes": torch.tensor([[5.0, 5, 40, 30]]), "labels": torch.tensor([2]), "masks": torch.ones(1, 50, 70)}
    sum(detector([torch.rand(3, 50, 70)], [target]).values()).backward()
    assert [key for key, value in detector.named_parameters() if value.requires_grad and value.grad is None] == []


def test_an_interrupted_fine_tuning_resumes_exactly(cli, tmp_path, monkeypatch):
    command = (
        *("evaluate", MODEL, "--data.root", write_coco(tmp_path / "coco", (("train", 3), ("val", 1))), *TINY),
        *("--trainer.max_steps", 3, "--detection.checkpoint_every", 2, "--detection.batch_norm", "true"),
    )
    whole = json.loads(cli(*command, "--run_dir", "whole").out)
    with monkeypatch.context() as patch:
        patch.setattr(FineTuning, "_estimate_statistics", lambda *_: exit(9))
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

    result = cli(
        *("evaluate", "untrained:resnet10t", "--data.root", coco_subset(real_data / "coco", tmp_path / "coco", plain)),
        *(
            "--task",
            "detection",
            "--detection.train_sizes",
            "[96]",
            "--detection.test_size",
            96,
            "--detection.width",
            32,
        ),
        *("--detection.regions", 32, "--detection.lr", 0.002, "--trainer.max_steps", 100, "--run_dir", "a", "--json"),
    )
    values = json.loads(result.out)
    assert values["detection/box_ap50"] > 0.5
    assert values["detection/mask_ap50"] > 0.2
