"""One small set, laid out as data sets are published and as tools export them."""

import os
import random
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dclfw import FolderData, UserError
from dclfw.data.layouts.detect import open_layout

COUNTS = {"train": 4, "val": 3, "test": 2}
NUMBERS = {"train": range(4), "val": range(4, 7), "test": range(7, 9)}


@cache
def photo(number):
    return np.random.default_rng(number).integers(0, 256, (24, 32, 3), np.uint8)


@cache
def mask(number):
    return np.random.default_rng(number).integers(0, 5, (3, 4), np.uint8).repeat(8, axis=0).repeat(8, axis=1)


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if str(path).endswith((".txt", ".json")):
        Path(path).write_text("0 0.5 0.5 0.1 0.1")
    else:
        Image.fromarray(pixels).save(path)


def lay_out(root, image, label, *others, names=None, restart=False, has_mask=lambda number: True):
    """Write the set by patterns, in which {s} is the split's name, {n} the image's and {c} one of two cities."""
    names = names or {split: split for split in NUMBERS}
    for split, name in names.items():
        for place, number in enumerate(NUMBERS[split]):
            fields = {"s": name, "n": f"{place if restart else number:02}", "c": ("aachen", "bonn")[place > 1]}
            save(Path(root, image.format(**fields)), photo(number))
            if label and has_mask(number):
                save(Path(root, label.format(**fields)), mask(number))
            for other in others:
                save(Path(root, other.format(**fields)), 40 * np.dstack([mask(number), mask(1), mask(2)]))
    return Path(root)


def direction(image):
    """An image's gray levels, centered and of length 1, so that a product of two is their correlation."""
    gray = np.asarray(image).mean(axis=0).ravel()
    return (gray - gray.mean()) / np.linalg.norm(gray - gray.mean())


PHOTOS = np.stack([direction(photo(number).transpose(2, 0, 1)) for number in range(9)])


def content(root, **options):
    """Identify each split's images by their pixels, with whether each has its own mask."""
    layout, found = FolderData(str(root), **options).images.layout, {}
    for split in NUMBERS:
        source = layout.images(split)
        for index in range(len(source) if source is not None else 0):
            likeness = PHOTOS @ direction(source.image(index).numpy())
            number = int(np.argmax(likeness)) if max(likeness) > 0.6 else source.path(index).name
            has_mask = index in source.with_masks()
            assert not has_mask or np.array_equal(source.labels(index), mask(number)), source.label_file(index)
            assert number not in found.setdefault(split, {})
            found[split][number] = has_mask
    return found


def expected(splits=NUMBERS, has_mask=lambda number: True):
    return {split: {number: has_mask(number) for number in NUMBERS[split]} for split in splits}


