import pytest
import torch
from PIL import Image

from dclfw import Crop, FolderData, UserError
from support import write_folder


def paths(source):
    return {source.path(index) for index in range(len(source))}


@pytest.mark.parametrize("folders", [{"": 20}, {"a/b": 10, "c": 10}, {"train/n01": 10, "train/n02": 10, "test": 5}])
def test_a_missing_val_gets_a_seeded_hold_out(tmp_path, folders):
    write_folder(tmp_path / "data", {name or ".": count for name, count in folders.items()}, masks=False)
    train, val = FolderData("data").sources
    assert (len(train), len(val), train.labelled) == (18, 2, False)
    assert not paths(train) & paths(val)
    assert paths(val) == paths(FolderData("data").sources.val) != paths(FolderData("data", seed=1).sources.val)


def test_imagenet_with_a_flat_val_and_a_labelled_monitor(tmp_path, masked_folder):
    write_folder(tmp_path / "data", {"train/n01": 3, "train/n02": 3, "val": 2}, masks=False)
    assert [len(source) for source in FolderData("data").sources] == [6, 2]
    assert next(iter(FolderData("data").val_dataloader())).labels is None
    data = FolderData("data", monitor_root=masked_folder)
    assert len(data.sources.train) == 6
    assert next(iter(data.val_dataloader())).labels.unique().tolist() == [-1, 0, 1, 2]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: Image.new("L", (5, 5)).save(root / "masks/val/1.png"), "5 x 5, but its image"),
        (lambda root: Image.new("RGB", (80, 64), "red").save(root / "masks/val/1.png"), "color picture"),
        (lambda root: (root / "classes.txt").write_text("only"), "which is not one of the 1 listed"),
        (lambda root: [path.unlink() for path in root.glob("images/train/*")], "no images to train on"),
        (lambda root: root.rename("elsewhere"), "does not exist"),
    ],
)
def test_folder_mistakes_are_named(tmp_path, damage, message):
    damage(write_folder(tmp_path / "data", {"train": 2, "val": 2}))
    with pytest.raises(UserError, match=message):
        list(FolderData("data").val_dataloader())


def test_every_odd_image_gives_a_view(real_data):
    data = FolderData(
        real_data / "odd-images", views={"view": Crop(32, scale=None)}, monitor_root=real_data / "camvid", batch_size=49
    )
    batch = data.on_after_batch_transfer(next(iter(data.train_dataloader())), 0)
    assert batch.ids.unique().numel() == 49
    for index, view in zip(batch.ids.tolist(), batch.views[0].images, strict=True):
        image = data.sources.train.image(index)
        expected = (image / (1 if image.is_floating_point() else 255)).mean(dim=(1, 2))
        torch.testing.assert_close(view.mean(dim=(1, 2)), expected, atol=0.02, rtol=0)


def test_listing_skips_clutter_and_survives_loops(tmp_path):
    root = write_folder(tmp_path / "data", {"a": 2, "__MACOSX": 1, ".cache": 1}, masks=False)
    (root / "a/0.jpg").rename(root / "a/é 1.JPEG")
    for name in ("._1.jpg", ".DS_Store", "notes.txt"):
        (root / "a" / name).write_text("not an image")
    (root / "a/loop").symlink_to(root)
    train, val = FolderData(root).sources
    assert {path.name for path in paths(train) | paths(val)} == {"1.jpg", "é 1.JPEG"}
    assert len(train) + len(val) == 2


def test_it_says_in_short_what_it_uses(tmp_path, caplog):
    root = write_folder(tmp_path / "data", {"train": 4, "val": 3})
    (root / "masks/train/0.png").rename(root / "images/train/clip.mp4")
    text = "\n".join(FolderData("data").describe())
    assert all(part in text for part in ("on 4 images of 3 channel(s), 3 with masks", "Measuring on 3, with masks"))
    assert "1 .mp4 files (images/train/clip.mp4)" in caplog.text
    (root / "masks/val/0.png").unlink()
    text = "\n".join(FolderData("data", max_images=2).describe())
    assert all(part in text for part in ("Measuring on 2 of 3", "use 2 of the training images"))
