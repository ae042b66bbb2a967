"""Which images are grouped, against the origins that they were made from."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scenes import frames, save_all, scene, tiles

from dclfw.data.files.source import FileSource, Paths
from dclfw.data.related import budget, groups, related_groups
from dclfw.data.related.names import sure_families


def assert_grouped_by(origins, pictures):
    """Check that two pictures share a group exactly if they share an origin."""
    save_all("set", pictures)
    found = related_groups(FileSource(Paths(pictures, Path("set")))).tolist()
    assert [found.index(group) for group in found] == [origins.index(origin) for origin in origins]


@pytest.mark.parametrize(
    "name",
    [
        "clip{0}_{1:06}",
        "video_{0}/{1}",
        "scene{0}_r{1}_c{2}",
        "{3}_x{4}_y{5}",
        "{3}_{4:04}_{5:04}",
        "p{0:04}__1__{4}___{5}",
        "tile_{0:02}_part_{1:03}",
        "{3}/frame_{1}",
        "{3}_mp4-{1}_jpg.rf.{4:032x}",
        "{3}_jpg.rf.{1:032x}",
        "{0}_aug{1}",
    ],
)
def test_some_names_are_sure_signs(name):
    towns = ("paris", "rome")
    stems = [name.format(a, n, n % 2, towns[a], 512 * (n // 2), 512 * (n % 2)) for a in range(2) for n in range(4)]
    assert {frozenset(places) for places in sure_families(stems).values()} == {
        frozenset(range(4)),
        frozenset(range(4, 8)),
    }


def test_an_image_goes_with_the_variants_and_parts_that_are_named_after_it():
    related = [
        ["cat", "cat_rot10", "aug_3_cat"],
        ["img1", "img1_aug2"],
        ["img2_hflip", "img2_rot90"],
        ["p7", "p7_crop1"],
    ]
    stems = [stem for family in related for stem in family] + ["leaf_rot_1", "leaf_rot_2", "car", "carrot"]
    found = [[stems[place] for place in places] for places in sure_families(stems).values()]
    assert sorted(found) == sorted(related)


@pytest.mark.parametrize(
    "name",
    [
        "IMG_{1:04}.jpg",
        "{1}.png",
        "{2}_{1}.jpg",
        "{2}/{1}.png",
        "n0{0}/n0{0}_{1}.JPEG",
        "{2}_patch_{1}.png",
        "{0}_{1}.png",
    ],
)
def test_numbered_photographs_and_classes_stay_apart(name):
    pictures = {}
    for number in range(24):
        kind = number // 8
        tinted = scene(number) // 2 + scene(100 + kind) // 8 + np.uint8(90) * (np.arange(3) == kind)
        pictures[name.format(kind, number, ("cat", "dog", "eel")[kind])] = tinted.astype(np.uint8)
    assert_grouped_by(list(range(24)), pictures)


@pytest.mark.parametrize("name", ["{0}/{1}.png", "{0}_{1:04}.jpg", "{1:03}_{0}.png", "{2:05}.png"])
def test_pixels_tell_clips_with_plain_names(name):
    clips = {word: frames(seed, 8) for seed, word in enumerate(("bear", "boat", "bus"))}
    rows = [(word, n, frame) for word, clip in clips.items() for n, frame in enumerate(clip)]
    if "{2" in name:  # only the cuts tell these clips apart
        rows = [(word, n, frame // 2 + np.uint8(60 * list(clips).index(word))) for word, n, frame in rows]
    pictures = {name.format(word, n, place): frame for place, (word, n, frame) in enumerate(rows)}
    assert_grouped_by([word for word, _, _ in rows], pictures)


@pytest.mark.parametrize("stride", [48, 24])
@pytest.mark.parametrize("name", ["{0}/{3}.png", "{0}_{1}_{2}.png"])
def test_pixels_tell_scenes_with_plain_names(name, stride):
    towns = ("paris", "rome", "oslo")
    pictures = {
        name.format(town, r, c, 3 * r + c): tile
        for seed, town in enumerate(towns)
        for (r, c), tile in tiles(seed, 3, stride).items()
    }
    assert_grouped_by([town for town in towns for _ in range(9)], pictures)


@pytest.mark.parametrize("name", ["{0}/{1}/{2}", "osm/{0}/{1}/{2}@2x", "{0}_{1}_{2}", "oam-{1}-{2}-{0}"])
def test_a_maps_tiles_go_with_those_that_they_touch_or_lie_in(name):
    town = [(12, 2000 + x, 1400 + y) for x, y in np.ndindex(3, 2)] + [(10, 500, 350)]
    village = [(12, 2010, 1400), (12, 2011, 1401)]
    assert_grouped_by(
        [0] * 7 + [1] * 2, {f"{name.format(*tile)}.png": scene(n) for n, tile in enumerate(town + village)}
    )


@pytest.mark.parametrize("name", ["7/{0}/{1}", "10{0}/10{1}", "23_0{0}_{1}"])
def test_numbered_clips_are_no_map(name):
    clips = {name.format(clip, n) + ".png": frame for clip in range(3) for n, frame in enumerate(frames(clip, 8))}
    assert_grouped_by([0] * 8 + [1] * 8 + [2] * 8, clips)


@pytest.mark.parametrize("upward", [False, True])
def test_the_pixels_show_a_map_whose_tiles_are_counted_from_0(upward):
    assert_grouped_by([0] * 16, {f"2/{c}/{3 - r if upward else r}.png": tile for (r, c), tile in tiles(0, 4).items()})


def recompressed(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "jpeg", quality=50)
    return np.array(Image.open(file))


def test_near_copies_are_found_under_any_name():
    changes = [
        lambda pixels: pixels,
        recompressed,
        lambda pixels: np.array(Image.fromarray(pixels).resize((64, 64))),
        lambda pixels: pixels[3:, 5:],
        lambda pixels: np.roll(pixels, (2, -4), (0, 1)),
        lambda pixels: pixels[4:-4, 6:-6],
        lambda pixels: (pixels * 1.2 + 10).clip(0, 255).astype(np.uint8),
        lambda pixels: pixels[:, ::-1],
        np.rot90,
        lambda pixels: np.array(Image.fromarray(pixels).rotate(5, Image.Resampling.BILINEAR)),
        lambda pixels: np.array(Image.fromarray(pixels).rotate(-4, Image.Resampling.BILINEAR, fillcolor="white")),
        lambda pixels: np.pad(pixels, ((7, 0), (10, 0), (0, 0)))[:72, :96],
        lambda pixels: pixels[7:, :9:-1],
        lambda pixels: pixels.mean(axis=2).astype(np.uint16) * 16,
    ]
    originals = [scene(seed) for seed in range(len(changes))]
    pictures = [*originals, *(change(pixels) for change, pixels in zip(changes, originals, strict=True))]
    assert_grouped_by(2 * list(range(len(changes))), {f"{chr(97 + n)}.png": one for n, one in enumerate(pictures)})


def test_a_plain_background_makes_no_copies():
    rng = np.random.default_rng(0)
    pictures = {"blank.png": np.zeros((64, 64), np.uint8), "empty.png": np.zeros((64, 64), np.uint8)}
    for number in range(40):
        picture = Image.new("RGB", (96, 96), "white")
        center = rng.integers(40, 56, 2)
        ImageDraw.Draw(picture).ellipse([*(center - 20), *(center + 20)], tuple(rng.integers(0, 200, 3)))
        pictures[f"{number}.png"] = np.array(picture)
    pictures["copy.png"] = recompressed(pictures["0.png"])
    assert_grouped_by([*range(42), 2], pictures)


def test_of_many_files_a_sample_stands_for_all(monkeypatch):
    monkeypatch.setattr(budget, "MOST_COMPARED", 32)
    clips = {f"{word}/{n:02}.png": frame for word in range(5) for n, frame in enumerate(frames(word, 12))}
    assert_grouped_by([name[0] for name in clips], clips)
    assert groups.relations_of(FileSource(Paths(clips, Path("set")))).compared == 32


def test_of_many_files_exact_copies_are_still_found(monkeypatch):
    monkeypatch.setattr(budget, "MOST_COMPARED", 32)
    origins = [*range(38), 3, 35]
    assert_grouped_by(origins, {f"{number:02}.png": scene(origin) for number, origin in enumerate(origins)})


def test_the_groups_are_cached_until_a_file_changes(monkeypatch):
    monkeypatch.setenv("DCLFW_CACHE", "cache")
    monkeypatch.setattr(budget, "_FEWEST_CACHED_BYTES", 0)
    save_all("set", {f"{name}.bmp": scene(seed) for seed, name in enumerate("abc")})
    source = FileSource(Paths(["a.bmp", "b.bmp", "c.bmp"], Path("set")))
    assert related_groups(source).tolist() == [0, 1, 2]
    with monkeypatch.context() as patch:
        patch.delattr(groups, "thumbnails_of")
        assert related_groups(source).tolist() == [0, 1, 2]
    time = Path("set/c.bmp").stat().st_mtime_ns
    save_all("set", {"c.bmp": scene(0)})
    os.utime("set/c.bmp", ns=(time, time))
    assert related_groups(source).tolist() == [0, 1, 0]
    assert related_groups(source, [1, 2]).tolist() == [0, 1]


@pytest.mark.slow
def test_real_sets(real_data):
    def found(folder):
        names = sorted(path.relative_to(real_data / folder) for path in (real_data / folder).rglob("*.*"))
        return np.bincount(related_groups(FileSource(Paths(names, real_data / folder)))).tolist()

    assert found("camvid/images/train") == [62, 101, 204]
    assert set(found("imagenet-sample/train")) == set(found("coco/train2017")) == {1}
