"""Masks whose numbers are not simply their classes."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter

import input_kinds as kinds
from dclfw import FolderData, UserError
from input_kinds import COUNT, picture, save, save_images, truth


def source_of(**options):
    return FolderData("set", **options).images.layout.images("train")


def labels(**options):
    source = source_of(**options)
    return np.stack([source.labels(index) for index in source.with_masks()])


def write(masks):
    save_images()
    for number, mask in enumerate(masks):
        save(f"set/masks/leaf{number}.png", mask)
    return np.stack(masks)


def cells(counts, dtype=np.uint16):
    """A mask for each count, with so many squares of 2 x 2 that are numbered from 1."""
    masks = []
    for seed, count in enumerate(counts):
        grid = np.random.default_rng(seed).permutation(np.pad(np.arange(1, count + 1), (0, 16 * 21 - count)))
        masks.append(np.pad(np.kron(grid.reshape(16, 21), np.pad(np.ones((2, 2)), (0, 1))), ((0, 0), (0, 1))))
    return write([mask.astype(dtype) for mask in masks])


@pytest.mark.parametrize("counts", [range(12, 20), range(250, 330, 10)])
def test_numbered_objects_are_one_class(counts):
    written = cells(counts)
    assert np.array_equal(labels(), written > 0)


@pytest.mark.parametrize("counts", [[20] * COUNT, [1, 2, 3, 4, 5, 2, 3, 1]])
def test_numbers_that_may_be_objects_or_classes_are_refused_with_both_flags(counts):
    written = cells(counts, np.uint8)
    with pytest.raises(UserError, match=r"--data\.mask_kind instances.*--data\.mask_kind classes"):
        labels()
    assert np.array_equal(labels(mask_kind="instances"), written > 0)
    assert np.array_equal(labels(mask_kind="classes"), written)
    Path("set/classes.txt").write_text("\n".join(f"organ{number}" for number in range(21)))
    assert np.array_equal(labels(), written)


@pytest.mark.parametrize("radius", [0.9, 2, 8])
def test_smoothed_defects_of_any_size_are_two_classes(radius):
    y, x = np.mgrid[:48, :64]
    radii = [radius, *[8] * (COUNT - 1)]
    written = write([np.uint8(255 * (own + 0.5 - np.hypot(y - 20.5, x - 30.5)).clip(0, 1)) for own in radii])
    assert np.array_equal(labels(), 255 * (written > 127))


@pytest.mark.parametrize("smoothing", ["box", "lanczos", "blur"])
def test_every_smoothing_of_black_and_white_is_undone(smoothing):
    masks = []
    for number in range(COUNT):
        sharp = Image.fromarray(np.uint8(255 * (truth(number) > 0)))
        if smoothing == "blur":
            masks.append(sharp.filter(ImageFilter.GaussianBlur(2)))
        else:
            shifted = Image.fromarray(np.roll(sharp.resize((128, 96), 0), (1, 1), (0, 1)))
            masks.append(shifted.resize((64, 48), Image.Resampling[smoothing.upper()]))
    written = write(masks)
    assert np.array_equal(labels(), 255 * (written > 127))


def test_scribbles_are_no_smoothed_edges():
    mask = np.full((48, 64), 255, np.uint8)
    mask[2::4, 5:60] = np.arange(0, 240, 20)[:, None]
    written = write([mask] * COUNT)
    assert np.array_equal(labels(), np.where(written == 255, -1, written.astype(int)))


@pytest.mark.parametrize("colors", [np.uint8([0, 100, 200]), np.uint8(kinds.COLORS)])
def test_blends_between_several_classes_are_ignored(colors):
    write([Image.fromarray(colors[truth(number)]).filter(ImageFilter.GaussianBlur(0.6)) for number in range(COUNT)])
    if colors.ndim == 2:
        Path("set/labelmap.txt").write_text(
            "".join(f"{name} {r} {g} {b}\n" for name, (r, g, b) in zip("abc", colors, strict=True))
        )
    found, expected = labels(), np.stack([truth(number) for number in range(COUNT)])
    assert ((found == (colors[expected] if colors.ndim == 1 else expected)) | (found == -1)).all()
    assert 0 < (found == -1).mean() < 0.25


def test_a_class_may_be_absent_and_the_list_gives_the_numbers():
    save_images()
    for number in range(COUNT):
        own = 1 + number % 2
        save(f"set/masks/{kinds.NAMES[own]}/leaf{number}.jpg", np.uint8(255 * (truth(number) == own)), quality=95)
    Path("set/classes.txt").write_text("Background\nRust\nMildew\n")
    assert np.array_equal(labels(), [(truth(n) == 1 + n % 2) * (2 - n % 2) for n in range(COUNT)])


@pytest.mark.parametrize(("folders", "second"), [(("alice", "bob"), 1), (("1", "2"), 2)])
def test_folders_that_may_be_annotators_are_refused_with_both_flags(folders, second):
    save_images()
    for number in range(COUNT):
        for folder, own in zip(folders, (1, second), strict=True):
            save(f"set/masks/{folder}/leaf{number}.png", np.uint8(255 * (truth(number) == own)))
    with pytest.raises(UserError, match=r"--data\.mask_kind per_class.*--data\.train_masks"):
        labels()
    assert len(source_of(mask_kind="per_class").class_names) == 3
    assert np.array_equal(labels(train_masks=f"masks/{folders[0]}")[3], 255 * (truth(3) == 1))


def test_a_half_turn_that_contradicts_the_masks_is_refused_with_both_flags():
    exif = Image.Exif()
    exif[274] = 3
    for number in range(COUNT):
        save(f"set/images/leaf{number}.jpg", np.rot90(picture(number), 2), exif=exif)
        save(f"set/masks/leaf{number}.png", truth(number))
    expected = np.stack([truth(number) for number in range(COUNT)])
    assert np.array_equal(labels(), expected)
    for number in range(COUNT):
        save(f"set/masks/leaf{number}.png", np.rot90(truth(number), 2))
    with pytest.raises(UserError, match=r"--data\.masks_drawn stored.*--data\.masks_drawn upright"):
        labels()
    assert np.array_equal(labels(masks_drawn="stored"), expected)


@pytest.mark.parametrize("mask", ["set/leaves/leaf{}.png", "set/gt/leaf{}.png", "set/leaves/leaf{}_mask.png"])
@pytest.mark.parametrize("stray", ["set/figure", "set/leaves/figure", "set/gt/a"])
def test_a_stray_picture_does_not_turn_masks_into_images(mask, stray):
    save_images("set/leaves/leaf{}.jpg")
    for number in range(COUNT):
        save(mask.format(number), truth(number))
    for ending in ("jpg", "png"):
        save(f"{stray}.{ending}", np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8))
    source = source_of()
    assert len(source) <= COUNT + 2
    assert len(source.with_masks()) == COUNT


def test_labelmes_other_shapes():
    save_images("set/images/leaf{}.jpg")
    patch = base64.b64encode(kinds.encoded(np.eye(4, dtype=np.uint8))).decode()
    shapes = [
        {"label": "b", "shape_type": "circle", "points": [[20, 20], [30, 20]]},
        {"label": "__ignore__", "shape_type": "rectangle", "points": [[0, 0], [3, 1]]},
        {"label": "a", "shape_type": "mask", "points": [[50, 40], [53, 43]], "mask": patch},
    ]
    kinds.made("set/annotations/leaf0.json").write_text(json.dumps({"shapes": shapes}))
    (found,) = labels()
    assert (found == 2).sum() == pytest.approx(np.pi * 10.5**2, rel=0.05)
    assert np.array_equal(np.argwhere(found == 1), [[40 + step, 50 + step] for step in range(4)])
    assert (found == -1).sum() == 8


def test_each_of_labelmes_points_is_drawn():
    save_images("set/leaf{}.jpg")
    shape = {"label": "a", "shape_type": "points", "points": [[10, 10], [50, 30]]}
    Path("set/leaf0.json").write_text(json.dumps({"shapes": [shape]}))
    (found,) = labels()
    assert (found[10, 10], found[30, 50], found[20, 30]) == (1, 1, 0)


def test_yolos_class_254_is_not_taken_for_the_ignored_value():
    kinds.yolo()
    Path("set/data.yaml").write_text(json.dumps({"names": [f"kind{number}" for number in range(300)]}))
    Path("set/train/labels/leaf0.txt").write_text("254 0.1 0.1 0.9 0.1 0.9 0.9")
    assert set(np.unique(source_of().labels(0))) == {0, 255}


def test_classes_may_be_numbered_folders_with_endings_as_in_idrid():
    save_images("set/1. Original Images/IDRiD_0{}.jpg")
    for number in range(COUNT):
        for own, (folder, ending) in enumerate([("1. Microaneurysms", "MA"), ("2. Haemorrhages", "HE")], 1):
            path = f"set/2. All Segmentation Groundtruths/{folder}/IDRiD_0{number}_{ending}.tif"
            save(path, np.uint8(truth(number) == own))
    assert np.array_equal(labels(), [truth(number) for number in range(COUNT)])


def test_yolos_boxes_and_poses_are_no_masks_and_a_faulty_line_is_named():
    kinds.yolo()
    Path("set/train/labels/leaf1.txt").write_text("")
    Path("set/train/labels/leaf2.txt").write_text("0 10 10 30 10 30 30")
    assert not source_of().labels(1).any()
    with pytest.raises(UserError, match=r"leaf2\.txt: line 1"):
        labels()
    Path("set/data.yaml").write_text("names: [a, b]\nkpt_shape: [2, 2]")
    assert not len(source_of().with_masks())
    Path("set/data.yaml").unlink()
    for line in ("0 0.5 0.5 0.2 0.2", "0 0.5 0.5 0.2 0.2 0.45 0.55 0 0"):
        for path in Path("set/train/labels").iterdir():
            path.write_text(line)
        assert not len(source_of().with_masks())


def test_label_studios_brushes_alone_say_what_is_missing():
    kinds.label_studio_brushes()
    Path("set/project-1.csv").unlink()
    with pytest.raises(UserError, match="Export the project as JSON or CSV too"):
        labels()


def test_label_studios_table_may_have_a_title_and_numbers_with_a_point():
    kinds.label_studio_brushes()
    table = Path("set/project-1.csv")
    table.write_text("Leaves;;\n;;\n" + table.read_text().replace(",/data", ".0,/data").replace(",", ";"))
    assert np.array_equal(labels(), [truth(number) for number in range(COUNT)])


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (kinds.label_studio_coco, "result.json"),
        (kinds.label_studio_json, "project-1-at-2026-01-01.json"),
        (kinds.labelme, "leaf0.json"),
        (kinds.yolo, "data.yaml"),
    ],
)
def test_a_tools_file_that_is_cut_short_is_named(write, name):
    write()
    Path("set", name).write_text(Path("set", name).read_text()[:-5])
    with pytest.raises(UserError, match=f"{name} is not valid"):
        labels()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("annotations.json", '{"file_name": "a.jpg"}\n{"file_name": "b.jpg"}'),
        ("train/images/leaf0.json", '// tags\n["shapes"]'),
        ("notes.json", '["annotations",]'),
        ("a.yaml", "names: !!python/tuple [a, b]"),
        ("a.yaml", "class_names: [a"),
    ],
)
def test_another_programs_file_is_passed_over(name, text):
    save_images("set/train/images/leaf{}.jpg")
    Path("set", name).write_text(text)
    assert len(source_of()) == COUNT
    kinds.yolo()
    assert len(source_of().with_masks()) == COUNT


def test_yolos_small_polygons_are_no_poses():
    kinds.yolo()
    turns = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    for number in range(COUNT):
        outline = 0.35 + 0.05 * number + 0.07 * np.stack([np.cos(turns), np.sin(turns)], axis=1)
        Path(f"set/train/labels/leaf{number}.txt").write_text(" ".join(map(str, [0, *outline.ravel()])))
    assert labels().max(axis=(1, 2)).tolist() == [1] * COUNT


def test_a_photograph_that_is_called_mask_does_not_hide_an_export():
    kinds.label_studio_coco()
    save("set/images/man_with_mask.jpg", picture(20))
    assert len(source_of().with_masks()) == COUNT


def test_a_mask_without_a_number_shares_none_with_an_image():
    save("set/a/cat.png", picture(0))
    save("set/a/dog7.png", picture(1))
    save("set/b/zebra.png", truth(0))
    assert not len(source_of(train_images="a", train_masks="b").with_masks())


def test_label_studios_unannotated_images_have_no_mask():
    kinds.label_studio_coco()
    content = json.loads(Path("set/result.json").read_text())
    content["images"][0] |= {"width": None, "height": None}
    Path("set/result.json").write_text(json.dumps({**content, "annotations": content["annotations"][2:]}))
    assert (len(source_of()), source_of().with_masks().tolist()) == (COUNT, list(range(1, COUNT)))


def test_endings_that_no_image_has_both_of_may_be_annotators():
    save_images()
    for number in range(COUNT):
        save(f"set/masks/leaf{number}_{['expert', 'novice'][number % 2]}.png", np.uint8(255 * (truth(number) > 0)))
    with pytest.raises(UserError, match=r"--data\.mask_kind per_class.*--data\.mask_kind classes"):
        labels()
    assert set(np.unique(labels(mask_kind="classes"))) == {0, 255}


def test_objects_that_are_numbered_through_a_whole_set_are_no_classes():
    write([np.uint16(np.arange(1, 13).reshape(3, 4) + 40 * n).repeat(16, 0).repeat(16, 1) for n in range(COUNT)])
    with pytest.raises(UserError, match=r"--data\.mask_kind instances"):
        labels()


@pytest.mark.parametrize("alpha", ["YES", "UNSPECIFIED"])
def test_an_opaque_fourth_band_is_no_class(alpha):
    save_images()
    masks = np.uint8([255 * (truth(number) > 0) * (number > 0) for number in range(COUNT)])
    for number, mask in enumerate(masks):
        kinds.write_raster(f"set/masks/leaf{number}.tif", np.stack([mask] * 3 + [mask | 255]), alpha=alpha)
    assert np.array_equal(labels(), masks)


def test_named_masks_may_share_only_their_numbers_with_their_images():
    save_images("set/01/t00{}.tif")
    for number in (2, 5):
        save(f"set/01_GT/SEG/man_seg00{number}.tif", truth(number))
    assert np.array_equal(labels(train_images="01", train_masks="01_GT/SEG"), [truth(2), truth(5)])


def test_a_file_of_boxes_does_not_hide_masks():
    kinds.label_studio_coco()
    for number in range(COUNT):
        save(f"set/images/0a1b2c3{number}-leaf {number}_mask.png", 3 * truth(number))
    assert set(np.unique(labels())) == {0, 3, 6}
