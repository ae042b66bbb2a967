"""TIFFs of every make, value ranges, and pixels without data."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

from dclfw import MLP, Color, Crop, DatasetData, FolderData, SpectralContrast, UserError
from dclfw.core.pixel_values import Values, for_model
from dclfw.data.files.decode import upright_size
from dclfw.data.layouts.image_set import Folder, ImageSet
from image_files import loaded


def numbers(bands, dtype="uint16", low=0, high=3000, seed=0):
    return np.random.default_rng(seed).uniform(low, high, (bands, 48, 64)).astype(dtype)


def write_set(make, count=4, **options):
    Path("data/train").mkdir(parents=True)
    Path("data/val").mkdir()
    for seed in range(count + 2):
        own = make(seed)
        planar = {"photometric": "minisblack", **({"planarconfig": "separate"} if len(own) > 1 else {}), **options}
        tifffile.imwrite(f"data/{'train' if seed < count else 'val'}/{seed}.tif", own, **planar)
    return np.stack([make(seed) for seed in range(count)]).astype(np.float64)


def images(data):
    return np.stack([data.sources.train.image(index) for index in range(len(data.sources.train))])


@pytest.mark.parametrize("seed", [*range(20), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(20, 40))])
def test_any_tiff_gives_its_numbers(seed):
    rng = np.random.default_rng(seed)
    bands, dtype = (
        rng.choice([1, 2, 3, 5, 13, 60]),
        rng.choice(["uint8", "uint16", "int16", ">u2", "float32", "float64"]),
    )
    truth, by_band = numbers(bands, dtype, high=250, seed=seed), rng.random() < 0.5 and bands > 1
    options = {
        "compression": [None, "lzw", "zlib", "zstd", "packbits"][rng.integers(5)],
        "tile": [None, (16, 32)][rng.integers(2)],
        "photometric": "rgb" if bands == 3 and rng.random() < 0.5 else "minisblack",
        "planarconfig": "separate" if by_band else "contig" if bands > 1 else None,
        "metadata": [None, {}][rng.integers(2)],
        "bigtiff": rng.random() < 0.2,
    }
    tifffile.imwrite("a.tif", truth if by_band else np.moveaxis(truth, 0, -1).squeeze(), **options)
    white = {"uint16": 65535, ">u2": 65535, "int16": 32767, "uint8": 1}.get(dtype, 256)
    image = loaded("a.tif", None, ((0, 256),) if "float" in dtype else None)
    np.testing.assert_allclose(image, truth / white, rtol=1e-6, err_msg=str(options))
    assert upright_size(Path("a.tif")) == (64, 48)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_as_pillow_turns_a_picture(orientation):
    stored, exif = np.moveaxis(numbers(3, "uint8", high=255), 0, -1), Image.Exif()
    exif[274] = orientation
    Image.fromarray(stored).save("a.png", exif=exif)
    tifffile.imwrite("a.tif", stored, extratags=[(274, "H", 1, orientation)])
    upright = ImageOps.exif_transpose(Image.open("a.png"))
    assert np.array_equal(loaded("a.tif").permute(1, 2, 0), upright)
    assert upright_size(Path("a.tif")) == upright.size


def test_a_models_range_is_not_forced_on_images_of_another_kind():
    write_set(lambda seed: numbers(1, "float32", 0, 1, seed))
    assert FolderData("data").follow(Values(((-3000, 1500),))).range is None
    assert FolderData("data").follow(Values(((-1, 2),))).range == ((-1, 2),)


def test_a_backbone_without_a_range_takes_the_files_numbers_or_shares_of_white():
    values, raw = Values(None, 7, white=65535), torch.tensor([7.0, 13107, 39321]).view(1, 1, 1, 3)
    torch.testing.assert_close(values.pixels(raw).flatten(), torch.tensor([0.4, 0.2, 0.6]))
    torch.testing.assert_close(values.pixels(raw / 65535), raw / 65535)


def test_a_band_without_any_data_is_refused():
    write_set(lambda seed: numbers(5, "float32") * np.float32([1, 1, np.nan, 1, 1])[:, None, None])
    with pytest.raises(UserError, match="Remove a band that is empty"):
        FolderData("data").check()


def test_a_png_keeps_16_bits_of_color():
    Path("a.png").write_bytes(imagecodecs.png_encode(np.ascontiguousarray(np.moveaxis(numbers(3), 0, -1))))
    np.testing.assert_allclose(loaded("a.png"), numbers(3) / 65535, rtol=1e-6)
    assert upright_size(Path("a.png")) == (64, 48)


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_a_fourth_band_is_alpha_unless_it_is_asked_for(suffix):
    Path("data").mkdir()
    for seed in range(3):
        Image.fromarray(np.moveaxis(numbers(4, "uint8", high=255), 0, -1)).save(f"data/{seed}.{suffix}")
    for channels, kept in ((None, 3), (3, 3), (4, 4)):
        assert np.array_equal(images(FolderData("data", channels=channels))[0], numbers(4, "uint8", high=255)[:kept])


@pytest.mark.parametrize(
    ("bands", "given", "read"), [(1, None, 3), (2, None, 2), (5, None, 5), (1, 1, 1), (1, 3, 3), (3, 1, 1), (5, 5, 5)]
)
def test_images_have_the_given_channels_or_else_their_files(bands, given, read):
    write_set(lambda seed: numbers(bands, seed=seed), count=1)
    data = FolderData("data", channels=given)
    assert data.channels == len(data.sources.train.image(0)) == read


@pytest.mark.parametrize("given", [3, 4])
def test_files_without_the_given_channels_are_refused(given):
    write_set(lambda seed: numbers(5, seed=seed), count=1)
    with pytest.raises(UserError, match=f"has 5 channel.*but {given} are wanted"):
        images(FolderData("data", channels=given))


@pytest.mark.parametrize(("given", "model", "read"), [(None, 4, 4), (None, 3, 3), (None, 1, 3), (3, 4, 3)])
def test_a_models_channels_decide_on_alpha_only_where_none_are_given(given, model, read):
    Path("data").mkdir()
    Image.new("RGBA", (4, 4)).save("data/0.png")
    image_set = ImageSet(Folder("data", channels=given))
    image_set.choose_reading([image_set.layout.images("train")], channels=model)
    assert image_set.reading.channels == read


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("int16", -1000, 400), ("uint16", 0, 4095), ("float32", 500, 2000), ("float32", -0.1, 1.3)],
)
def test_each_channel_is_stretched_between_the_training_images_extremes(dtype, low, high):
    truth = write_set(
        lambda seed: (numbers(5, float, low, high, seed) * np.linspace(0.2, 1, 5)[:, None, None]).astype(dtype)
    )
    lows, highs = (extreme(truth, axis=(0, 2, 3), keepdims=True) for extreme in (np.min, np.max))
    data = FolderData("data")
    np.testing.assert_allclose(images(data), (truth - lows) / (highs - lows), atol=1e-6)
    assert data.channels == 5


@pytest.mark.parametrize(("dtype", "high", "white"), [("uint16", 60000, 65535), ("float32", 0.9, 1), ("uint8", 20, 1)])
def test_images_that_fill_their_type_keep_its_range(dtype, high, white):
    truth = write_set(lambda seed: numbers(1, dtype, 0, high, seed))
    np.testing.assert_allclose(images(FolderData("data")), truth.repeat(3, axis=1) / white, atol=1e-6)


def test_a_hot_pixel_does_not_set_the_range_and_clipping_is_told(caplog):
    def make(seed):
        own = numbers(1, high=4000, seed=seed) + 4000 * (seed == 5)
        own[0, 0, 0] = 60000
        return own

    write_set(make)
    data = FolderData("data")
    assert images(data).mean() == pytest.approx(0.5, abs=0.02)
    assert "0.10% of a sample is clipped" in data.describe()[-1]
    assert data.sources.val.image(1).min() == 1
    assert "100% of data/val/5.tif lies outside the value range" in caplog.text


def test_a_given_range_applies():
    truth = write_set(lambda seed: numbers(2, "int16", -1000, 1000, seed))
    np.testing.assert_allclose(
        images(FolderData("data", value_range=(-160, 240))), ((truth + 160) / 400).clip(0, 1), atol=1e-6
    )
    each = images(FolderData("data", value_range=[(-1000, 1000), (-2000, 2000)]))
    np.testing.assert_allclose(each, truth / np.array([2000, 4000])[:, None, None] + 0.5, atol=1e-6)
    for wrong, message in (((5, 5), "LOW below HIGH"), ([(0, 1)] * 3, "range is for 3")):
        with pytest.raises(UserError, match=message):
            images(FolderData("data", value_range=wrong))


@pytest.mark.parametrize(
    ("dtype", "mark", "declared", "flag"),
    [
        ("float32", np.nan, None, None),
        ("float64", -1.7e308, None, None),
        ("int16", -9999, None, None),
        ("uint16", 65535, "65535", None),
        ("uint16", 65535, None, None),
        ("uint16", 0, "0", None),
        ("uint16", 7, None, 7),
    ],
)
def test_pixels_without_data_reach_no_range_label_or_loss(dtype, mark, declared, flag):
    def make(seed):
        own = numbers(4, dtype, 100, 3000, seed)
        own[:, :, : 32 * (seed % 2)] = mark
        return own

    write_set(make, extratags=[(42113, "s", 0, declared)] if declared else [])
    for path in list(Path("data").glob("*/*.tif")):
        Image.new("L", (64, 48), 1).save(path.with_name(f"{path.stem}_mask.png"))
    views = {"both": Crop((48, 64), scale=None, flip=0, count=2, color=Color())}
    data = FolderData("data", nodata=flag, views=views)
    network = torch.nn.Conv2d(4, 8, 16, 16)
    model = SpectralContrast(network, projector=MLP(4)).eval()
    batch = data.on_after_batch_transfer(next(iter(data.val_dataloader())), 0)
    np.testing.assert_allclose(data.follow(None).range, [(100, 3000)] * 4, atol=5)
    assert batch.labels[:, 0, [0, -1]].tolist() == [[1, 1], [-1, 1]]
    output = model(batch)
    assert output["pairs"]["main"].anchor.valid.view(2, 3, 4)[:, 0].tolist() == [[True] * 4, [False, False, True, True]]
    other = batch._replace(views=tuple(view._replace(images=view.images + view.missing) for view in batch.views))
    assert model(other)["loss"] == output["loss"]
    assert output["loss"].isfinite()


def test_a_dataset_may_have_nan():
    items = [numbers(3, "float32", 0, 1) for _ in range(4)]
    for item in items:
        item[0, :24] = np.nan
    data = DatasetData(items, batch_size=2, views={"whole": Crop(None, scale=None, flip=0)})
    (view,) = next(iter(data.train_dataloader())).views
    assert view.images.isfinite().all()
    assert view.missing[0, 0, :, 0].tolist() == [1] * 24 + [0] * 24


def test_an_rgb_model_gets_the_named_bands():
    image = torch.arange(5.0).view(5, 1, 1)
    assert for_model(image, 3, (4, 3, 2)).flatten().tolist() == [3, 2, 1]
    assert for_model(image[:2], 3).flatten().tolist() == [0, 1, 1]
    write_set(lambda seed: numbers(5, seed=seed))
    for bands in ((0, 1, 2), (4, 5, 6)):
        with pytest.raises(UserError, match=r"data\.rgb_bands"):
            FolderData("data", rgb_bands=bands).check()
