"""`predict --clusters`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import dclfw
from dclfw import UserError, runs
from dclfw.engine.inference import cluster_contents, unlabelled_images
from dclfw.features.clusters import fit_clusters
from dclfw.features.tiles import Tiling, tiled_map
from dclfw.pictures.classes import PALETTE
from dclfw.prediction import clustering, outputs
from dclfw.prediction.cluster_scales import Seen, least_scale
from dclfw.prediction.clustering import PatchSample
from dclfw.prediction.saved import SavedHead

COLORS = np.array([(200, 40, 40), (40, 200, 40), (40, 40, 200)], np.uint8)
ENDS = (0.5, 0.8)  # of the first two stripes, so that the clusters' order is known


class MeanColor(nn.Module):
    """Gives each patch's mean color, and notes the size of every input."""

    seen = []  # noqa: RUF012  (it is shared, because a MODEL is copied)

    def forward(self, images):
        self.seen.extend([tuple(images.shape[2:])] * len(images))
        return nn.functional.avg_pool2d(images, 16)


@pytest.fixture
def network():
    MeanColor.seen.clear()
    return MeanColor()


def stripes(path, height=48, width=64, order=(0, 1, 2)):
    """Save an image with a stripe of each color, and return its mask."""
    mask = np.tile(np.array(order)[np.searchsorted(ENDS, (np.arange(width) + 0.5) / width)], (height, 1))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(COLORS[mask]).save(path)
    return mask


def read(path):
    with Image.open(path) as file:
        return np.array(file)


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name[0] != "."}


def test_masks_hold_the_clusters_from_the_largest_on_and_the_picture_shows_each(network):
    wanted = {"a": stripes("new/a.png"), "deep/b": stripes("new/deep/b.png", 51, 100), "c": stripes("new/c.png")}
    result = runs.predict(network, clusters=3, images="new", out="out")
    found = {name: read(f"out/masks/{name}.png") for name in wanted}
    for name, mask in wanted.items():
        assert found[name].dtype == np.uint8
        assert (found[name] == mask).mean() > 0.95
        assert read(f"out/overlays/{name}.jpg").shape == (*mask.shape, 3)
    pixels = np.concatenate([mask.flatten() for mask in found.values()])
    assert result.details["shares"] == list(result.metrics.values()) == [(pixels == own).mean() for own in range(3)]
    assert MeanColor.seen.count((384, 512)) == 2, "each of a and c is enlarged, and encoded once"

    rows = np.array_split(read("out/clusters.png")[..., :3].astype(int), 3)
    for cluster, row in enumerate(rows):
        assert np.abs(row[8, 8] - 255 * PALETTE[cluster]).max() <= 1
        has_color = [(np.abs(row - color).max(axis=-1) <= 2).sum() > 1000 for color in COLORS]
        assert has_color == [own == cluster for own in range(3)], "the other clusters' pixels are hatched"


def test_the_command_takes_a_frozen_run_and_clusters_its_leading_channels(cli, models, masked_folder):
    flags = {"init_from": str(models / "vit"), "data.root": masked_folder, "vars.view": [64, 80], "model.head.dim": 8}
    flags |= {"model.head.centers": 12, "model.strategy": "Across(5)", "wandb.mode": "disabled"}
    runs.fit("frozen", {**flags, "pictures.every_n_epochs": 0, "probe.every_n_epochs": 0}, "run")
    image = masked_folder / "images/val/0.jpg"
    printed = cli("predict", "run", "--clusters", 3, "--images", image, "--out", "out", "--scale", 2, "--json")
    assert sum(json.loads(printed.out)["shares"]) == pytest.approx(1)
    assert set(np.unique(read("out/masks/0.png"))) == {0, 1, 2}
    weights = SavedHead.load(Path("out/head.safetensors")).head.weights[0]
    assert weights.any(dim=0).tolist() == [True] * 3 + [False] * 5


def test_the_head_gives_each_patch_the_cluster_that_evaluate_does():
    torch.manual_seed(0)
    encoder, image = dclfw.ModuleEncoder(nn.Conv2d(3, 6, 16, 16)), torch.rand(3, 160, 192)
    sample = PatchSample(encoder, Tiling(16), {0: ((160, 192), 1)}, keeps_maps=True)
    sample.add(0, image)
    features = tiled_map(encoder, image, Tiling(16))
    order = np.random.default_rng((0, 0)).permutation(120)
    wanted = fit_clusters(features.flatten(1).T[order], 5, seed=0).predict(features, (10, 12)).flatten()
    found = sample.fit(5).classify([sample.maps[0]], 10, 12).labels.flatten()
    assert len(set(zip(found.tolist(), wanted.tolist(), strict=True))) == len(found.unique()) == 5


