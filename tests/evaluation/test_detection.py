"""Average precision against pycocotools, and the detectors and batches of a fine-tuning."""

import copy

import numpy as np
import pytest
import torch
import torchvision
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from dclfw import FPN, AggregatingViT, Encoder
from dclfw.data.layouts.detect import open_layout
from dclfw.data.loading.order import BatchRequest
from dclfw.evaluation.average_precision import AveragePrecision
from dclfw.evaluation.detector_training import TrainingBatches
from dclfw.evaluation.detectors import build_detector
from dclfw.evaluation.settings import Detection
from labelled_files import write_coco

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")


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
    images, targets = batches[BatchRequest([0] * 8, range(8))]
    assert {target["boxes"][1, 0].item() for target in targets} == {44, 4}
    for image, target in zip(images, targets, strict=True):
        assert target["labels"].tolist() == [1, 2]
        assert torch.equal(
            torchvision.ops.masks_to_boxes(target["masks"]) + torch.tensor([0, 0, 1, 1]), target["boxes"]
        )
        assert image[0][target["masks"][0].bool()].mean() > 0.75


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
