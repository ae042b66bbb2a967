"""Masks in color, Pascal VOC and COCO, on files in their real layouts."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from torchvision.datasets import VOCDetection, VOCSegmentation

from dclfw import FolderData, UserError
from dclfw.data.layouts.detect import open_layout
from labelled_files import COLORS, edit_json, scene, write_coco, write_voc
from support import metrics, write_folder

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")


def stems(source):
    return [source.path(index).stem for index in range(len(source))]


def write_color_folder(root, mode="RGB"):
    for split in ("train", "val"):
        for kind in ("images", "masks"):
            (root / kind / split).mkdir(parents=True)
        for number in range(2):
            picture = Image.fromarray(COLORS[scene(number)])
            picture.save(root / f"images/{split}/{number}.jpg")
            (picture.quantize(3) if mode == "P" else picture.convert(mode)).save(root / f"masks/{split}/{number}.png")
    Path("colors.txt").write_text("40 40 220 blue\n30 30 30 dark\n220 40 40 red\n")
    return root


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_color_masks(tmp_path, mode):
    root = write_color_folder(tmp_path / "data", mode)
    val = open_layout(root, 0, "colors.txt").images("val")
    assert np.array_equal(val.labels(1), np.array([1, 2, -1])[scene(1)])
    Path("colors.txt").write_text("30 30 30 dark\n40 40 220 thing\n220 40 40 thing\n")
    assert np.array_equal(open_layout(root, 255, "colors.txt").images("val").labels(0), scene(0) > 0)
    Path("colors.txt").write_text("30 30 30 dark\n40 40 220 blue\n")
    with pytest.raises(UserError, match=r"768 pixel\(s\) .* such as \(220, 40, 40\)"):
        open_layout(root, 255, "colors.txt").images("val").labels(0)


def test_the_scored_split_is_test_then_val_then_a_hold_out(tmp_path):
    root = write_folder(tmp_path / "data", {"train": 5, "valid": 3, "test": 4})

    def sizes(split=None):
        train, scored, name = open_layout(root).benchmark(False, split)
        return len(train), len(scored), name

    assert (sizes(), sizes("val")) == ((5, 4, "test"), (5, 3, "val"))
    shutil.rmtree("data/masks/test")
    assert sizes() == (5, 3, "val")
    with pytest.raises(UserError, match="no test split with masks"):
        sizes("test")
    shutil.rmtree("data/images/valid")
    assert sizes() == (3, 2, "hold-out")
    train, held, _ = open_layout(root).benchmark(False)
    assert sorted(stems(train) + stems(held)) == list("01234")
    saved = np.array(Image.open(f"data/masks/train/{stems(held)[1]}.png"))
    assert np.array_equal(held.labels(1)[2:], saved[2:])


@pytest.mark.parametrize("inner", ["", "VOCdevkit"])
def test_voc_boxes_are_07_and_12_trainval_against_07_test(tmp_path, inner):
    layout = open_layout(write_voc(tmp_path / "voc") / inner)
    train, test, name = layout.benchmark(True)
    assert (len(train), stems(test), name) == (9, ["000004", "000005"], "test")
    assert [len(part) for part in layout.benchmark(True, "val")[:2]] == [5, 4]
    assert len(train.class_names) == 20
    for index, (_, target) in enumerate(VOCDetection("voc", "2007", "test")):
        objects, expected = test.objects(index), target["annotation"]["object"]
        assert [test.class_names[number] for number in objects.classes.tolist()] == [item["name"] for item in expected]
        assert objects.difficult.tolist() == [item["difficult"] == "1" for item in expected]
        for number, (x0, y0, x1, y1) in enumerate(objects.boxes.long().tolist(), 1):
            rows, cols = np.nonzero(scene(4 + index) == number)
            assert (x0, y0, x1, y1) == (cols.min(), rows.min(), cols.max() + 1, rows.max() + 1)


def test_voc_masks_are_the_newest_years_and_never_trained_on_from_val(tmp_path):
    train, val, name = open_layout(write_voc(tmp_path / "voc")).benchmark(False)
    assert (len(train), len(val), name, val.class_names[15]) == (2, 2, "val", "person")
    for index, (_, mask) in enumerate(VOCSegmentation("voc", "2012", "val")):
        assert np.array_equal(val.labels(index), np.array(mask).astype(np.int8))
    assert len(FolderData("voc").sources.train) == 7
    assert not set(stems(FolderData("voc").sources.train)) & set(stems(val))
    assert stems(FolderData("voc").monitor_sources.train) == stems(train)
    assert open_layout(Path("voc/VOCdevkit/VOC2007")).benchmark(False).split == "test"

    year = Path("voc/VOCdevkit/VOC2012")
    (year / "SegmentationClassAug").mkdir()
    Image.new("L", (80, 64), 3).save(year / "SegmentationClassAug/2008_000003.png")
    line = "/JPEGImages/2008_000003.jpg /SegmentationClassAug/2008_000003.png\n"
    (year / "ImageSets/Segmentation/trainaug.txt").write_text(line)
    assert open_layout(year).images("train").labels(0).unique().tolist() == [3]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</annotation>", "", r"000004.xml is not valid XML"),
        ("<xmax>76<", "<xmax>76,5<", "object 2: <bndbox/xmax> must be a number"),
        ("<xmax>76<", "<xmax>6<", "each minimum below its maximum"),
        ("<name>dog</name>", "", "object 2 needs a <name>"),
        ("<width>80<", "<width>160<", "is 80 x 64 when upright, but .* 160 x 64"),
    ],
)
def test_voc_mistakes_are_named(tmp_path, old, new, message):
    path = write_voc(tmp_path / "voc") / "VOCdevkit/VOC2007/Annotations/000004.xml"
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    with pytest.raises(UserError, match=message):
        open_layout(Path("voc")).with_objects("test").objects(0)


def test_class_names_do_not_come_from_a_folders_name(tmp_path):
    shutil.rmtree(write_voc(tmp_path / "voc") / "VOCdevkit/VOC2012/Annotations")
    assert open_layout(Path("voc")).images("val").class_names == {}


def test_coco_is_told_by_its_folders_and_names_the_images_that_it_does_not_list(tmp_path):
    root = write_coco(tmp_path / "coco")
    shutil.rmtree(root / "train2017")
    (root / "train.log").touch()
    (root / "images").mkdir()
    shutil.copy(next((root / "val2017").rename(root / "images/val2017").iterdir()), root / "images/val2017/new.jpg")
    assert len(open_layout(root).images("train")) == 3
    assert open_layout(root).left_out() == {"images that no annotation file lists": ["val2017/new.jpg"]}


def test_voc_with_classes_of_its_own(tmp_path):
    path = write_voc(tmp_path / "voc") / "VOCdevkit/VOC2007/Annotations/000004.xml"
    path.write_text(path.read_text(encoding="utf-8").replace("dog", "helmet"), encoding="utf-8")
    train, test, _ = open_layout(Path("voc")).benchmark(True)
    assert train.class_names == test.class_names == {1: "dog", 2: "helmet", 3: "person"}
    assert test.objects(0).classes.tolist() == [3, 2]


@pytest.mark.parametrize("form", ["plain", "compressed", "beside"])
def test_coco_is_rasterized_and_crowds_are_ignored(tmp_path, form):
    root = write_coco(tmp_path / "coco")

    def compress(content):
        for entry in content["annotations"][1::3]:
            entry["segmentation"]["counts"] = coco_masks.frPyObjects(entry["segmentation"], 64, 80)["counts"].decode()

    if form == "compressed":
        edit_json(root / "annotations/instances_val2017.json", compress)
    if form == "beside":
        for split, name in (("train", "train"), ("val", "valid")):
            folder = (root / f"{split}2017").rename(root / name)
            (root / f"annotations/instances_{split}2017.json").rename(folder / "_annotations.coco.json")
    val = open_layout(root).images("val")
    assert val.class_names == {0: "background", 1: "red", 2: "blue"}
    expected = scene(2).astype(int)
    expected[:, :2] = -1
    assert np.array_equal(val.labels(0), expected)
    objects = val.objects(0, with_masks=True)
    assert objects.boxes[0].tolist() == [6, 8, 30, 40]
    assert (objects.classes.tolist(), objects.crowd.tolist()) == ([1, 2, 1], [False, False, True])
    assert np.array_equal(objects.masks, [expected == 1, expected == 2, expected == -1])


def test_cocos_val_alone_is_one_set(tmp_path):
    train, held, name = open_layout(write_coco(tmp_path / "coco", (("val", 5),))).benchmark(True)
    assert (len(train), len(held), name, held.labelled) == (3, 2, "hold-out", True)
    assert not set(stems(train)) & set(stems(held))


def test_a_small_coco_object_is_drawn_over_a_large_one(tmp_path):
    table = {"image_id": 86, "category_id": 7, "bbox": [0, 0, 80, 64], "segmentation": [[0, 0, 80, 0, 80, 64, 0, 64]]}
    root = write_coco(tmp_path / "coco")
    edit_json(root / "annotations/instances_val2017.json", lambda content: content["annotations"].append(table))
    assert np.array_equal(open_layout(root).images("val").labels(0)[:, 2:], np.where(scene(2) == 1, 1, 2)[:, 2:])


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("annotations", {"image_id": 5}, r"annotations\[0\]: no image has the id 5"),
        ("annotations", {"category_id": 4}, "no category has the id 4"),
        ("annotations", {"bbox": [1, 2, -3, 4]}, r"bbox must be \[x, y, width, height\]"),
        ("annotations", {"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "not pairs of x and y"),
        ("annotations", {"segmentation": {"size": [64, 80], "counts": [5, 5]}}, "do not add up"),
        ("annotations", {"segmentation": {"size": [64, 80], "counts": "55"}}, "do not add up"),
        ("images", {"file_name": "gone.jpg"}, r"1 image\(s\) .* are missing"),
        ("images", {"id": 93}, "an earlier image has the id 93"),
        ("images", {"width": 64, "height": 80}, "80 x 64 when upright"),
        ("categories", {"name": "green"}, "the training file has not"),
    ],
)
def test_coco_mistakes_are_named(tmp_path, section, change, message):
    root = write_coco(tmp_path / "coco")
    edit_json(root / "annotations/instances_val2017.json", lambda content: content[section][0].update(change))
    with pytest.raises(UserError, match=message):
        open_layout(root).images("val").labels(2)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    with pytest.raises(UserError, match='pip install "pycocotools>='):
        FolderData(write_coco(tmp_path / "coco")).check()


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["root", "monitor_root"])
@pytest.mark.parametrize("write", [write_voc, write_coco, write_color_folder])
def test_each_layout_gives_alpha(cli, tmp_path, write, flag):
    roots = {"root": write_folder(tmp_path / "plain", {"train": 4}, masks=False), flag: write(tmp_path / "data")}
    cli(
        *("fit", "--config", "folder", *(f"--data.{name}={root}" for name, root in roots.items()), "--run_dir", "a"),
        *(("--data.color_map", "colors.txt") if write is write_color_folder else ()),
        *("--data.epoch_size", 4, "--data.batch_size", 4, "--trainer.max_epochs", 1, "--data.probe_size", "[64, 80]"),
        *("--wandb.mode", "disabled", "--model.strategy", "AllPairs"),
        *("--vars.view", 32, "--data.views.crop.scale", "null"),
    )
    # Of a whole image's four cells, one is mostly an object and three are mostly background.
    assert metrics("a")[0]["pairs/alpha"] == pytest.approx(2 * 1 * 3 / 4**2)
    assert metrics("a")[0]["probe/accuracy"] > 0.7


@pytest.mark.slow
def test_real_coco_masks_are_pycocotools(real_data):
    file = real_data / "coco/annotations/instances_val2017.json"
    reference, val = COCO(file), open_layout(real_data / "coco").images("val")
    assert len(val) == len(json.loads(file.read_text())["images"])
    for index, id_ in enumerate(sorted(reference.imgs)):
        entries, objects = reference.imgToAnns[id_], val.objects(index, with_masks=True)
        assert torch.equal(objects.masks, torch.from_numpy(np.array(list(map(reference.annToMask, entries)), bool)))
        names = [reference.cats[entry["category_id"]]["name"] for entry in entries]
        assert [val.class_names[number] for number in objects.classes.tolist()] == names
