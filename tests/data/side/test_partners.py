"""Second views from other images: frames, videos, registered pictures and retrieved neighbors."""

import json
import os
from pathlib import Path

import av
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import dclfw
from dclfw import Crop, FolderData, NearbyFrame, Registered, Retrieved, TensorSource, UserError
from dclfw.datamodules.retrieved import nearest_others
from pair_measures import measure_pairs
from support import UNMEASURED, coordinate_image, metrics, miniature

VIEWS = {"crop": Crop(16, count=2)}
OVERLAPPING = {"crop": Crop(16, scale=(0.7, 1), count=2)}


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((32, 32), pixels, np.uint8) if isinstance(pixels, int) else pixels).save(path)


def grays(data):
    """The gray levels of the two views of every training sample."""
    views = zip(*(batch.views for batch in data.train_dataloader()), strict=True)
    return list(zip(*(torch.cat([view.images[:, 0, 0, 0] for view in own]).tolist() for own in views), strict=True))


def write_video(path, levels, rate=10):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate, width=48, height=32)
        for level in levels:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 48, 3), level, np.uint8))))
        container.mux(stream.encode())


def test_a_frames_partners_are_the_near_frames_of_its_clip(caplog):
    names = {
        "a/cam1_8": 0,
        "a/cam1_9": 1,
        "a/cam1_10": 2,
        "a/cam1_11": 3,
        "a/cam2_9": 20,
        "a/cam2_10": 21,
        "b/cam1_9": 50,
    }
    for name, level in names.items():
        save(f"set/train/{name}.png", level)
    for number in range(2):
        save(f"set/val/{number}.png", 99)
    pairs = set(grays(FolderData("set", views=VIEWS, partner=NearbyFrame(2), epoch_size=224)))
    assert pairs == {(a, b) for a in names.values() for b in names.values() if 0 < abs(a - b) <= 2} | {(50, 50)}
    assert "1 of 7 images, such as set/train/b/cam1_9.png, are alone" in caplog.text


def test_videos_are_clips_and_only_a_changed_one_is_read_again():
    write_video("set/train/one.mp4", range(0, 100, 5))
    write_video("set/train/test mask.AVI", range(150, 250, 10))
    write_video("set/val/one.mp4", range(10))
    data = FolderData("set", views=VIEWS, partner=NearbyFrame(1), epoch_size=96)
    pairs = grays(data)
    assert sorted({first for first, _ in pairs}) == pytest.approx([0, 25, 50, 75, 150, 200], abs=4)
    assert all(abs(a - b) == pytest.approx(25 if a < 125 else 50, abs=5) for a, b in pairs)
    kept = data.sources.val.path(0).stat().st_mtime_ns
    write_video("set/train/one.mp4", range(40))
    again = FolderData("set").sources
    assert (len(again.train), again.val.path(0).stat().st_mtime_ns) == (8 + 2, kept)
    assert sum(map(len, FolderData("set/train/one.mp4", video_fps=5, hold_out="name").sources)) == 20
    Path("set/train/one.mp4").write_bytes(b"no video")
    with pytest.raises(UserError, match=r"Cannot read the video set/train/one.mp4"):
        FolderData("set").check()


def test_a_registered_view_is_cut_by_its_box_from_the_other_picture():
    for split, number in np.ndindex(2, 2):
        name = f"{('train', 'val')[split]}/{number}.png"
        save(f"set/{name}", np.zeros((60, 80, 3), np.uint8))
        save(f"set/later/{name}", (coordinate_image(160, 120) * 255).round().byte().permute(1, 2, 0).numpy())
    data = FolderData("set", views=VIEWS, partner=Registered("later"), batch_size=16)
    first, second = next(iter(data.train_dataloader())).views
    assert (len(data.sources.train), first.images.any(), second.own_coordinates) == (2, False, False)
    centers = (second.boxes[:, :2] + second.boxes[:, 2:]) / 2
    torch.testing.assert_close(second.images[:, :2].float().mean(dim=(2, 3)) / 255, centers, atol=0.005, rtol=0)


