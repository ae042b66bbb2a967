"""A frozen teacher's targets and its cache."""

import copy
import gc
import shutil
from pathlib import Path

import pytest
import torch
from frozen_teachers import cached, is_cached, maps_of, prepared
from torch import nn

import dclfw
from dclfw import UserError
from dclfw.core import geometry
from dclfw.core.component import to_spec
from dclfw.teachers.requests import requests_in
from support import coordinate_image


def place_teacher(**options):
    """A teacher whose feature is the mean color of its patch, which in a `coordinate_image` is the patch's place."""
    network = nn.Conv2d(3, 3, 16, 16, bias=False)
    network.weight.data = torch.eye(3)[..., None, None].expand(3, 3, 16, 16) / 256
    colors = dclfw.MSEContrast(dclfw.ModuleEncoder(network, mean=[0], std=[1]))
    spec = {"format": 1, "model": to_spec(colors), "progress": 0}
    torch.save({"dclfw": spec, "state_dict": colors.state_dict()}, "colors.ckpt")
    return dclfw.FrozenTeacher("colors.ckpt", patches=1200, **options)


@pytest.mark.parametrize("cache_gb", [0, 1])
@pytest.mark.parametrize(
    "options", [{"views": "each"}, {}, {"strategy": dclfw.Distance()}], ids=["same", "overlap", "grid"]
)
def test_each_target_is_the_teachers_feature_at_the_patchs_box(options, cache_gb):
    teacher = place_teacher(cache_gb=cache_gb)
    model, batch = prepared(teacher, [coordinate_image(200, 150)] * 4, **options)
    target = model(batch)["pairs"]["main"].target
    assert is_cached(batch) == bool(cache_gb)
    assert (batch.views[0].boxes[:, 0] > batch.views[0].boxes[:, 2]).any()
    if options:
        places = target.features[..., :2] + 0.5  # the teacher's mean has been subtracted
        torch.testing.assert_close(places, geometry.centers(target.boxes), atol=0.004, rtol=0)
    else:  # the overlap is read from a map of 2 x 2, which is flat in its outer half cells
        assert ((target.features[..., :2] + 0.5 - geometry.centers(target.boxes)).abs()[target.valid] < 0.2).all()


@pytest.mark.parametrize("copies_view", [False, True])
@pytest.mark.parametrize("size", [1, 2, 7])
def test_each_target_is_the_teachers_feature_at_its_anchors_box_on_any_grid(size, copies_view):
    sampler = dclfw.OverlapSampler(size)
    model, batch = prepared(place_teacher(), [coordinate_image(200, 150)] * 4, views="each", sampler=sampler)
    if copies_view:
        model.encoder.register_forward_pre_hook(lambda _, inputs: copy.deepcopy(inputs))
    pairs = model(batch)["pairs"]["main"]
    assert (batch.views[0].boxes[:, 0] > batch.views[0].boxes[:, 2]).any()
    assert pairs.anchor.grid == (size, size)
    places = pairs.target.features[..., :2] + 0.5
    torch.testing.assert_close(places, geometry.centers(pairs.anchor.boxes), atol=0.004, rtol=0)


def test_a_pooled_target_is_the_teachers_mean_over_the_view():
    sampler = dclfw.PooledSampler()
    model, batch = prepared(place_teacher(), [coordinate_image(200, 150)] * 4, views="each", sampler=sampler)
    places = model(batch)["pairs"]["main"].target.features[:, 0, :2] + 0.5
    torch.testing.assert_close(places, geometry.centers(batch.views[0].boxes), atol=0.004, rtol=0)


@pytest.mark.parametrize("cache_gb", [0, 1])
def test_a_step_in_mixed_precision_has_nearly_the_exact_loss(models, cache_gb):
    teacher = dclfw.FrozenTeacher(models / "vit", patches=20, cache_gb=cache_gb, whiten=0.25)
    model, batch = prepared(teacher, list(torch.rand(4, 3, 64, 64)), views="each", sampler=dclfw.OverlapSampler(4))
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model(batch)["loss"]
    torch.testing.assert_close(mixed, model(batch)["loss"], atol=0.01, rtol=0)


def test_maps_are_computed_once_and_the_cache_keeps_its_size(models, tmp_path, monkeypatch):
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    first, second = torch.rand(2, 6, 3, 32, 32)
    room = 13 * (2 * 16 * 4 + 128) / 1e9  # for both uses of six images, and one more map

    def fill(images, cache_gb=room):
        gc.collect()  # which ends the reservations of earlier calls
        return prepared(dclfw.FrozenTeacher(models / "vit", patches=4, cache_gb=cache_gb), images)[1]

    fill(first)
    times = {path: path.stat().st_mtime_ns for path in cached()}
    fill(first)
    assert (len(times), {path: path.stat().st_mtime_ns for path in cached()}) == (6, times)
    for _ in range(2):
        fill(second := second.flip(-1).roll(1, -2))
    assert (len(cached()), sum(path.stat().st_size for path in cached()) <= room * 1e9) == (13, True)
    assert not is_cached(fill(first, room / 2))


