"""Rasters that are read in windows, and masks in their image's place."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

from dclfw import FolderData, UserError, runs
from dclfw.data.files import decode
from dclfw.data.files.parts import Box
from dclfw.data.files.raster import Raster
from dclfw.data.files.reading import Reading
from input_kinds import PLACE, infrared, made, picture, save, truth, write_raster

MODEL = "untrained:resnet10t"


def mosaic(tile):
    return np.concatenate([np.concatenate([tile(6 * row + col) for col in range(6)], axis=1) for row in range(6)])


@pytest.fixture
def small_limits(monkeypatch):
    """An image of 384 x 288 is then large, and has several windows wherever it is used."""
    monkeypatch.setattr("dclfw.data.files.decode.MAX_PIXELS", 50_000)
    monkeypatch.setattr("dclfw.data.files.row_copies._FEWEST_PIXELS", 50_000)
    monkeypatch.setattr("dclfw.prediction.large._LONGEST_CORE", 128)
    monkeypatch.setattr("dclfw.features.large._CORE_PATCHES", 8)
    for module in ("uncertain", "cluster_contents"):
        monkeypatch.setattr(f"dclfw.engine.inference.{module}._WINDOW", 128)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"interleave": "band"},
        {"compress": "lzw"},
        {"compress": "deflate", "predictor": 2, "interleave": "band"},
        {"compress": "zstd", "tiled": True, "blockxsize": 64, "blockysize": 32},
        {"tiled": True, "interleave": "band", "sparse_ok": True, "blockxsize": 32, "blockysize": 32},
        {"endianness": "big"},
    ],
)
def test_any_window_is_what_gdal_wrote(options, small_limits):
    rng = np.random.default_rng(0)
    bands = rng.integers(0, 9000, (5, 250, 301), np.uint16)
    bands[:, :70, :70] = 0
    write_raster("a.tif", bands, **options)
    if options.get("tiled"):
        with rasterio.open("a.tif", "r+") as file:
            file.build_overviews([2, 4])
    assert list(decode.header_of(Path("a.tif")).planes) == [""]
    for _ in range(8):
        box = Box(*(slice(*sorted(rng.choice(length + 1, 2, replace=False).tolist())) for length in (250, 301)))
        assert np.array_equal(decode.read_raster(Path("a.tif"), box).numbers, bands[:, box.rows, box.cols])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_window_of_a_turned_tiff_is_that_of_the_upright_image(orientation):
    tifffile.imwrite("a.tif", picture(0), extratags=[(274, 3, 1, orientation)], compression="zlib", tile=(16, 16))
    upright = np.moveaxis(np.array(Image.open("a.tif")), -1, 0)
    assert np.array_equal(
        decode.read_raster(Path("a.tif"), Box(slice(3, 20), slice(9, 40))).numbers, upright[:, 3:20, 9:40]
    )


@pytest.mark.parametrize("mask", ["tif", "png", "half"])
def test_the_windows_hold_each_pixel_once_with_its_label(mask, small_limits):
    write_raster("set/images/scene.tif", np.moveaxis(mosaic(picture), -1, 0), compress="lzw")
    if mask == "tif":
        write_raster("set/masks/scene.tif", mosaic(truth)[None])
        with rasterio.open("set/masks/scene.tif", "r+") as file:
            file.write_colormap(1, {0: (0, 0, 0), 1: (255, 0, 0), 2: (0, 0, 255)})
    else:
        save("set/masks/scene.png", mosaic(truth)[:: 1 if mask == "png" else 2, :: 1 if mask == "png" else 2])
    data = FolderData("set", window=48)
    source = data.images.layout.images("train")
    rows = [range(8 * row, 8 * row + 8) for row in range(6)]
    assert np.array_equal(np.block([[source.labels(index).numpy() for index in row] for row in rows]), mosaic(truth))
    pixels = np.block([[source.image(index).numpy() for index in row] for row in rows])
    assert np.array_equal(pixels, np.moveaxis(mosaic(picture), -1, 0))
    train, val = ([tuple(map(int, (name[11:14], name[19:22]))) for name in own.names()] for own in data.sources)
    assert np.abs(np.array(train)[:, None] - val).max(axis=2).min() > 1  # no held-out window touches a trained one


def test_a_raster_past_the_limit_is_refused_from_its_header():
    with rasterio.open("a.tif", "w", "GTiff", 70_000, 70_000, 1, dtype="uint8", tiled=True, sparse_ok=True, **PLACE):
        pass
    with pytest.raises(UserError, match="70000 x 70000 is over the limit of 4294967296 pixels"):
        decode.read_sample(Path("a.tif"))


@pytest.mark.parametrize("shown", [None, (3, (4, 3, 2))])
def test_strips_give_the_same_pixels_as_the_formula(shown, monkeypatch):
    monkeypatch.setattr("dclfw.data.files.reading._STRIP_NUMBERS", 999)
    bands = np.random.default_rng(0).integers(1, 65535, (13, 41, 30), np.uint16)
    bands[:, 30:, 5] = 0
    expected = np.where(bands, bands / 65535, np.nan)[[3, 2, 1] if shown else slice(None)]
    np.testing.assert_allclose(Reading(13, shown=shown).image(Raster(bands, nodata=0), "a"), expected, rtol=1e-6)


def test_a_window_takes_little_of_a_rasters_memory():
    write_raster("a.tif", np.zeros((13, 1024, 1024), np.uint16), compress="lzw")
    decode.header_of(Path("a.tif"))
    tracemalloc.start()
    window = decode.read_raster(Path("a.tif"), Box(slice(300, 428), slice(300, 428))).numbers
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * window.nbytes


def test_a_band_that_is_no_alpha_is_used_or_asked_about():
    infrared()
    assert (FolderData("set").channels, FolderData("set", channels=3).channels) == (4, 3)
    with pytest.raises(UserError, match=r"fourth band.*--data\.rgb_bands"):
        runs.predict(MODEL, {"data.root": "set"}, images="set/images/0.tif", out="out")
    write_raster("alpha/0.tif", np.zeros((4, 8, 8), np.uint8), photometric="RGB", alpha="YES")
    assert decode.read_raster(Path("alpha/0.tif")).extra == 1


def labelled():
    for number in range(4):
        save(f"set/images/{number}.png", mosaic(picture)[::-1][48 * number :][:144, :192])
        save(f"set/masks/{number}.png", mosaic(truth)[::-1][48 * number :][:144, :192])


@pytest.mark.parametrize("scale", [1, 0.1])
def test_a_large_raster_is_predicted_as_a_whole_one_and_in_its_place(scale, request):
    labelled()
    bands = np.moveaxis(mosaic(picture), -1, 0).clip(1)
    bands[:, :150, :150] = 0
    write_raster("new/images/scene.tif", bands, nodata=0)
    write_raster("new/masks/scene.tif", mosaic(truth)[None])
    whole = runs.predict(MODEL, {"data.root": "set", "scale": scale}, images="new/images", out="whole")
    request.getfixturevalue("small_limits")
    cut = runs.predict(MODEL, {"head": "whole", "scale": scale}, images="new/images", out="cut")
    with rasterio.open("whole/masks/scene.tif") as first, rasterio.open("cut/masks/scene.tif") as second:
        for file in (first, second):
            assert (file.crs, file.transform, file.nodata, file.shape) == (*PLACE.values(), 255, (288, 384))
            assert (file.read(1)[:150, :150] == 255).all()
        assert (first.read() == second.read()).mean() > (0.95 if scale == 1 else 0.7)
    if scale == 1:
        assert all(np.array(Image.open(f"{out}/overlays/scene.jpg"))[:140, :140].max() < 9 for out in ("whole", "cut"))
        assert cut.metrics["masks/miou"] == pytest.approx(whole.metrics["masks/miou"], abs=0.05)
        assert cut.metrics["masks/miou"] > 0.6


def test_a_large_raster_gets_one_map_and_clusters(request):
    write_raster("scene.tif", np.moveaxis(mosaic(picture), -1, 0))
    runs.embed(MODEL, images="scene.tif", out="whole")
    request.getfixturevalue("small_limits")
    runs.embed(MODEL, images="scene.tif", out="cut")
    whole, cut = np.load("whole/dense/scene.npy"), np.load("cut/dense/scene.npy")
    assert np.abs(whole - cut).mean() < 0.02 * np.abs(whole).mean()
    np.testing.assert_allclose(np.load("cut/pooled.npy")[0], cut.mean(axis=(1, 2)), rtol=1e-4, atol=1e-6)
    shares = runs.predict(MODEL, {"data.window": 96}, images="scene.tif", out="out", clusters=3).details["shares"]
    assert shares == pytest.approx(np.bincount(tifffile.imread("out/masks/scene.tif").ravel()) / (288 * 384))


def test_a_world_file_and_a_turned_geotiff_place_their_masks():
    labelled()
    save("new/a.jpg", picture(5))
    made("new/a.jgw").write_text("10\n0\n0\n-10\n300005\n2799995\n")
    place = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 300000, 2800000, 0)), (274, 3, 1, 6)]
    tifffile.imwrite("new/b.tif", np.rot90(picture(5)), extratags=place)
    runs.predict(MODEL, {"data.root": "set", "scale": 1}, images="new", out="out")
    for name, turns in (("a", 0), ("b", 1)):
        with rasterio.open(f"out/masks/{name}.tif") as file:
            assert file.transform == PLACE["transform"]
            assert (file.read(1) == np.rot90(truth(5), turns)).mean() > 0.85
