"""Side maps: finding their files, following crops and flips, and what a patch reads of them."""

import itertools
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from dclfw import Crop, Encoding, FolderData, Patches, SameSegment, SegmentSampler, TensorSource, UserError, View, runs
from dclfw.core import geometry
from dclfw.data.layouts import companion_names, companions
from dclfw.data.loading.batches import Batches, finish
from dclfw.data.loading.order import BatchRequest
from dclfw.data.side.maps import read_map
from dclfw.data.side.superpixels import Superpixels
from dclfw.data.source import identity_of
from pair_measures import measure_pairs
from support import MINIATURE, coordinate_image, write_folder

SMALL = {key: value for key, value in MINIATURE.items() if not key.startswith("vars.")}
SMALL |= {"model.encoder.name": "test_resnet", "probe.every_n_epochs": 0, "trainer.num_sanity_val_steps": 0}


def save(path, numbers):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.save(path, numbers) if str(path).endswith(".npy") else Image.fromarray(numbers).save(path)


def patches_of(view, grid=(4, 4)):
    boxes = geometry.cell_boxes(view.boxes, grid)
    return Patches(boxes, boxes, boxes[..., 0] >= 0, grid, view)


def first_view(**arguments):
    data = FolderData(views={"whole": Crop(16, scale=None, flip=0)}, **arguments)
    return data, next(iter(data.val_dataloader())).views[0]


@pytest.mark.parametrize("resolution", [(120, 90), (60, 45), (480, 360)])
def test_a_map_follows_crops_and_flips(resolution):
    positions = coordinate_image(*resolution)[:2]
    maps = {"xy": lambda *_: positions, "cell": lambda *_: (positions[0] * 3).long() + 3 * (positions[1] * 3).long()}
    crops = [Crop(48, scale=(0.2, 1))] * 2
    batch = Batches(TensorSource(coordinate_image(120, 90)[None]), crops, 0, maps=maps)[
        BatchRequest([0] * 16, range(16))
    ]
    for view in finish(batch, crops).views:
        assert (view.boxes[:, 0] > view.boxes[:, 2]).any()
        patches = patches_of(view)
        centers = geometry.centers(patches.boxes)
        torch.testing.assert_close(patches.maps["xy"], centers, atol=0.003, rtol=0)
        cells = (centers[..., 0] * 3).long() + 3 * (centers[..., 1] * 3).long()
        is_clear = ((centers * 3 - (centers * 3).round()).abs() > 0.04).all(dim=-1)
        assert torch.equal(patches.maps["cell"][is_clear], cells[is_clear])


@pytest.mark.parametrize("side", [16, 64, 128])
def test_a_patch_has_the_majority_of_integers_and_the_mean_of_known_floats(side):
    ids, floats = torch.randint(0, 4, (2, side, side)) * 10**10, torch.rand(2, 1, side, side)
    floats[ids[:, None] == 0] = torch.nan
    view = View(floats, torch.tensor([[0.0, 0, 1, 1]] * 2), maps={"ids": ids, "floats": floats})
    maps, step = patches_of(view).maps, side // 4
    for image, row, col in np.ndindex(2, 4, 4):
        cell = image, ..., slice(row * step, (row + 1) * step), slice(col * step, (col + 1) * step)
        counts = Counter(ids[cell].flatten().tolist())
        assert counts[int(maps["ids"][image, 4 * row + col])] == max(counts.values())
        assert maps["floats"][image, 4 * row + col] == pytest.approx(floats[cell].nanmean().item(), rel=1e-4)
        assert maps.mean("ids")[image, 4 * row + col] == pytest.approx(ids[cell].double().mean().item(), rel=1e-4)
    assert maps.get("depth") is None
    with pytest.raises(UserError, match=r"^There is no map 'depth'.*--data.maps.depth DIR. The data has: ids, floats"):
        maps["depth"]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("maps", "maps/{split}/{index}.png"),
        ("maps", "maps/images/{split}/{index}.jpg.npy"),
        ("maps", "maps/{split}/{index}_depth.PNG"),
        ("segmentation", "set/segmentation/{split}/{index}.png"),
        ("set/sam", "set/sam/{split}/{index}.png"),
        ("*/*_seg.png", "set/{split}/{index}_seg.png"),
    ],
)
def test_each_image_gets_its_own_map_which_is_neither_an_image_nor_a_label(text, name):
    write_folder(Path("set"), {"train": 3, "val": 2}, masks=False)
    for offset, (split, count) in enumerate({"train": 3, "val": 2, "test": 2}.items()):
        for index in range(count):
            save(name.format(split=split, index=index), np.full((32, 40), 10 * offset + index, np.uint8))
    data, view = first_view(root="set", maps={"m": text})
    assert view.maps["m"][:, 0, 0].tolist() == [10, 11]
    assert [(len(source), source.labelled) for source in data.sources] == [(3, False), (2, False)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["train/0.png", "train/1.png", "test/0.png"], "has no file for 1 of 1 images, such as .*val/0.jpg"),
        (["train/0.png", "val/0.png"], "has no file for 1 of 2 images, such as .*train/1.jpg"),
        (["0.png", "1.png"], "0.png could be for .*train/0.jpg or for .*val/0.jpg"),
        (["a/0.png", "b/0.png", "1.png"], "both .*a/0.png and .*b/0.png could be for"),
    ],
)
def test_missing_and_ambiguous_maps_are_refused(files, message):
    write_folder(Path("set"), {"train": 2, "val": 1}, masks=False)
    for name in files:
        save(f"maps/{name}", np.zeros((64, 80), np.uint8))
    with pytest.raises(UserError, match=message):
        FolderData("set", maps={"m": "maps"}).check()