def test_a_run_does_not_evict_the_maps_of_one_that_is_still_going(models, tmp_path, monkeypatch):
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    first, second = torch.rand(2, 4, 3, 32, 32)
    room = 8 * (2 * 16 * 4 + 128) / 1e9  # for both uses of one set
    running = dclfw.DatasetData(first, first, batch_size=4)
    teacher = dclfw.FrozenTeacher(models / "vit", patches=4)
    dclfw.MSEContrast(dclfw.Encoder("test_resnet"), teacher=teacher, projector=dclfw.MLP(None)).prepare(running)
    before = set(cached())
    for images in (second, second.flip(-1), second.flip(-2)):
        gc.collect()
        prepared(dclfw.FrozenTeacher(models / "vit", patches=4, cache_gb=room), images)
    assert (len(before), len(cached()), before <= set(cached())) == (4, 8, True)


def test_with_a_cache_that_cannot_be_written_the_teacher_runs_in_every_step(models, tmp_path, monkeypatch):
    images = torch.rand(4, 3, 32, 32)
    model, batch = prepared(dclfw.FrozenTeacher(models / "vit", patches=4), images)
    expected = model(batch)["pairs"]["main"].target.features
    Path("closed").touch()
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "closed"))
    model, batch = prepared(dclfw.FrozenTeacher(models / "vit", patches=4), images)
    assert torch.equal(model(batch)["pairs"]["main"].target.features, expected)


def test_one_source_for_both_splits_gives_every_image_its_own_targets(models):
    source = dclfw.TensorSource(torch.rand(16, 3, 32, 32))

    class Both(dclfw.DenseDataModule):
        def splits(self):
            return dclfw.Splits(source, source)

    def targets(cache_gb):
        teacher = dclfw.FrozenTeacher(models / "vit", patches=4, cache_gb=cache_gb)
        model = dclfw.MSEContrast(dclfw.Encoder("test_resnet"), teacher=teacher, projector=dclfw.MLP(None)).eval()
        data = Both(batch_size=16, monitor_size=4, views={"crop": dclfw.Crop(32, count=2)})
        model.prepare(data)
        return model(data.ready(next(iter(data.train_dataloader())), "cpu"))["pairs"]["main"].target.features

    torch.testing.assert_close(targets(cache_gb=1), targets(cache_gb=0), atol=5e-3, rtol=0)


def test_an_image_that_the_teacher_was_not_prepared_for_gets_its_map_too(models, monkeypatch):
    monkeypatch.setattr("dclfw.datamodules.base.CALIBRATION_IMAGES", 2)
    images = torch.rand(4, 3, 32, 32)
    found = []
    for training in (False, True):
        data = dclfw.DatasetData(images, images, batch_size=4)
        teacher = dclfw.FrozenTeacher(models / "vit", patches=4, center_images=2)
        model = dclfw.MSEContrast(dclfw.Encoder("test_resnet"), teacher=teacher, projector=dclfw.MLP(None))
        model.prepare(data, training=training)
        found.append(maps_of(model, data.ready(next(iter(data.train_dataloader())), "cpu")))
    assert torch.equal(*found)


@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_maps_in_bfloat16_are_close_to_the_exact_ones_and_cached_apart(models, tmp_path, monkeypatch, has_bfloat16):
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"avx512_bf16": has_bfloat16})
    images = torch.rand(4, 3, 32, 32)
    exact, rounded = (
        maps_of(*prepared(dclfw.FrozenTeacher(models / "vit", patches=4, bfloat16=asked), images))
        for asked in (False, True)
    )
    error = (exact - rounded).norm() / exact.norm()
    assert (error > 0, error < 0.05, len(cached())) == (has_bfloat16, True, 8 if has_bfloat16 else 4)


