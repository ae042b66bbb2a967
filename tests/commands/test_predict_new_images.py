"""New images at another scale or in another range, labelled mosaics, the estimate, and results that have gone stale."""

import json
import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from dclfw import UserError, runs
from dclfw.core.pixel_values import Values
from dclfw.data.files.ranges import sample_of, values_for
from dclfw.data.files.source import FileSource, Paths
from dclfw.encoders.module import as_encoder
from dclfw.engine.inference import new_scales
from dclfw.prediction.scales import Verdict

COLORS = np.array([(190, 60, 30), (30, 60, 190)])


@pytest.fixture
def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 24, 7, 2, 3), nn.ReLU(), nn.AvgPool2d(8))


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if str(path).endswith(".npy"):
        np.save(path, pixels)
    else:
        Image.fromarray(pixels.astype(np.uint8)).save(path)


def read(path):
    with Image.open(path) as file:
        return np.array(file)


def regions(seed, size, side):
    rows, cols = size[0] // side, size[1] // side
    return np.kron(
        np.random.default_rng(seed).permutation(rows * cols).reshape(rows, cols) % 2, np.ones((side, side), int)
    )


def waves(seed, size=(192, 256)):
    """Two classes that differ only in their wavelength, so that a wrong scale takes one for the other."""
    mask = regions(seed, size, 64)
    wave = np.sin(2 * np.pi * np.indices(size).sum(axis=0) / np.where(mask, 20, 8) + seed)
    return np.dstack([128 + 100 * wave] * 3) + np.random.default_rng(seed).integers(20, size=(*size, 3)), mask


def blocks(seed, size=(64, 96), side=16):
    mask = regions(seed, size, side)
    return COLORS[mask] + np.random.default_rng(seed).integers(40, size=(*size, 3)), mask


def labelled(scenes, root="set", suffix="png"):
    for name, (image, mask) in zip("abcdefgh", scenes, strict=False):
        save(f"{root}/images/{name}.{suffix}", image)
        save(f"{root}/masks/{name}.png", mask)
    return {"data.root": root}


def resized(pixels, factor, method=Image.Resampling.BICUBIC):
    image = Image.fromarray(pixels.astype(np.uint8))
    return np.array(image.resize((round(image.width * factor), round(image.height * factor)), method))


def accuracy(path, mask):
    found = read(path)
    return (found == resized(mask, len(found) / len(mask), Image.Resampling.NEAREST)).mean()


def test_each_image_of_a_mixed_folder_gets_its_own_scale(network):
    image, mask = waves(9)
    new = {
        "same": (image, mask, 1),
        "double": (resized(image, 2), mask, 0.5),
        "triple": (resized(image, 3), mask, 1 / 3),
        "half": (resized(image, 0.5), mask, 2),
        "crop": (image[:96, :128], mask[:96, :128], 1),
        "mosaic": (*waves(10, (384, 512)), 1),
    }
    for name, (pixels, _, _) in new.items():
        save(f"new/{name}.png", pixels)
    first = runs.predict(network, labelled(map(waves, range(3))), images="new", out="out")
    assert first.details["scales"] == pytest.approx({name: scale for name, (*_, scale) in new.items()}, abs=1e-3)
    for name, (_, truth, _) in new.items():
        assert accuracy(f"out/masks/{name}.png", truth) > 0.85, name
    assert "3 at 1" in str(first.summary)
    assert (
        runs.predict(network, {"head": "out"}, images="new", out="again").details["scales"] == first.details["scales"]
    )

    given = runs.predict(network, {"head": "out", "scale": 1}, images="new/triple.png", out="given")
    assert given.details["scales"] == {"triple": 1}
    assert accuracy("given/masks/triple.png", mask) < 0.7
    assert given.metrics["cross_validation/miou"] is None, "the estimate is not for such images"
    assert first.metrics["cross_validation/miou_low"] < first.metrics["cross_validation/miou"]


def test_an_open_scale_is_refused_before_any_mask_and_the_named_flag_works(network, monkeypatch):
    monkeypatch.setattr(new_scales, "decide", lambda gauge, images: [Verdict(0, False, False)] * len(images))
    image, mask = waves(9)
    save("new/a.png", resized(image, 3))
    overrides = labelled([waves(0)])
    with pytest.raises(UserError, match=r"--scale 0\.333"):
        runs.predict(network, overrides, images="new", out="out")
    assert not list(Path("out").glob("masks/*.png"))
    runs.predict(network, {**overrides, "scale": 0.333}, images="new", out="out")
    assert accuracy("out/masks/a.png", mask) > 0.85


def test_a_labelled_image_at_another_resolution_is_brought_to_the_others(network, caplog):
    image, mask = waves(3)
    large = (resized(image, 3), resized(mask, 3, Image.Resampling.NEAREST))
    result = runs.predict(network, labelled([waves(0), waves(1), large]), images="set/images/c.png", out="out")
    assert accuracy("out/masks/c.png", mask) > 0.85
    assert result.metrics["cross_validation/miou"] > 0.8