def test_the_sample_is_bounded_and_images_beyond_it_get_the_same_masks(network, monkeypatch):
    fitted = []
    monkeypatch.setattr(
        clustering, "fit_clusters", lambda rows, *rest: fitted.append(rows) or fit_clusters(rows, *rest)
    )
    monkeypatch.setattr(clustering, "MOST_PATCHES", 500)
    monkeypatch.setattr(clustering, "_MOST_KEPT_VALUES", 3 * 768)
    for module in (clustering, unlabelled_images):
        monkeypatch.setattr(module, "MOST_IMAGES", 3)
    for name in "abcde":
        stripes(f"new/{name}.png")
    mosaic = np.tile(stripes("tile.png"), (5, 5))
    Image.fromarray(COLORS[mosaic]).save("new/0.png")
    result = runs.predict(network, {"scale": 8}, clusters=3, images="new", out="out")
    assert result.details["fitted_on"] == 3
    assert 450 < len(fitted[0]) <= 500
    assert len({read(f"out/masks/{name}.png").tobytes() for name in "abcde"}) == 1
    assert MeanColor.seen.count((384, 512)) == 2 + 4, "one of the two that are fitted on is kept"
    assert MeanColor.seen.count((512, 512)) == 2 + 5 * 7, "two tiles of the mosaic are fitted on, and all are predicted"
    assert (read("out/masks/0.png") == mosaic).mean() > 0.95


def test_a_mosaic_is_tiled_at_the_scale_of_the_other_images_or_else_at_its_own(network):
    for name in "ab":
        stripes(f"new/{name}.png", 192, 256)
    stripes("new/small.png", 96, 128)
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (768, 1024, 3), np.uint8)).save("new/mosaic.png")
    scales = runs.predict(network, clusters=3, images="new", out="out").details["scales"]
    assert scales == {"a": 2, "b": 2, "mosaic": 2, "small": 4}
    assert runs.predict(network, clusters=3, images="new/mosaic.png", out="alone").details["scales"] == {"mosaic": 1}
    assert max(map(max, MeanColor.seen)) == 512


def test_large_images_are_shrunk_only_as_far_as_they_have_no_detail():
    noise = torch.rand(1, 3, 96, 128, generator=torch.Generator().manual_seed(0))
    blurred = nn.functional.interpolate(noise, scale_factor=8, mode="bicubic")[0]
    assert least_scale((768, 1024), [blurred], Seen()) == 0.5
    assert least_scale((768, 1024), [noise[0].repeat(1, 8, 8)], Seen()) == 1


def test_images_are_shown_to_a_head_as_its_run_has_seen_them(models):
    for name in "abcdef":
        stripes(f"tiles/{name}.png", 32, 40)
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (160, 200, 3), np.uint8)).save("mosaic.png")
    flags = {"init_from": str(models / "vit"), "data.root": "tiles", "vars.view": [96, 120], "model.head.dim": 4}
    flags |= {"model.head.centers": 0, "model.strategy": "Across(5)", "wandb.mode": "disabled"}
    runs.fit("frozen", {**flags, "pictures.every_n_epochs": 0}, "run")
    assert runs.predict("run", clusters=3, images="tiles/a.png", out="tile").details["scales"] == {"a": 3}
    assert runs.predict("run", clusters=3, images="mosaic.png", out="mosaic").details["scales"] == {"mosaic": 3}


def test_it_resumes_and_later_images_get_the_same_numbers(network, monkeypatch):
    for name in "ab":
        stripes(f"new/{name}.png")
    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_picture", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            runs.predict(network, clusters=3, images="new", out="out")
    monkeypatch.setattr(clustering, "fit_clusters", None)
    runs.predict(network, clusters=3, images="new", out="out")
    Image.fromarray(np.full((48, 64), 2, np.uint8)).save("out/masks/b.png")
    for name in "cde":
        mostly_blue = stripes(f"new/{name}.png", order=(2, 1, 0))
    result = runs.predict(network, clusters=3, images="new", out="out")
    assert (read("out/masks/c.png") == mostly_blue).mean() > 0.95
    assert result.details["fitted_on"] == 2
    assert (read("out/masks/b.png") == 2).all(), "the user's mask stays, and counts in the shares"
    assert result.details["shares"][2] == pytest.approx((0.2 + 1 + 3 * 0.5) / 5, abs=0.02)
    runs.predict(network, {"head": "out"}, images="new/c.png", out="later")
    assert np.array_equal(read("later/masks/c.png"), read("out/masks/c.png"))
    with pytest.raises(UserError, match="not a head of 4 clusters"):
        runs.predict(network, {"head": "out"}, clusters=4, images="new", out="other")