def test_a_dataset_with_random_transforms_is_not_cached(models):
    class Noise(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return torch.rand(3, 32, 32)

    assert not is_cached(prepared(dclfw.FrozenTeacher(models / "vit", patches=4), Noise())[1])


def test_a_projector_of_another_width_is_refused(models):
    with pytest.raises(UserError, match=r"teacher's features have 16.*dim null"):
        dclfw.MSEContrast(dclfw.Encoder("test_resnet"), teacher=dclfw.FrozenTeacher(models / "vit"))


def test_a_checkpoint_cannot_have_its_teacher_loaded(models):
    model = dclfw.MSEContrast(
        torch.nn.Conv2d(3, 16, 8, 8), teacher=dclfw.FrozenTeacher(models / "vit"), projector=dclfw.Head()
    )
    model.on_save_checkpoint(checkpoint := {"state_dict": model.state_dict()})
    del checkpoint["dclfw"]["model"]["init_args"]["teacher"]["init_args"]["identity"]
    torch.save(checkpoint, "a.ckpt")
    with pytest.raises(UserError, match="teacher's identity"):
        dclfw.DenseContrast.load_from_checkpoint("a.ckpt")


@pytest.mark.parametrize("power", [0.5, 1])
def test_whitening_raises_the_targets_variances_to_a_power(models, power):
    def variances(whiten):
        teacher = dclfw.FrozenTeacher(models / "vit", patches=16, whiten=whiten)
        model = dclfw.MSEContrast(
            dclfw.Encoder("test_resnet"), teacher=teacher, projector=dclfw.MLP(None), views="each"
        )
        data = dclfw.DatasetData(images, images, batch_size=24, views={"whole": dclfw.Crop(128, None, flip=0)})
        model.eval().prepare(data)
        batch = data.on_after_batch_transfer(next(iter(data.train_dataloader())), 0)
        targets = model(batch)["pairs"]["main"].target.features.flatten(0, 1).double()
        return torch.linalg.eigvalsh(targets.T.cov(correction=0))

    images = torch.rand(24, 3, 4, 4).repeat_interleave(14, 2).repeat_interleave(14, 3)
    plain, whitened = variances(0), variances(power)
    expected = plain / (plain + 1e-3 * plain.mean()) ** power
    torch.testing.assert_close(whitened, expected * plain.sum() / expected.sum(), rtol=1e-3, atol=1e-6)
    with pytest.raises(UserError, match="Centered cannot follow"):
        dclfw.MSEContrast(teacher=dclfw.FrozenTeacher(models / "vit", whiten=power), projector=dclfw.Centered())


@pytest.mark.parametrize("is_in_memory", [False, True])
def test_a_map_that_is_deleted_or_damaged_during_a_run_is_computed_again(models, tmp_path, monkeypatch, is_in_memory):
    if not is_in_memory:
        monkeypatch.setattr("dclfw.teachers.maps._KEPT_BYTES_ON_CPU", 100)
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    teacher = dclfw.FrozenTeacher(models / "vit", patches=4)
    model = dclfw.MSEContrast(dclfw.Encoder("test_resnet"), teacher=teacher, projector=dclfw.MLP(None))
    images = list(torch.rand(4, 3, 32, 32))
    data = dclfw.DatasetData(images, images, batch_size=4, views={"crop": dclfw.Crop(32, count=2)})
    model.prepare(data)
    batch = data.ready(next(iter(data.train_dataloader())), "cpu")
    expected = maps_of(model, batch)
    assert [request.image for request in requests_in(batch)] == [None] * 4
    first, second, *_ = cached()
    first.unlink()
    second.write_bytes(b"damaged")
    assert torch.equal(maps_of(model, batch), expected)
    assert first.exists() != is_in_memory


def test_a_batch_has_one_tensor_for_the_images_whose_maps_are_missing(models, tmp_path, monkeypatch):
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    images = torch.rand(4, 3, 32, 32)
    model, batch = prepared(dclfw.FrozenTeacher(models / "vit", patches=4, center_images=1), images)
    assert [len(value) for value in batch.extras.values() if torch.is_tensor(value)] == [3]
    found = maps_of(model, batch)
    assert torch.equal(found, maps_of(*prepared(dclfw.FrozenTeacher(models / "vit", patches=4, cache_gb=0), images)))


def test_a_copy_of_a_prepared_model_leaves_the_data_behind(models):
    class Locked(list):
        def __deepcopy__(self, memo):
            pytest.fail("The Dataset was copied.")

    model, _ = prepared(dclfw.FrozenTeacher(models / "vit", patches=4), Locked(torch.rand(4, 3, 32, 32)))
    assert copy.deepcopy(model).teacher.identity == model.teacher.identity


def test_images_in_double_precision_get_their_maps(models):
    images = torch.rand(4, 3, 32, 32)
    model, batch = prepared(dclfw.FrozenTeacher(models / "vit", patches=4, cache_gb=0), images)
    doubled = {name: value.double() if torch.is_tensor(value) else value for name, value in batch.extras.items()}
    assert torch.equal(maps_of(model, batch._replace(extras=doubled)), maps_of(model, batch))


def test_maps_that_would_fill_the_disk_are_not_cached(models, tmp_path, monkeypatch):
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    _, batch = prepared(dclfw.FrozenTeacher(models / "vit", patches=4), list(torch.rand(4, 3, 32, 32)))
    assert (is_cached(batch), cached()) == (False, [])
