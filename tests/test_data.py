import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from dclfw import Color, Crop, FolderData, SyntheticData, TensorSource, UserError
from dclfw.data.batches import Batches
from dclfw.data.decode import read_image, read_mask
from dclfw.data.order import FixedOrder, Request, TrainingOrder
from dclfw.data.synthetic import gaussian_mixture_images
from support import write_folder


def paths(source):
    return {source.path(index) for index in range(len(source))}


def test_synthetic_colors_and_noise():
    clean, labels = gaussian_mixture_images(200, noise=0)
    noisy, same_labels = gaussian_mixture_images(200, noise=0.2)
    assert torch.equal(labels, same_labels)
    assert torch.equal((clean * 5).floor().long(), labels[:, None].expand_as(clean))
    assert (noisy - clean).std() == pytest.approx(0.2, abs=0.003)
    assert (labels == 0).float().mean() == pytest.approx(0.42, abs=0.02)


def test_a_synthetic_object_has_the_area_that_its_density_gives():
    _, labels = gaussian_mixture_images(40, size=200, objects=1, sigma=(3, 3), background=0.007)
    area = np.pi * 2 * 9 * np.log(1 / (2 * np.pi * 9 * 0.007))
    assert labels.sum(dim=(1, 2)).median() == pytest.approx(area, rel=0.05)


def test_synthetic_views_are_the_noisy_image_and_splits_differ():
    data = SyntheticData(train_size=4, val_size=4, batch_size=4)
    batch = next(iter(data.train_dataloader()))
    assert len(batch.views) == 1
    assert torch.equal(batch.views[0].images[0], data.sources.train.image(int(batch.ids[0])))
    assert not torch.equal(data.sources.train.labels(0), data.sources.val.labels(0))
    assert not torch.equal(data.sources.val.labels(0), SyntheticData(val_size=4, seed=1).sources.val.labels(0))


def test_draws_follow_seed_visit_and_index_alone():
    def boxes(seed, indices, visits):
        batches = Batches(TensorSource(torch.zeros(3, 3, 99, 99)), [Crop(8, color=Color(jitter=1))], seed)
        view = batches[Request(indices, visits)].views[0]
        return torch.cat([view.boxes, view.color], dim=1)

    assert torch.equal(boxes(0, [0, 1, 2], [5, 5, 5])[2], boxes(0, [2], [5])[0])
    assert len(torch.cat([boxes(0, [0, 1, 0], [0, 0, 1]), boxes(1, [0], [0])]).unique(dim=0)) == 4


@pytest.mark.parametrize(("images", "epoch_size"), [(50, None), (50, 24), (10, 48), (3, None)])
def test_global_batches_do_not_depend_on_the_ranks(images, epoch_size):
    def epochs(batch_size, ranks):
        orders = [TrainingOrder(images, batch_size, epoch_size, 0, rank, ranks) for rank in range(ranks)]
        for epoch in range(3):
            for order in orders:
                order.set_epoch(epoch)
            for requests in zip(*orders, strict=True):
                yield [sample for request in requests for sample in zip(*request[:2], strict=True)]

    batches = list(epochs(12, 1))
    assert batches == list(epochs(4, 3))
    assert len(batches) == 3 * max(1, (epoch_size or images) // 12)
    assert len({sample for batch in batches for sample in batch}) == 12 * len(batches), "no draw is used twice"


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_monitor_batches_do_not_depend_on_the_ranks(ranks):
    orders = [list(FixedOrder(range(11), 4, rank, ranks)) for rank in range(ranks)]
    real = sorted(list(request.indices) for order in orders for request in order if not request.filler)
    assert real == [list(request.indices) for request in FixedOrder(range(11), 4)]
    assert sorted(index for indices in real for index in indices) == list(range(11))
    assert len({len(order) for order in orders}) == 1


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


def test_listing_skips_clutter_and_survives_loops(tmp_path):
    root = write_folder(tmp_path / "data", {"a": 2, "__MACOSX": 1, ".cache": 1}, masks=False)
    (root / "a/0.jpg").rename(root / "a/é 1.JPEG")
    for name in ("._1.jpg", ".DS_Store", "notes.txt"):
        (root / "a" / name).write_text("not an image")
    (root / "a/loop").symlink_to(root)
    train, val = FolderData(root).sources
    assert {path.name for path in paths(train) | paths(val)} == {"1.jpg", "é 1.JPEG"}
    assert len(train) + len(val) == 2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: (root / "masks/val/1.png").unlink(), r"1 image\(s\) have no mask: .*val/1.jpg"),
        (lambda root: Image.new("L", (5, 5)).save(root / "masks/val/1.png"), "5 x 5, but its image"),
        (lambda root: Image.new("RGB", (80, 64), "red").save(root / "masks/val/1.png"), "color picture"),
        (lambda root: (root / "classes.txt").write_text("only"), "which is not one of the 1 listed"),
        (lambda root: [path.unlink() for path in root.glob("images/train/*")], "no images in"),
        (lambda root: root.rename("elsewhere"), "does not exist"),
    ],
)
def test_folder_mistakes_are_named(tmp_path, damage, message):
    damage(write_folder(tmp_path / "data", {"train": 2, "val": 2}))
    with pytest.raises(UserError, match=message):
        list(FolderData("data").val_dataloader())


@pytest.mark.parametrize("orientation", range(9))
def test_exif_rotation_is_applied_and_masks_fit_the_upright_image(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (4, 6, 3), dtype=np.uint8)).save("a.jpg", exif=exif)
    upright = ImageOps.exif_transpose(Image.open("a.jpg"))
    Image.new("L", upright.size, 7).save("a.png")
    assert np.array_equal(read_image(tmp_path / "a.jpg").permute(1, 2, 0), upright)
    assert read_mask(tmp_path / "a.png", tmp_path / "a.jpg", 7).eq(-1).all()


def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path):
    Image.fromarray(np.array([[0, 13107, 65535]], dtype=np.uint16)).save("a.png")
    torch.testing.assert_close(read_image(tmp_path / "a.png"), torch.tensor([0, 0.2, 1]).expand(3, 1, 3))


def test_every_odd_image_gives_a_view(real_data):
    data = FolderData(
        real_data / "odd-images", views={"view": Crop(32)}, monitor_root=real_data / "camvid", batch_size=49
    )
    batch = data.on_after_batch_transfer(next(iter(data.train_dataloader())), 0)
    assert batch.ids.unique().numel() == 49
    assert 0 <= batch.views[0].images.min() < batch.views[0].images.max() <= 1