CAPITALS = {"train": "Train", "val": "Val", "test": "Test"}
LONG = {"train": "training", "val": "validation", "test": "testing"}
PUBLISHED = {
    "Cityscapes": (
        "leftImg8bit/{s}/{c}/{c}_{n}_19_leftImg8bit.png",
        "gtFine/{s}/{c}/{c}_{n}_19_gtFine_labelIds.png",
        *(
            f"gtFine/{{s}}/{{c}}/{{c}}_{{n}}_19_gtFine_{own}"
            for own in ("color.png", "instanceIds.png", "polygons.json")
        ),
        "gtCoarse/{s}/{c}/{c}_{n}_19_gtCoarse_labelIds.png",
    ),
    "Cityscapes with trainIds": (
        "leftImg8bit/{s}/{c}/{n}_leftImg8bit.png",
        "gtFine/{s}/{c}/{n}_gtFine_labelTrainIds.png",
        "gtFine/{s}/{c}/{n}_gtFine_labelIds.png",
    ),
    "ADE20K": ("images/{s}/ADE_{s}_{n}.jpg", "annotations/{s}/ADE_{s}_{n}.png", LONG),
    "ADE20K in full": (
        "images/{s}/{c}/ADE_{n}.jpg",
        "images/{s}/{c}/ADE_{n}_seg.png",
        "images/{s}/{c}/ADE_{n}_parts_1.png",
    ),
    "LoveDA": ("{s}/{c}/images_png/{n}.png", "{s}/{c}/masks_png/{n}.png", CAPITALS),
    "LoveDA in its archives' folders": ("{s}/{s}/{c}/images_png/{n}.png", "{s}/{s}/{c}/masks_png/{n}.png", CAPITALS),
    "Roboflow": ("{s}/a{n}_jpg.rf.3fa9.jpg", "{s}/a{n}_jpg.rf.3fa9_mask.png", {**LONG, "val": "valid"}),
    "mmsegmentation": ("img_dir/{s}/{n}.png", "ann_dir/{s}/{n}.png"),
    "SegNet's CamVid": ("{s}/{n}.png", "{s}annot/{n}.png"),
    "Kaggle's CamVid": ("{s}/{n}.png", "{s}_labels/{n}_L.png"),
    "nnU-Net": ("images{s}/{n}.png", "labels{s}/{n}.png", {"train": "Tr", "test": "Ts"}),
    "ISIC": ("ISIC_Task1-2_{s}_Input/ISIC_{n}.jpg", "ISIC_Task1_{s}_GroundTruth/ISIC_{n}_segmentation.png", LONG),
    "KITTI": ("{s}/image_2/{n}.png", "{s}/semantic/{n}.png", "{s}/semantic_rgb/{n}.png", "{s}/instance/{n}.png"),
    "Mapillary": ("{s}/images/{n}.jpg", "{s}/v2.0/labels/{n}.png", "{s}/v2.0/instances/{n}.png", LONG),
    "BDD100K": ("images/10k/{s}/{n}.jpg", "labels/sem_seg/masks/{s}/{n}.png", "labels/sem_seg/colormaps/{s}/{n}.png"),
    "UAVid": ("uavid_{s}/{c}/Images/{n}.png", "uavid_{s}/{c}/Labels/{n}.png"),
    "DeepGlobe": ("{s}/{n}_sat.jpg", "{s}/{n}_mask.png"),
    "Inria": ("{s}/images/{c}{n}.tif", "{s}/gt/{c}{n}.tif"),
    "LabelMe's VOC export": (
        "{s}/JPEGImages/{n}.jpg",
        "{s}/SegmentationClass/{n}.png",
        *(f"{{s}}/Segmentation{own}/{{n}}.jpg" for own in ("ClassVisualization", "ObjectVisualization")),
        "{s}/SegmentationObject/{n}.png",
    ),
    "LabelMe's folders": ("{s}/{n}_json/img.png", "{s}/{n}_json/label.png", "{s}/{n}_json/label_viz.png"),
    "a wrapping folder": ("My Segmentation Data/{s}/images/{n}.jpg", "My Segmentation Data/{s}/labels/{n}.png"),
    "prefixes": ("{s}/image_{n}.png", "{s}/mask_{n}.png"),
    "prefixes in folders": ("{s}_images/img{n}.jpg", "{s}_masks/seg{n}.png"),
    "masks in a subfolder": ("{s}/{n}.jpg", "{s}/masks/{n}.png"),
    "masks of all splits together": ("images/{s}/{n}.jpg", "masks/{n}.png"),
    "a suffix of its own": ("{s}/{n}.jpg", "{s}/{n}-cls.png"),
    "no suffix": ("{s}/{n}.jpg", "{s}/{n}.png"),
    "nnU-Net's channel numbers": ("{s}/imagesTr/a_{n}_0000.png", "{s}/labelsTr/a_{n}.png"),
    "DUTS": ("DUTS-{s}/DUTS-{s}-Image/{n}.jpg", "DUTS-{s}/DUTS-{s}-Mask/{n}.png", {"train": "TR", "test": "TE"}),
    "a kind in the middle": ("{s}/images/tile_img_{n}.png", "{s}/masks/tile_mask_{n}.png"),
    "a double extension": ("{s}/{n}.jpg", "{s}/{n}.jpg.png"),
    "no word for the images": ("{s}/raw/{n}.png", "{s}/masks/{n}.png", "{s}/overlays/{n}.png"),
    "years": ("{s}2017/{n}.jpg", "annotations/{s}2017/{n}.png"),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_layout_is_read(name):
    patterns = [own for own in PUBLISHED[name] if isinstance(own, str)]
    names = next((own for own in PUBLISHED[name] if isinstance(own, dict)), None)
    assert content(lay_out("data", *patterns, names=names)) == expected(names or NUMBERS)


@pytest.mark.parametrize("pattern", ["images/{s}/{n}.jpg labels/{s}/{n}.txt", "{s}/images/{n}.jpg {s}/labels/{n}.txt"])
def test_yolo_folders_have_no_masks(pattern):
    image, boxes = pattern.split()
    assert content(lay_out("data", image, None, boxes)) == expected(has_mask=lambda number: False)
    assert {reason: len(files) for reason, files in open_layout(Path("data")).left_out().items()} == {".txt files": 9}


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 60))])
def test_any_way_to_lay_the_set_out_gives_the_same_images_masks_and_splits(seed):
    rng = random.Random(seed)
    case = rng.choice([str.lower, str.upper, str.title])
    images = case(rng.choice(["images", "img", "JPEGImages", "rgb", "input", "img_dir"]))
    masks = case(rng.choice(["masks", "labels", "annotations", "gt", "ground_truth", "SegmentationClass", "ann_dir"]))
    names = {split: case(rng.choice([split, LONG[split]])) for split in NUMBERS}
    inner, outer, suffix = (
        rng.choice(["", "{c}/"]),
        rng.choice(["", "v2/"]),
        rng.choice(["_mask", "-label", ".seg", "_gt"]),
    )
    form = rng.choice(["{kind}/{{s}}/", "{{s}}/{kind}/", "{{s}}_{kind}/", "{kind}_{{s}}/", "{{s}}/"])
    suffix = case(suffix) if "kind" not in form or rng.random() < 0.5 else ""
    image = outer + form.format(kind=images) + inner + "é {n}" + rng.choice([".jpg", ".JPG", ".png", ".tif", ".bmp"])
    label = outer + form.format(kind=masks) + inner + "é {n}" + suffix + rng.choice([".png", ".PNG", ".tif", ".gif"])
    without = set(rng.sample(range(9), rng.choice([0, 3])))
    lay_out("data", image, label, names=names, restart=rng.random() < 0.5, has_mask=lambda n: n not in without)
    assert content("data") == expected(has_mask=lambda number: number not in without), (image, label, names)


