"""Masks as tools save them."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from dclfw import FolderData, UserError

COLORS = np.array([(0, 0, 0), (200, 30, 30), (30, 200, 30), (30, 30, 200)], np.uint8)


def classes(number, count):
    """Blocks of 16 pixels. Not every mask has every class."""
    blocks = np.random.default_rng(number).integers(0, count, (2, 2))
    return blocks.repeat(16, axis=0).repeat(16, axis=1)


def read(write, suffix="png", count=4, **options):
    """Write six masks, and return their labels as the set reads them, with the classes that were written."""
    for kind in ("images", "masks"):
        Path("data", kind).mkdir(parents=True, exist_ok=True)
    for number in range(6):
        Image.fromarray(np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8)).save(
            f"data/images/{number}.jpg"
        )
        write(classes(number, count), f"data/masks/{number}.{suffix}")
    source = FolderData("data", **options).images.layout.images("train")
    labels = np.stack([source.labels(index) for index in range(6)])
    return labels, np.stack([classes(number, count) for number in range(6)]), source.class_names


def picture(values, **options):
    return lambda own, path: Image.fromarray(np.array(values, np.uint8)[own]).save(path, **options)


def smoothed(own, path):
    ramp = np.array(Image.fromarray((255 * own).astype(np.uint8)).rotate(3, Image.Resampling.BICUBIC))
    Image.fromarray(np.where((ramp > 127) == own, ramp, 255 * own).astype(np.uint8)).save(path)


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        *((suffix, picture([0, 255])) for suffix in ("png", "gif", "tif", "bmp")),
        ("png", picture([(0, 0, 0), (255, 255, 255)])),
        ("png", smoothed),
        ("png", picture([(255, 255, 255, 0), (255, 255, 255, 255)])),
        ("png", lambda own, path: Image.fromarray(np.uint16(65535 * own)).save(path)),
        ("jpg", picture([0, 255], quality=60)),
        ("jpg", picture([(0, 0, 0), (255, 255, 255)])),
    ],
)
def test_black_and_white_are_two_classes(suffix, write):
    labels, written, _ = read(write, suffix, 2)
    assert np.array_equal(labels, 255 * written)


def test_a_third_value_anywhere_makes_white_the_void():
    def write(own, path):
        picture([1 if path.endswith("5.png") else 0, 255])(own, path)

    labels, written, _ = read(write, count=2)
    assert np.array_equal(labels, np.where(written, -1, np.array([0] * 5 + [1])[:, None, None]))


@pytest.mark.parametrize("white", ["345", "1", "02345"])
@pytest.mark.parametrize("sampled", [2, 24])
def test_masks_of_two_conventions_are_refused_until_a_table_says_what_white_is(white, sampled, monkeypatch):
    def write(own, path):
        picture([0, 255 if Path(path).stem in white else 1])(own, path)

    monkeypatch.setattr("dclfw.data.masks.format_choice._SAMPLE_SIZE", sampled)
    with pytest.raises(UserError, match=r"\.png has 0 and 255.*--data\.color_map"):
        read(write, count=2)
    Path("table.txt").write_text("0 0 0 background\n1 1 1 object\n255 255 255 object")
    labels, written, _ = read(write, count=2, color_map="table.txt")
    assert np.array_equal(labels, written)


def shrunk(own, path):
    Image.fromarray(np.array([0, 100, 150, 200], np.uint8)[own]).convert("RGB").quantize(len(np.unique(own))).save(path)


def with_palette(own, path):
    file = Image.fromarray(own.astype(np.uint8))
    file.putpalette(COLORS.ravel().tolist())
    file.save(path, optimize=False)


@pytest.mark.parametrize(
    ("suffix", "write", "values"),
    [
        ("gif", picture([0, 100, 150, 200]), [0, 100, 150, 200]),
        ("gif", picture([0, 1, 2, 3]), [0, 1, 2, 3]),
        ("png", shrunk, [0, 100, 150, 200]),
        ("png", with_palette, [0, 1, 2, 3]),
        ("gif", with_palette, [0, 1, 2, 3]),
        ("tif", lambda own, path: tifffile.imwrite(path, np.int16([0, 255, -9, 0])[own]), [0, 255, -1, 0]),
        (
            "tif",
            lambda own, path: tifffile.imwrite(path, np.uint8(own), extratags=[(42113, "s", 0, "3")]),
            [0, 1, 2, -1],
        ),
        ("npy", lambda own, path: np.save(path, own), [0, 1, 2, 3]),
        ("tif", lambda own, path: tifffile.imwrite(path, np.int16([-9999, 1, 2, 3])[own]), [-1, 1, 2, 3]),
        ("tif", lambda own, path: tifffile.imwrite(path, np.float32([np.nan, 1, 2, -3e38])[own]), [-1, 1, 2, -1]),
        (
            "png",
            lambda own, path: Image.fromarray(np.uint16([255, 256, 1499, 65535])[own]).save(path),
            [255, 256, 1499, -1],
        ),
    ],
)
def test_a_class_has_one_number_in_all_files(suffix, write, values):
    labels, written, _ = read(write, suffix)
    assert np.array_equal(labels, np.array(values)[written])


@pytest.mark.parametrize(
    ("suffix", "write", "message"),
    [
        ("jpg", picture([0, 1, 2, 3]), "JPEG that is not just black and white"),
        ("jpg", picture([0, 80, 160, 255]), "JPEG that is not just black and white"),
        ("gif", picture(COLORS), "is a color picture"),
        ("tif", lambda own, path: tifffile.imwrite(path, np.float32(own / 3)), "holds fractions"),
        ("tif", lambda own, path: tifffile.imwrite(path, np.int32(own << 20)), "classes must be below"),
    ],
)
def test_an_ambiguous_mask_is_explained(suffix, write, message):
    with pytest.raises(UserError, match=message):
        read(write, suffix)


@pytest.mark.parametrize("suffix", ["png", "gif", "jpg"])
def test_masks_in_color_are_read_by_the_sets_own_table(suffix):
    Path("data").mkdir()
    rows = (f"{name},{r},{g},{b}\n" for name, (r, g, b) in zip("wxyz", COLORS.tolist(), strict=True))
    Path("data/class_dict.csv").write_text("name,r,g,b\n" + "".join(rows))
    labels, written, names = read(picture(COLORS), suffix)
    assert names == dict(enumerate("wxyz"))
    assert ((labels == written) | (labels == -1)).all()
    assert (labels == -1).mean() <= 0.15 * (suffix == "jpg")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "sky\nroad sign\n=car\ntree\n"),
        ("Classes.TXT", "\ufeffsky\r\n\r\nroad sign\r\n=car\r\n\r\ntree"),
        ("class_names.txt", "0 sky\n1 road sign\n3 tree\n2 =car\n"),
        ("masks/_classes.csv", "Pixel Value, Class\n0, sky\n1, road sign\n2, =car\n3, tree"),
        ("classes.csv", "My classes\nNAME;ID\nsky;0\n;\nroad sign;1,0\n=car;2\ntree;3\n"),
        ("objectInfo150.txt", "Idx\tRatio\tName\n0\t0.1\tsky\n1\t0.2\troad sign\n2\t0.3\t=car\n3\t0.4\ttree\n"),
    ],
)
def test_class_names_come_from_the_sets_files(name, text):
    Path("data", name).parent.mkdir(parents=True)
    Path("data", name).write_text(text, newline="")
    assert read(picture(range(4)))[2] == {0: "sky", 1: "road sign", 2: "=car", 3: "tree"}


def test_two_names_go_to_black_and_white():
    Path("data").mkdir()
    Path("data/classes.txt").write_text("skin\nlesion\n")
    assert read(picture([0, 255]), count=2)[2] == {0: "skin", 255: "lesion"}