@pytest.mark.parametrize("size", [(576, 768), (96, 2048)])
def test_a_mosaic_or_a_strip_teaches_as_its_crops_do(size):
    network = nn.Conv2d(3, 4, 16, 16)
    image, mask = blocks(0, size)
    crops = [(image[:96, left : left + 256], mask[:96, left : left + 256]) for left in (0, 256)]
    new_image, truth = blocks(1, (96, 256))
    save("new.png", new_image)
    for root, scenes in (("whole", [(image, mask)]), ("cut", crops)):
        runs.predict(network, labelled(scenes, root), images="new.png", out=f"{root}-out")
    assert accuracy("whole-out/masks/new.png", truth) > accuracy("cut-out/masks/new.png", truth) - 0.03


def test_copies_of_one_image_give_no_estimate():
    image, mask = blocks(0)
    overrides = labelled([(image + step, mask) for step in range(3)])
    result = runs.predict(nn.Conv2d(3, 4, 16, 16), overrides, images="set/images/a.png", out="out")
    assert result.metrics["cross_validation/miou"] is None
    assert "copies of each other" in str(result.summary)


def numbers(image, kind):
    factor, dtype = {"8": (1, "u1"), "11": (8, "u2"), "16": (256, "u2"), "255.": (1, "f4"), "1.": (1 / 255, "f4")}[kind]
    return (image * factor).astype(dtype)


@pytest.mark.parametrize(
    ("old", "new"), [("11", "16"), ("16", "11"), ("11", "8"), ("8", "11"), ("1.", "255."), ("255.", "1.")]
)
def test_one_file_in_another_range_is_refused_and_the_named_flag_works(old, new):
    network = nn.Conv2d(3, 4, 16, 16)
    overrides = labelled([(numbers(image, old), mask) for image, mask in [blocks(0)]], suffix="npy")
    image, _ = blocks(1)
    save("new/usual.npy", numbers(image, old))
    runs.predict(network, overrides, images="new", out="first")
    save("new/odd.npy", numbers(image, new))
    with pytest.raises(UserError, match=r"1 of the 2 .*odd\.npy") as refusal:
        runs.predict(network, {"head": "first"}, images="new", out="out")
    flag = json.loads(re.search(r"--new_range '(\S+)'\. ", str(refusal.value))[1])
    runs.predict(network, {"head": "first", "new_range": flag}, images="new", out="out")
    for name in ("usual", "odd"):
        assert (read(f"out/masks/{name}.png") == read("first/masks/usual.png")).mean() > 0.99


