"""Every labelled pixel counts, and an image's shape does not decide its score, in evaluate and in a fit's probe."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure

from dclfw import DatasetData, runs
from dclfw.commands import evaluate as command
from dclfw.data.loading.choosing import equal_parts
from dclfw.data.loading.cutting import Cutting
from dclfw.data.source import TensorSource
from dclfw.evaluation.patches import PatchSample, kept_patches
from dclfw.features.extraction import FeatureExtractor
from dclfw.features.probing import run_probe, unlearned_note
from dclfw.metrics.scores.units import units_of
from dclfw.weights.choice import choose

SIZE = (48, 64)
COLORS = torch.tensor([[0.9, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.6]])


@pytest.fixture(autouse=True)
def undrawn(monkeypatch):
    monkeypatch.setattr("dclfw.evaluation.segmentation.segmentation_picture", lambda *args: Figure())
    monkeypatch.setattr(Figure, "savefig", lambda *args, **kwargs: None)


def mean_color():
    layer = torch.nn.Conv2d(3, 3, 8, 8, bias=False)
    layer.weight.data = torch.eye(3)[..., None, None].repeat(1, 1, 8, 8) / 64
    return torch.nn.Sequential(layer)


def scene(height, width, cell=16, classes=3):
    mask = torch.randint(classes, (height // cell, width // cell)).repeat_interleave(cell, 0).repeat_interleave(cell, 1)
    return COLORS[mask].movedim(-1, 0) + 0.05 * torch.rand(3, height, width), mask


def clicked(height, width, count):
    image, mask = scene(height, width, cell=math.gcd(height, width))
    places = torch.randperm(height * width)[:count]
    return image, torch.full((height * width,), -1).scatter(0, places, mask.flatten()[places]).view(height, width)


def cut(scenes, height, width):
    return [
        (image[:, top : top + height, left : left + width], mask[top : top + height, left : left + width])
        for image, mask in scenes
        for top in range(0, len(mask), height)
        for left in range(0, mask.shape[1], width)
    ]


def scored(task, train, val, cap=None, images=128, hold_out="group"):
    """Return the mIoU, the number of scored pixels and the number of patches that were fitted on."""
    data = DatasetData(train, val, probe_size=SIZE, probe_images=images, hold_out=hold_out)
    if task == "fit":
        result = run_probe(*map(FeatureExtractor(mean_color(), "cpu").encode, data.probe_batches()), "cpu")
        return result.scores["miou"], int(result.counts[..., 2].sum()), None
    caps = {} if cap is None else {"linear.max_patches": cap, "knn.memory_size": cap}
    result = runs.evaluate(mean_color(), {"data": data, "data.probe_size": SIZE, **caps}, task=task)
    assert result.metrics["probe/miou_low"] <= result.metrics["probe/miou"] <= result.metrics["probe/miou_high"]
    pixels = sum(row["pixels"] for row in result.details["classes"])
    return result.metrics["probe/miou"], pixels, result.metrics["probe/patches"]


@pytest.mark.parametrize("task", ["fit", "linear", "knn"])
def test_every_click_counts_among_many_blank_masks_and_under_caps(task):
    blank = [clicked(48, 64, 0)] * 9
    train, val = ([*blank, clicked(90, 120, 14), clicked(48, 768, 10), *blank] for _ in range(2))
    miou, pixels, _ = scored(task, train, val, cap=48, images=2)
    assert pixels == 24
    assert miou > 0.7


@pytest.mark.parametrize("task", ["fit", "linear"])
def test_a_line_of_one_pixel_is_scored_in_a_mask_much_larger_than_the_probe_sees(task):
    image, mask = scene(400, 600, cell=200, classes=2)
    mask[:, :200], mask[:, -200:], mask[0] = 0, 1, 2
    image = COLORS[mask].movedim(-1, 0)
    miou, pixels, _ = scored(task, [(image, mask)], [(image, mask)], hold_out="name")
    assert pixels == 400 * 600
    assert miou == pytest.approx(2 / 3, abs=0.05), "the line is too thin to be found, and its class counts"


@pytest.mark.parametrize(
    ("task", "shape"),
    [("fit", (48, 640)), ("fit", (144, 256)), ("linear", (576, 64)), ("linear", (144, 256)), ("knn", (48, 640))],
)
def test_strips_and_mosaics_score_as_their_pieces_do(task, shape):
    train, val = ([scene(*shape), scene(*SIZE), scene(*SIZE)] for _ in range(2))
    whole, pieces = scored(task, train, val), scored(task, cut(train, *SIZE), cut(val, *SIZE))
    assert whole == pytest.approx(pieces, abs=0.02 if task == "knn" else 1e-3)


@pytest.mark.parametrize("size", [(640, 480), (360, 640), (2048, 1024), (1080, 2340), (1, 1)])
def test_photographs_stay_whole(size):
    assert len(Cutting((192, 256), typical=(1280, 720)).windows(*size)) == 1


def test_a_strip_is_cut_unless_the_probe_has_its_shape():
    assert len(Cutting((96, 1536)).windows(1600, 100)) == 1
    windows = Cutting((192, 256)).windows(1601, 100)
    assert (len(windows), sum(window.width for window in windows)) == (12, 1601)
    assert len(Cutting((192, 256)).windows(1, 3200)) == 100


def test_the_probe_of_a_fit_takes_a_bounded_number_of_pieces():
    strips = [scene(48, 1280)] * 2
    train, _ = DatasetData(strips, strips, probe_size=SIZE, probe_images=2).probe_batches()
    assert sum(len(batch.ids) for batch in train) == 8


def test_a_cap_keeps_an_equal_part_of_each_image_and_labelled_patches_first():
    assert equal_parts([1, 9, 0, 9, 3], 11) == [1, 4, 0, 3, 3]
    lengths = torch.randint(60, (50,)).tolist()
    shares = [(torch.arange(60) < length).float()[:, None] for length in lengths]
    samples = [PatchSample(torch.arange(60)[:, None], own, torch.tensor([0])) for own in shares]
    kept = kept_patches(enumerate(samples), 300)
    expected = [list(range(part)) for part in equal_parts(lengths, 300) if part]
    assert [sample.features[:, 0].tolist() for sample in kept] == expected


def test_classes_that_only_one_side_holds(monkeypatch):
    found = []
    monkeypatch.setattr(
        command, "evaluate_linear", lambda job, run=command.evaluate_linear: found.append(run(job)) or found[0]
    )
    image, mask = scene(96, 128)
    data = DatasetData([(image, mask)], [(image, mask.masked_fill(mask == 2, 5))], hold_out="name")
    result = runs.evaluate(mean_color(), {"data": data})
    rows = {row["index"]: row for row in found[0].classes}
    assert (math.isnan(rows[2]["iou"]), rows[2]["pixels"], rows[5]["iou"]) == (True, 0, 0)
    assert rows[2]["predicted"] == pytest.approx(rows[5]["pixels"], rel=0.1)
    assert result.metrics["probe/miou"] == pytest.approx((rows[0]["iou"] + rows[1]["iou"]) / 3)
    assert "lack class 5," in found[0].notes[0]


@pytest.mark.parametrize(("step", "units"), [(4, 8), (0, 1)])
def test_one_long_clip_is_divided_only_if_its_picture_changes(step, units, monkeypatch):
    monkeypatch.setattr(
        "dclfw.metrics.scores.units.related_groups", lambda source, indices: np.zeros(len(indices), int)
    )
    landscape = F.interpolate(torch.rand(1, 3, 16, 128), (64, 512), mode="bilinear")[0]
    frames = TensorSource(torch.stack([landscape[..., step * time : step * time + 64] for time in range(96)]))
    numbers, note = units_of(frames, range(0, 96, 2))
    assert (len(set(numbers)), "only 1 clip" in note) == (units, True)


def test_masks_of_a_single_class_give_no_miou():
    train, val = [scene(*SIZE)], [scene(*SIZE, classes=1)]
    assert math.isnan(scored("fit", train, val)[0])
    result = runs.evaluate(mean_color(), {"data": DatasetData(train, val), "data.probe_size": SIZE})
    assert [result.metrics[f"probe/miou{end}"] for end in ("", "_low", "_high")] == [None] * 3


def test_a_run_whose_masks_hold_a_single_class_is_not_judged_by_them():
    data = DatasetData([scene(*SIZE)] * 4, [scene(*SIZE, classes=1)], probe_size=SIZE, batch_size=2)
    small = {"model.encoder.name": "test_resnet", "trainer.max_epochs": 1, "pictures.every_n_epochs": 0}
    run = runs.fit("folder", {"data": data, "wandb.mode": "disabled", **small}, "run")
    assert {key for row in run.history.values() for key in row if "probe" in key} == {"probe/accuracy"}
    assert "no measure" in choose(run.directory).reason


def test_a_score_on_a_single_class_says_so():
    counts = torch.tensor([[9, 9, 10], [0, 1, 0]])
    assert "only class 0" in unlearned_note(counts, [0, 1], {})
    assert unlearned_note(counts + 1, [0, 1], {}) is None


def test_mosaics_are_cut_like_the_other_splits_images_however_many_they_are():
    mosaics, crops = TensorSource(torch.zeros(5, 1, 192, 256)), TensorSource(torch.zeros(2, 1, 48, 64))
    for sources in ((mosaics, crops), (crops, mosaics)):
        assert len(Cutting.of(sources, (48, 64)).windows(256, 192)) == 16


def large(masks):
    """Return a source of these masks, with black images that take no memory."""
    masks = torch.stack(masks)
    return TensorSource(torch.zeros(1, 1, 1, 1).expand(len(masks), 1, *masks.shape[1:]), masks)


def squares(height, width, side, shift=5):
    """Return a mask of random squares, whose edges are not those of any patches."""
    coarse = torch.randint(3, (height // side + 2, width // side + 2), dtype=torch.int8)
    return coarse.repeat_interleave(side, 0).repeat_interleave(side, 1)[shift:, shift:][:height, :width]


@pytest.mark.parametrize("task", ["fit", "linear"])
def test_a_set_of_nothing_but_mosaics_scores_as_its_crops_do(task):
    def miou(train, val):
        data = DatasetData(train, val, hold_out="position")
        if task == "linear":
            return runs.evaluate(mean_color(), {"data": data}).metrics["probe/miou"]
        return run_probe(*map(FeatureExtractor(mean_color(), "cpu").encode, data.probe_batches()), "cpu").scores["miou"]

    train, val = [scene(576, 768, cell=24)], [scene(576, 768, cell=24)]
    assert miou(train, val) == pytest.approx(miou(cut(train, 192, 256), cut(val, 192, 256)), abs=1e-3)


@pytest.mark.parametrize(
    ("shape", "side", "pieces"),
    [
        ((1536, 2048), 40, 64),
        ((1536, 2048), 200, 16),
        ((1536, 2048), 900, 1),
        ((480, 640), 10, 1),
        ((768, 4096), 40, 64),
    ],
)
def test_the_masks_detail_decides_how_finely_large_images_are_cut(shape, side, pieces):
    cutting = Cutting.of([large([squares(*shape, side)])], (192, 256))
    assert len(cutting.windows(*shape[::-1])) == pieces


def test_large_photographs_of_small_things_or_with_few_labels_stay_whole():
    small_things, clicks, blank = (torch.full((768, 1024), value) for value in (0, -1, -1))
    small_things[100:110, 100:110] = small_things[500:520, 700:705] = 1
    clicks[::150, ::150] = torch.randint(3, (6, 7))
    for mask in (small_things, clicks, blank):
        assert len(Cutting.of([large([mask])], (192, 256)).windows(1024, 768)) == 1


@pytest.mark.parametrize("size", [(96, 128), (256, 256)])
def test_at_a_size_of_the_users_own_mosaics_are_seen_whole(size):
    assert len(Cutting.of([large([squares(768, 1024, 16)])], size).windows(1024, 768)) == 1