def write_registered(masks):
    levels = {"set/images": 9, "set/masks": 1, "later/images": 9}
    if masks:
        levels[masks] = 2
    for name in ("train/0", "train/1", "val/0", "val/1"):
        for folder, level in levels.items():
            save(f"{folder}/{name}.png", level)


@pytest.mark.parametrize(("masks", "alpha"), [(None, 0), ("later/masks", 1)])
def test_alpha_uses_a_registered_partners_mask_if_it_has_one(masks, alpha):
    write_registered(masks)
    data = FolderData("set", views=OVERLAPPING, partner=Registered("later"))
    assert measure_pairs(data, dclfw.Distance())[0] == alpha


def test_a_flag_names_a_registered_partners_masks(cli):
    write_registered("changes")
    data = ("--config", "folder", "--data.root", "set", "--model.encoder.name", "test_resnet")
    partner = ("--data.partner", "Registered", "--data.partner.images", "later", "--data.partner.masks", "changes")
    assert json.loads(cli("inspect", *data, *partner, "--json").out)["pairs/alpha"] == 1


def test_alpha_uses_each_frames_own_mask_and_only_some_strategies_take_frames():
    def alpha(strategy, partner):
        return measure_pairs(FolderData("set", views=OVERLAPPING, partner=partner), strategy)[0]

    for split, number in np.ndindex(2, 4):
        for kind, level in {"images": 9, "masks": number}.items():
            save(f"set/{kind}/{('train', 'val')[split]}/{number}.png", level)
    assert alpha(dclfw.Nearest(mutual=True), NearbyFrame()) == 1
    assert alpha(dclfw.Identity(), NearbyFrame(still=True)) == 1
    assert alpha(dclfw.Nearest(), None) == 0
    by_position = dclfw.Distance(), dclfw.Nearest(by="position"), dclfw.TopK(2, dclfw.Distance())
    for strategy in (dclfw.Identity(), dclfw.SameSegment(), *by_position):
        with pytest.raises(UserError, match="coordinates of one image"):
            alpha(strategy, NearbyFrame())


def test_a_method_with_an_image_term_trains_on_frames(cli, masked_folder):
    cli("fit", *miniature("densecl", masked_folder, {"data.partner": "NearbyFrame"}), *UNMEASURED, "--run_dir", "a")
    assert 0 < metrics("a")[0]["pairs/alpha"] < 1


def test_nearest_others_against_a_loop():
    features = torch.randn(600, 8)
    features[3] = torch.nan
    centered, found = features - features.nanmean(dim=0), nearest_others(features, 4)
    for row in (0, 511, 512, 599):
        cosines = F.cosine_similarity(centered[row], centered, dim=-1).tolist()
        assert found[row].tolist() == sorted(set(range(600)) - {3, row}, key=lambda other: -cosines[other])[:4]


def test_a_retrieved_partner_looks_like_its_image_and_is_found_once(models, monkeypatch):
    monkeypatch.setenv("DCLFW_CACHE", "cache")
    source = TensorSource(torch.eye(3).repeat(2, 1)[..., None, None] * 0.9 + 0.1 * torch.rand(6, 3, 32, 32))
    partner = Retrieved(str(models / "vit"), count=1)
    assert partner.among(source).table.flatten().tolist() == [3, 4, 5, 0, 1, 2]
    (entry,) = Path("cache").rglob("*.npy")
    np.save(entry, np.load(entry)[::-1])
    assert partner.among(source).table.flatten().tolist() == [2, 1, 0, 5, 4, 3]


def test_a_touched_video_keeps_its_frames_names_in_any_folder():
    write_video("set/clip-01/one.mp4", range(0, 100, 5))
    before = FolderData("set", video_fps=5).sources.train.names().tolist()
    os.utime("set/clip-01/one.mp4", (0, 0))
    assert FolderData("set", video_fps=5).sources.train.names().tolist() == before