def test_a_map_of_another_shape_or_type_is_refused():
    write_folder(Path("set"), {"train": 2, "val": 2}, masks=False)
    for split, index in np.ndindex(2, 2):
        save(f"maps/{('train', 'val')[split]}/{index}.npy", np.zeros((64, 80), (int, float)[index]))
    with pytest.raises(UserError, match="map 'm' differ in their number type"):
        first_view(root="set", maps={"m": "maps"})
    save("maps/val/0.npy", np.zeros((80, 64)))
    with pytest.raises(UserError, match=r"0.npy is 64 x 80, but .*0.jpg is 80 x 64"):
        first_view(root="set", maps={"m": "maps"})


def test_files_keep_their_numbers():
    numbers = np.array([[0, 1, 2], [300, 40000, 65535]])
    save("deep.png", numbers.astype(np.uint16))
    save("large.npy", numbers * 2**30 + 1)
    save("colors.png", np.array([[[1, 2, 3], [3, 2, 1]]], np.uint8))
    save("flow.npy", np.ones((20, 30, 2)) * [-1.5, 2])
    assert read_map(Path("deep.png")).tolist() == numbers.tolist()
    assert read_map(Path("large.npy")).tolist() == (numbers * 2**30 + 1).tolist()
    assert read_map(Path("colors.png")).tolist() == [[0x1010203, 0x1030201]]
    assert read_map(Path("flow.npy"))[:, 0, 0].tolist() == [-1.5, 2]


def test_with_the_labels_as_segments_alpha_is_close_to_0(cli, masked_folder):
    command = ("inspect", "--config", "folder", "--data.root", masked_folder, "--data.views.crop.scale", "[0.2, 1]")
    flags = ("--model.encoder.name", "test_resnet", "--model.strategy", "SameSegment", "--json")
    found = json.loads(cli(*command, *flags, "--data.maps.segments", masked_folder / "masks").out)
    assert found["pairs/alpha"] < 0.01
    assert found["pairs/per_patch"] > 4
    assert any("side maps: segments" in note for note in found["notes"])


def test_a_map_of_another_name_is_not_taken_for_the_segments():
    with pytest.raises(UserError, match=r"--model\.strategy\.map sam"):
        SameSegment().wanted_maps(["sam"])


def test_superpixels_follow_edges_and_are_kept_under_the_images_identity(monkeypatch):
    monkeypatch.setenv("DCLFW_CACHE", "cache")
    image = torch.zeros(1, 3, 60, 400)
    image[:, 0, :, :170] = 1
    source = TensorSource(image)
    found = Superpixels(12)(source, 0)
    edge = round(170 / 400 * found.shape[1])
    assert set(found[:, : edge - 2].unique().tolist()).isdisjoint(found[:, edge + 2 :].unique().tolist())
    assert 6 <= len(found.unique()) <= 18

    identity = identity_of(source, 0)
    entry = Path(f"cache/superpixels/1-12/{identity[:2]}/{identity}.npz")
    with np.load(entry) as kept:
        assert (kept["segments"].dtype, kept["segments"].tolist()) == (np.int16, found.tolist())
    assert entry.stat().st_size < found.numel(), "it is compressed"
    np.savez_compressed(entry, segments=np.int16([[7]]))
    assert Superpixels(12)(source, 0).tolist() == [[7]]
    monkeypatch.setenv("DCLFW_CACHE", str(entry / "below a file"))
    assert torch.equal(Superpixels(12)(source, 0), found)