def test_other_clusters_are_never_mixed_in(network, masked_folder):
    for name in "ab":
        stripes(f"new/{name}.png")
    runs.predict(network, clusters=3, images="new", out="out")
    before = files_in("out")
    others = [
        (network, {"clusters": 2}),
        (nn.Conv2d(3, 4, 16, 16), {"clusters": 3}),
        (network, {"clusters": 3, "scale": 2}),
        (network, {"clusters": 3, "data.root": masked_folder}),
        (network, {"data.root": masked_folder}),
    ]
    for model, flags in others:
        with pytest.raises(UserError, match="another --out"):
            runs.predict(model, flags, images="new", out="out")
    changed = stripes("new/a.png", order=(1, 2, 0))
    with pytest.raises(UserError, match="give --head"):
        runs.predict(network, clusters=3, images="new", out="out")
    assert files_in("out") == before
    runs.predict(network, {"head": "out/head.safetensors"}, images="new", out="out")
    assert (read("out/masks/a.png") == changed).mean() > 0.95


def test_the_clusters_are_those_of_the_data_root_whose_masks_are_not_read(network):
    for name in "ab":
        stripes(f"set/images/train/{name}.png")
    shutil.copytree("set/images", "set/masks")
    for path in Path("set/masks/train").iterdir():
        path.write_bytes(b"no picture")
    mostly_blue = stripes("new/a.png", order=(2, 1, 0))
    result = runs.predict(network, {"data.root": "set"}, clusters=3, images="new", out="out")
    assert (read("out/masks/a.png") == mostly_blue).mean() > 0.95
    assert (result.details["fitted_on"], result.details["data/skipped"]) == (2, 0)


def test_pixels_without_data_form_no_cluster_and_other_ranges_are_refused(network):
    mask = stripes("a.png")
    numbers = 10 * COLORS[mask].astype(np.float32)
    numbers[:30] = np.nan
    for folder, factor in (("new", 1), ("bright", 16)):
        Path(folder).mkdir()
        np.save(f"{folder}/a.npy", factor * numbers)
    result = runs.predict(network, clusters=3, images="new", out="out")
    found = read("out/masks/a.png")
    assert (found[:30] == 255).all()
    assert (found[32:] == mask[32:]).mean() > 0.95
    assert result.details["shares"] == [(found[30:] == own).mean() for own in range(3)]
    with pytest.raises(UserError, match="--new_range"):
        runs.predict(network, {"head": "out"}, images="bright", out="other")


def test_many_clusters_take_16_bits_and_an_unreadable_image_is_skipped_once(network, monkeypatch):
    monkeypatch.setattr(cluster_contents, "PALETTE", PALETTE[:2])  # which saves drawing 60 rows
    Path("new").mkdir()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)).save("new/a.png")
    Path("new/b.png").write_bytes(b"no picture")
    result = runs.predict(network, {"data.max_unreadable": 0.5}, clusters=300, images="new", out="out")
    assert 255 < read("out/masks/a.png").max() < 300
    assert (result.details["images"], result.details["data/skipped"]) == (1, 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"clusters": 1}, "at least 2"),
        ({"clusters": 769}, "at most 768"),
        ({"clusters": 70_000, "scale": 16}, "at most 3072"),
        ({"clusters": 2000, "scale": 16, "images": "large"}, "1 GB. Ask for at most 1024"),
        ({"clusters": 3, "labels": 2}, "--labels is for labelled images"),
        ({"clusters": 3, "data.color_map": "colors.txt"}, "reads no labels"),
        ({"clusters": 3, "new_range": [0, 9]}, "give --data.value_range"),
    ],
)
def test_what_cannot_work_is_refused_before_an_image_is_encoded(network, monkeypatch, flags, message):
    stripes("new/a.png")
    stripes("large/a.png", 512, 512)
    monkeypatch.setattr(PatchSample, "add", None)
    with pytest.raises(UserError, match=message):
        runs.predict(network, {"images": "new", **flags}, out="out")
    assert not list(Path("out").glob("masks/*.png"))
