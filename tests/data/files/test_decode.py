import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

from dclfw import Crop, UserError
from dclfw.core.pixel_values import Values
from dclfw.data.files.decode import open_image
from dclfw.data.files.reading import Reading
from dclfw.data.files.source import FileSource, Paths
from dclfw.data.loading.batches import Batches
from dclfw.data.loading.order import BatchRequest
from dclfw.data.masks.pictures import PictureMasks
from dclfw.data.masks.source import MaskFiles, MaskOptions
from image_files import loaded
from support import coordinate_image

# What makes the stored pixels (H, W, C) upright, for each value of the EXIF orientation tag.
TURNS = {
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: np.rot90(pixels, -1),
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: np.rot90,
}


@pytest.mark.parametrize("orientation", range(9))
def test_exif_rotation_is_applied_and_masks_fit_the_upright_image(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (4, 6, 3), dtype=np.uint8)).save("a.jpg", exif=exif)
    upright = TURNS.get(orientation, np.array)(np.array(Image.open("a.jpg")))
    Image.new("L", (upright.shape[1], upright.shape[0]), 7).save("a.png")
    assert np.array_equal(loaded(tmp_path / "a.jpg").permute(1, 2, 0), upright)
    masks = PictureMasks(MaskFiles(tmp_path, Paths(["a.jpg"]), Paths(["a.png"])), MaskOptions(ignore_index=7))
    assert masks.labels(tmp_path / "a.png", tmp_path / "a.jpg").eq(-1).all()


def test_a_malformed_tag_does_not_keep_a_picture_from_being_turned(tmp_path):
    tags = struct.pack("<HHI4s", 274, 3, 1, b"\6") + struct.pack("<HHI4s", 282, 2, 4, b"odd")  # a resolution as text
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    Image.new("RGB", (6, 4)).save("a.jpg", exif=exif)
    assert loaded(tmp_path / "a.jpg").shape == (3, 6, 4)


def test_the_text_that_names_cached_entries_stays_as_it_is():
    """Another text would discard every user's cached features, superpixels and neighbors."""
    source = FileSource(Paths(["a.jpg"]))
    assert source.how_read() == (
        "Reading(channels=3, values=Values(range=None, nodata=None, eight_bit=False, white=1), shown=None)"
    )
    source.reading = Reading(5, Values(((0.0, 9.5),), -1.0, True), (3, (4, 3, 2)))
    assert source.how_read() == (
        "Reading(channels=5, values=Values(range=((0.0, 9.5),), nodata=-1.0, eight_bit=True, white=1), "
        "shown=(3, (4, 3, 2)))"
    )


def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path):
    Image.fromarray(np.array([[0, 13107, 65535]], dtype=np.uint16)).save("a.png")
    torch.testing.assert_close(loaded(tmp_path / "a.png"), torch.tensor([0, 0.2, 1]).expand(3, 1, 3))


def coordinates(path, orientation=1):
    image = Image.fromarray((255 * coordinate_image(803, 601)).round().byte().permute(1, 2, 0).numpy())
    exif = Image.Exif()
    exif[0x0112] = orientation
    (image.rotate(90, expand=True) if orientation == 6 else image).save(path, quality=98, exif=exif)
    return path


@pytest.mark.parametrize(("shrink", "width"), [(0.5, 803), (1.99, 803), (2, 402), (7.9, 201), (100, 101)])
def test_a_jpeg_shrinks_by_no_more_than_it_may(tmp_path, shrink, width):
    picture = open_image(coordinates(tmp_path / "a.jpg", orientation=6))
    assert (picture.size, picture.decode(shrink).shape[2]) == ((803, 601), width)


@pytest.mark.parametrize("orientation", [1, 6])
def test_reduced_views_show_their_boxes_and_keep_their_draws(tmp_path, orientation):
    source = FileSource(Paths([coordinates(tmp_path / "a.jpg", orientation)]))
    reduced, full = (
        Batches(source, [Crop(32), Crop(16)], 0, reduce=reduce)[BatchRequest([0] * 8, range(8))]
        for reduce in (True, False)
    )
    for view, exact in zip(reduced.views, full.views, strict=True):
        assert not torch.equal(view.boxes, exact.boxes)
        torch.testing.assert_close(view.boxes, exact.boxes, atol=0.007, rtol=0)  # half of a reduced pixel
        steps = (torch.arange(view.images.shape[3]) + 0.5) / view.images.shape[3]
        for channel, line in enumerate((view.images[:, 0, 8], view.images[:, 1, :, 8])):
            expected = torch.lerp(view.boxes[:, channel, None], view.boxes[:, channel + 2, None], steps)
            torch.testing.assert_close(line / 255, expected, atol=0.025, rtol=0)


def test_an_oversized_image_is_refused_from_its_header(tmp_path):
    Path("a.pgm").write_bytes(b"P5 9000 9000 255 ")  # decoding would fail with another error, as no pixels follow
    np.lib.format.open_memmap("a.npy", "w+", np.uint8, (9000, 9000))
    for name in ("a.pgm", "a.npy"):
        with pytest.raises(UserError, match="9000 x 9000 is over the limit"):
            loaded(tmp_path / name)


@pytest.mark.parametrize(
    "save",
    [
        lambda pixels: np.save("a.npy", pixels),
        lambda pixels: np.save("a.npy", pixels.transpose(2, 0, 1) / 65535),
        lambda pixels: tifffile.imwrite(
            "a.tif", pixels, photometric="minisblack", planarconfig="contig", metadata=None
        ),
        lambda pixels: tifffile.imwrite("a.tif", pixels.transpose(2, 0, 1), imagej=True),
    ],
)
def test_arrays_keep_their_channels(tmp_path, save):
    pixels = np.random.default_rng(0).integers(0, 65535, (20, 30, 5), dtype=np.uint16)
    save(pixels)
    np.testing.assert_allclose(loaded(next(tmp_path.glob("a.*")), None).permute(1, 2, 0), pixels / 65535, atol=1e-6)


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.zeros((4, 4), complex), "not real"), (np.zeros(4), "shape"), (np.array([[{}]]), "Cannot read")],
)
def test_arrays_that_are_no_images(tmp_path, array, message):
    np.save("a.npy", array)
    with pytest.raises(UserError, match=message):
        loaded(tmp_path / "a.npy")


def test_the_odd_images_have_the_right_pixels(real_data):
    upright = [loaded(path).float() for path in sorted((real_data / "odd-images/exif-orientation").glob("*.jpg"))]
    assert len(upright) == 9
    assert max((image - upright[1]).abs().mean() for image in upright) < 5, "they differ by the number drawn on them"
    files = [path for path in (real_data / "odd-images/formats").iterdir() if path.suffix != ".txt"]
    assert len(files) == 40
    for path in files:
        found, picture = loaded(path).permute(1, 2, 0).numpy(), ImageOps.exif_transpose(Image.open(path))
        if picture.mode.startswith("I"):
            np.testing.assert_allclose(found[..., 1], np.array(picture) / 65535, atol=1e-6, err_msg=path.name)
        elif found.dtype != np.uint8:  # 16-bit color, of which Pillow keeps the upper half
            opaque = np.array(picture.convert("RGBA"))[..., 3] > 200  # elsewhere, Pillow divides by a rounded alpha
            np.testing.assert_allclose(255 * found[opaque], np.array(picture)[opaque][:, :3], atol=2, err_msg=path.name)
        else:
            assert np.array_equal(found, np.array(picture.convert("RGBA"))[..., :3]), path.name