def test_superpixels_of_an_image_that_changes_at_each_visit_are_not_kept(monkeypatch):
    class Changing(TensorSource):
        def at_visit(self, seed, visit):
            return Changing(torch.rand(1, 3, 16, 16))

    monkeypatch.setenv("DCLFW_CACHE", "cache")
    assert Superpixels(4)(Changing(torch.rand(1, 3, 16, 16)), 0).shape == (16, 16)
    assert [path for path in Path("cache").rglob("*") if path.is_file()] == []


def test_more_superpixels_give_fewer_pairs(masked_folder):
    def per_patch(count):
        data = FolderData(masked_folder, views={"crop": Crop(48, count=2)}, monitor_size=2)
        return measure_pairs(data, SameSegment(superpixels=count))[1]

    assert per_patch(4) > 2 * per_patch(100) > 0


def test_patches_of_no_segment_have_no_pair():
    view = View(torch.zeros(1, 3, 1, 5), torch.tensor([[0.0, 0, 1, 1]]), maps={"s": torch.tensor([[[7, 0, 7, -1, 3]]])})
    matrix = SameSegment("s", ignore=0)(*[patches_of(view, (1, 5))] * 2).matrix[0]
    assert matrix.nonzero().tolist() == [[0, 0], [0, 2], [2, 0], [2, 2], [4, 4]]


@pytest.mark.slow
def test_a_run_goes_on_with_moved_maps_but_not_with_changed_ones(masked_folder):
    shutil.copytree(masked_folder / "masks", "maps")
    overrides = {**SMALL, "data.root": masked_folder, "model.strategy": "SameSegment"}
    runs.fit("folder", {**overrides, "data.maps.segments": "maps"}, "a")
    os.rename("maps", "moved")  # noqa: PTH104
    longer = {**overrides, "data.maps.segments": "moved", "trainer.max_epochs": 2}
    assert 1 in runs.fit("folder", longer, "a").history
    with pytest.raises(UserError, match=r"data\.maps\.segments"):
        runs.fit("folder", overrides, "a")
    save("moved/train/3.png", np.zeros((64, 80), np.uint8))
    with pytest.raises(UserError, match="the training images' map 'segments'"):
        runs.fit("folder", longer, "a")


def test_a_pooled_segment_has_the_label_of_its_own_pixels_and_not_of_its_box():
    ring = torch.ones(1, 8, 16, dtype=torch.long)
    ring[:, 1:-1, 1:-9] = 7
    ring[:, :, 8:] = 3
    view = View(torch.zeros(1, 3, 8, 8), torch.tensor([[0.5, 0, 0, 1]]), maps={"segments": 10 + ring[..., :8].flip(2)})
    features = torch.zeros(1, 1, 2, 2)
    patches = SegmentSampler(count=2)(Encoding(view, (features,), features), view)
    assert torch.equal(patches.labels(ring), patches.maps["segments"] - 10)


def test_other_commands_keep_maps_apart_from_the_images(tmp_path):
    root = write_folder(tmp_path / "set", {"train": 3}, masks=False)
    shutil.copytree(root / "train", root / "train/flow")
    overrides = {"data.root": root, "data.maps.flow": "train/flow", "size": 32}
    assert runs.score(torch.nn.Conv2d(3, 4, 8, 8), overrides).details["images"] == 3


def test_the_work_of_finding_maps_grows_as_the_files_do(monkeypatch):
    calls = []
    likeness = companion_names.folder_likeness
    for module in (companion_names, companions):
        monkeypatch.setattr(module, "folder_likeness", lambda *paths: calls.append(paths) or likeness(*paths))
    counts = []
    for clips in (10, 100):
        for folder, clip in itertools.product(("images", "sam"), range(clips)):
            Path(f"{clips}/{folder}/clip{clip}").mkdir(parents=True)
            Image.new("L", (4, 4)).save(f"{clips}/{folder}/clip{clip}/0.png")
        data = FolderData(f"{clips}/images", maps={"segments": f"{clips}/sam"})
        source = data.images.layout.images("train")
        calls.clear()
        paths = data.side_maps(source)["segments"].paths
        assert all(paths[index].parent.name == source.path(index).parent.name for index in range(clips))
        counts.append(len(calls))
    assert counts[1] <= 11 * counts[0]