@pytest.mark.parametrize(
    "classes",
    [
        ("mask", "cat"),
        ("with_mask", "without_mask"),
        ("images/mask", "images/label"),
        ("all/train", "all/bus"),
        ("bullet_train", "test_tube"),
        ("test1", "test2"),
        ("photo", "label"),
        ("original", "edge"),
        ("seg_train/sea", "seg_train/parts"),
    ],
)
def test_classes_of_photographs_may_be_called_anything(classes):
    for name, numbers in zip(classes, (range(4), range(4, 8)), strict=True):
        for place, number in enumerate(numbers):
            save(f"data/{name}/{('0', '1', 'gas', 'gas_mask')[place]}.{('jpg', 'png')[place < 2]}", photo(number))
    assert content("data") == {"train": dict.fromkeys(range(8), False)}


@pytest.mark.parametrize(
    "scenes", [("left", "right"), ("bear", "train"), ("color", "edge"), ("image1", "image2"), ("A", "a")]
)
def test_a_mask_at_its_images_own_path_is_its_mask(scenes):
    for number in range(4):
        name = f"train/{scenes[number // 2]}/{('object', 'img')[number % 2]}_1"
        save(f"data/images/{name}.jpg", photo(number))
        save(f"data/masks/{name}.png", mask(number))
    assert content("data") == expected(["train"])


def test_a_mask_is_not_given_to_an_image_of_another_place():
    for name, number in (("train/a/1", 0), ("train/a/2", 1), ("dev/a/1", 2)):
        save(f"data/images/{name}.jpg", photo(number))
    for name, number in (("train/a/2", 1), ("dev/a/1", 2), ("train/b/1", 3), ("train/a/1_small", 4)):
        save(f"data/masks/{name}.png", mask(number))
    assert content("data") == {"train": {0: False, 1: True}}


def test_patterns_divide_one_folder_and_a_named_folder_keeps_its_masks_apart():
    lay_out("data", "{s}_{n}.bmp", "{s}_{n}_anno.bmp")
    assert content("data", **{f"{split}_images": f"{split}_*" for split in NUMBERS}) == expected()
    lay_out("parts", "{s}/Images/{n}.jpg", "{s}/Masks/{n}.png", names={"train": "one", "val": "two"})
    assert content("parts", train_images="one", val_images="two") == expected(["train", "val"])


def test_a_dim_channel_is_no_mask():
    for number in range(4):
        save(f"data/w{number}.png", photo(number))
        save(f"data/w{number}_dapi.png", np.random.default_rng(0).poisson(6, (24, 32)).astype(np.uint8))
    assert len(open_layout(Path("data")).images("train")) == 8


def test_a_test_split_is_never_trained_on():
    lay_out("data", "{s}/{n}.jpg", None, names={"train": "holiday", "test": "Test"})
    assert content("data") == expected(("train", "test"), lambda number: False)
    lay_out("alone", "{s}/{n}.jpg", None, names={"test": "test"})
    with pytest.raises(UserError, match="no images to train on"):
        content("alone")