@pytest.mark.parametrize("kind", ["8", "16", "1."])
def test_a_dark_picture_is_no_other_range(kind):
    image, mask = blocks(0)
    save("dark.png", image // 12)
    overrides = labelled([(numbers(image, kind), mask)], suffix="npy")
    assert runs.predict(nn.Conv2d(3, 4, 16, 16), overrides, images="dark.png", out="out").details["images"] == 1


def test_a_cloud_is_no_other_range():
    image, mask = blocks(0)
    overrides = labelled([(numbers(image, "11"), mask)], suffix="npy")
    cloudy = numbers(image, "11")
    cloudy[:16, :16] = 7000
    save("new/clear.npy", numbers(image, "11"))
    save("new/cloudy.npy", cloudy)
    assert runs.predict(nn.Conv2d(3, 4, 16, 16), overrides, images="new", out="out").details["images"] == 2


def test_a_dark_scene_in_twice_the_range_gets_no_estimate():
    def scene(seed, share):
        """Return a dim ground with bright patches on about this share of it."""
        is_bright = blocks(seed)[1] * (np.random.default_rng(seed).random((4, 6)) < 2 * share).repeat(16, 0).repeat(
            16, 1
        )
        return (np.random.default_rng(seed).integers(600, size=(64, 96)) + 1400 * is_bright).astype("u2"), is_bright

    overrides = labelled([scene(seed, share) for seed, share in enumerate((0.2, 0.3, 0.5))], suffix="npy")
    save("new/usual.npy", scene(0, 0.2)[0])
    save("new/twice.npy", 2 * scene(0, 0.2)[0])
    network = nn.Conv2d(3, 4, 16, 16)
    assert runs.predict(network, overrides, images="new", out="out").details["unlike"] == ["twice"]
    alone = runs.predict(network, {"head": "out"}, images="new/twice.npy", out="alone")
    assert alone.metrics["cross_validation/miou"] is None


def test_empty_and_bright_wells_of_one_camera_are_in_one_range():
    def well(seed, signal):
        image, mask = blocks(seed)
        return (100 + image[..., 1] // 8 + (mask | blocks(seed + 9)[1]) * signal).astype("u2"), mask

    for seed, signal in enumerate((0, 900, 1000, 20000)):
        save(f"new/{seed}.npy", well(seed, signal)[0])
    network = nn.Conv2d(3, 4, 16, 16)
    assert runs.predict(network, labelled([well(5, 9000)], suffix="npy"), images="new", out="out").details["images"]
    assert runs.embed(network, images="new", out="features").details["images"] == 4


@pytest.mark.parametrize(("gain", "is_refused"), [(1, False), (1 / 255, True)])
def test_scored_files_are_compared_with_the_training_files_and_not_with_their_brightest(gain, is_refused):
    for seed, (split, factor) in enumerate([("train", 1), ("train", 1.3), ("train", 6), ("val", gain), ("val", gain)]):
        image, mask = blocks(seed)
        save(f"set/images/{split}/{seed}.npy", (image * factor).astype("f4"))
        save(f"set/masks/{split}/{seed}.png", mask)
    with pytest.raises(UserError, match="another range") if is_refused else nullcontext():
        runs.evaluate(nn.Conv2d(3, 4, 16, 16), {"data.root": "set", "data.probe_size": [32, 32]}, "out")


@pytest.mark.parametrize(("factor", "is_kept"), [(1, True), (0.7, True), (4, False), (1 / 8, False)])
def test_a_models_range_is_kept_only_for_numbers_in_it(factor, is_kept):
    save("a.npy", np.random.default_rng(0).uniform(0, 2047 * factor, (32, 32)).astype(np.uint16))
    of_model = Values(((0, 2047),))
    assert (values_for(sample_of(FileSource(Paths(["a.npy"])), 3, None), None, of_model)[0] == of_model) == is_kept


@pytest.mark.parametrize(("usual", "odd"), [("11", "16"), ("255.", "1.")])
def test_embed_and_score_refuse_one_file_in_another_range(usual, odd):
    for seed, kind in enumerate((usual, usual, odd)):
        save(f"new/{seed}.npy", numbers(blocks(seed)[0], kind))
    network = nn.Conv2d(3, 4, 16, 16)
    with pytest.raises(UserError, match=r"2\.npy.*--data\.value_range"):
        runs.embed(network, images="new", out="out")
    with pytest.raises(UserError, match=r"2\.npy.*--data\.value_range"):
        runs.score(network, {"data.root": "new", "size": 32})
    assert runs.embed(network, {"data.value_range": [0, 2047]}, images="new", out="out").details["images"] == 3


@pytest.mark.parametrize("kind", ["16", "255.", "1."])
def test_embed_refuses_images_outside_the_models_range(kind):
    encoder = as_encoder(nn.Conv2d(3, 4, 16, 16))
    encoder.values = Values(((0, 2048),))
    image, _ = blocks(0)
    save("usual.npy", numbers(image, "11"))
    save("other.npy", numbers(image, kind))
    runs.embed(encoder, images="usual.npy", out="usual")
    with pytest.raises(UserError, match=r"--data\.value_range"):
        runs.embed(encoder, images="other.npy", out="other")
    runs.embed(
        encoder, {"data.value_range": [0, float(numbers(np.ones(1), kind)[0]) * 256]}, images="other.npy", out="other"
    )
    np.testing.assert_allclose(np.load("other/pooled.npy"), np.load("usual/pooled.npy"), atol=1e-4)


def test_clicks_teach_and_blank_or_thin_images_get_masks():
    scenes = []
    for seed in range(2):
        image, mask = blocks(seed)
        clicks = np.full_like(mask, 255)
        clicks[8::16, 8::16] = mask[8::16, 8::16]
        scenes.append((image, clicks))
    image, mask = blocks(5)
    for name, pixels in {
        "a": image,
        "blank": image * 0,
        "dot": image[:1, :1],
        "line": np.tile(image[:2], (1, 9, 1)),
    }.items():
        save(f"new/{name}.png", pixels)
    assert runs.predict(nn.Conv2d(3, 4, 16, 16), labelled(scenes), images="new", out="out").details["images"] == 4
    assert accuracy("out/masks/a.png", mask) > 0.85


def test_the_same_weights_in_other_code_reuse_nothing(network):
    overrides = labelled([blocks(0)])
    runs.predict(network, overrides, images="set/images", out="out")
    runs.embed(network, images="set/images", out="features")
    network[1] = nn.Tanh()
    with pytest.raises(UserError, match="layers or code"):
        runs.predict(network, overrides, images="set/images", out="out")
    with pytest.raises(UserError, match="layers or code"):
        runs.embed(network, images="set/images", out="features")
    with pytest.raises(UserError, match="code has changed"):
        runs.predict(network, {"head": "out"}, images="set/images", out="other")


def test_embed_gives_what_a_fresh_folder_does_after_images_are_changed_renamed_and_removed(network):
    for seed, name in enumerate("abcd"):
        save(f"new/{name}.png", blocks(seed)[0])
    runs.embed(network, images="new", out="out")
    save("new/a.png", waves(0)[0])
    Path("new/b.png").rename("new/e.png")
    Path("new/c.png").unlink()
    for out in ("out", "fresh"):
        runs.embed(network, images="new", out=out)
    for name in ("pooled.npy", "index.csv", "pca/axes.npy", "pca/d.jpg"):
        assert Path("out", name).read_bytes() == Path("fresh", name).read_bytes(), name