def test_unlabelled_images_train_and_other_folders_are_named():
    lay_out("data", "{s}/images/{n}.jpg", "{s}/masks/{n}.png", names={"train": "train", "val": "val"})
    save("data/unlabeled/7.jpg", photo(7))
    save("data/figures/8.jpg", photo(8))
    save("data/val/masks/9.png", mask(0))
    assert content("data") == {**expected(["val"]), "train": {**expected()["train"], 7: False}}
    assert open_layout(Path("data")).left_out() == {
        "images outside the splits' folders": ["figures/8.jpg"],
        "masks without an image of their name": ["val/masks/9.png"],
    }


def test_two_kinds_of_masks_are_ambiguous_until_one_is_named():
    lay_out("data", "{s}/images/{n}.jpg", "{s}/1st_manual/{n}_manual1.png", "{s}/mask/{n}_mask.png")
    with pytest.raises(UserError, match=r"1st_manual/\d+_manual1.png and .*mask/\d+_mask.png.*--data.train_masks"):
        content("data")
    assert content("data", **{f"{split}_masks": f"{split}/1st_manual" for split in NUMBERS}) == expected()


def test_of_equally_good_masks_those_in_a_folder_called_masks_win():
    lay_out("data", "images/{s}/{n}.jpg", "masks/{s}/{n}.png", "labels/{s}/{n}.png")
    assert content("data") == expected()
    assert "the one in masks is taken" in open_layout(Path("data")).notes[0]


def test_masks_that_no_word_marks_are_noticed_and_can_be_named(tmp_path):
    lay_out("data", "A/{s}/{n}.jpg", "B/{s}/{n}.png")
    with pytest.raises(UserError, match=r"B/\w+/\d+.png looks like the mask of .*A/.* --data.train_masks B/"):
        content("data")
    flags = {
        f"{split}_{kind}": f"{name}/{split}" for split in NUMBERS for kind, name in (("images", "A"), ("masks", "B"))
    }
    assert content("data", **flags) == expected()
    assert (
        content(tmp_path / "data/A", **{key: str(tmp_path / "data" / path) for key, path in flags.items()})
        == expected()
    )
    patterns = {"train_images": "A/train/0[01].jpg", "train_masks": "B/*/00.png"}
    assert content("data", **patterns) == {"train": {0: True, 1: False}}
    with pytest.raises(UserError, match=r"--data.train_images C: there is no folder"):
        content("data", train_images="C")


@pytest.mark.parametrize("val", [None, "with masks", "without"])
def test_with_few_masks_all_images_train_and_those_are_measured_on(val):
    for number in range(50):
        split = "val/" if val and number >= 40 else "train/" * bool(val)
        save(f"data/images/{split}{number}.png", photo(number))
        if number % 4 == 0 and (number < 40 or val == "with masks"):
            save(f"data/masks/{split}{number}.png", mask(number))
    data = FolderData("data")
    train, held, fitted, measured = (
        {int(source.path(index).stem) for index in range(len(source))}
        for source in (*data.sources, *data.monitor_sources)
    )
    assert (train | held, train & held, fitted & measured) == (set(range(50)), set(), set())
    assert fitted | measured == set(range(0, 50 if val == "with masks" else 40, 4))
    assert len(measured) == 3
    assert all(source.labelled for source in data.monitor_sources)


def test_runs_and_their_pictures_are_no_images(tmp_path):
    lay_out("data", "{n}.jpg", None, names={"train": ""})
    for name in ("runs/a/wandb/media/0.png", "out/masks/1.png"):
        save(f"data/{name}", photo(8))
    os.environ["DCLFW_CACHE"] = "data/cache"
    save("data/cache/teachers/map.png", photo(8))
    Path("data/out/.dclfw").touch()
    assert content("data") == expected(["train"], lambda number: False)
    assert open_layout(Path("data")).left_out() == {"runs and exports": ["out/", "runs/a/wandb/"]}


def test_an_image_may_have_the_name_of_a_runs_picture():
    save("data/a/inspect.png", photo(0))
    assert content("data") == {"train": {0: False}}


def test_a_closed_folder_is_named(monkeypatch):
    lay_out("data", "{s}/{n}.jpg", None, names={"train": "a", "val": "lost+found"})
    scandir = os.scandir

    def guarded(path):
        if Path(path).name == "lost+found":
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    assert open_layout(Path("data")).left_out() == {"folders that cannot be listed": ["lost+found/"]}
    with pytest.raises(UserError, match=r"Cannot list .*found: Permission denied"):
        open_layout(Path("data/lost+found"))
