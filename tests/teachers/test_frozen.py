"""A frozen teacher, its cache, and the two recipes that use it."""

import copy
import gc
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Callback
from PIL import Image
from torch import nn

import dclfw
from dclfw import UserError, load_backbone, runs
from dclfw.core import geometry
from dclfw.core.component import to_spec
from dclfw.teachers.requests import requests_in
from hub_models import write_model
from support import coordinate_image, metrics, weights, write_folder

SMALL = {
    **{"vars.teacher_patches": 20, "data.epoch_size": 12, "data.batch_size": 4, "data.probe_size": (64, 80)},
    **{"trainer.max_epochs": 2, "wandb.mode": "disabled", "pictures.every_n_epochs": 0},
}
UNMEASURED = {"trainer.max_epochs": 1, "probe.every_n_epochs": 0, "trainer.num_sanity_val_steps": 0}


@pytest.fixture(params=["distill", "adapt"])
def recipe(request, models, masked_folder):
    own = {
        "distill": {"model.encoder": {"name": "test_resnet", "pretrained": False}, "init_from": models / "cnn"}
        | {"model.teacher.model": models / "vit", "vars.view": 64, "vars.grid": 4},
        "adapt": {"init_from": models / "vit", "vars.view": 42, "model.fine_tuning.last_blocks": 2},
    }
    return request.param, {**SMALL, "data.root": masked_folder, **own[request.param]}


def prepared(teacher, images, **options):
    model = dclfw.MSEContrast(
        dclfw.Encoder("test_resnet"), teacher=teacher, projector=dclfw.MLP(None), **options
    ).eval()
    data = dclfw.DatasetData(images, images, batch_size=4, views={"crop": dclfw.Crop(64, (0.3, 0.6), count=2)})
    model.prepare(data)
    return model, data.on_after_batch_transfer(next(iter(data.train_dataloader())), 0)


def is_cached(batch):
    return all(request.entry is not None for request in requests_in(batch))


def maps_of(model, batch):
    return model.teacher.whole_maps(model.encodings(batch)[1])


def cached():
    return sorted(Path(os.environ["DCLFW_CACHE"]).glob("teachers/*/*.npy"))


@pytest.mark.parametrize("cache_gb", [0, 1])
@pytest.mark.parametrize(
    "options", [{"views": "each"}, {}, {"strategy": dclfw.Distance()}], ids=["same", "overlap", "grid"]
)
def test_each_target_is_the_teachers_feature_at_the_patchs_box(options, cache_gb):
    # This teacher's feature is the mean color of its patch, which in these images is the patch's place.
    network = nn.Conv2d(3, 3, 16, 16, bias=False)
    network.weight.data = torch.eye(3)[..., None, None].expand(3, 3, 16, 16) / 256
    colors = dclfw.MSEContrast(dclfw.ModuleEncoder(network, mean=[0], std=[1]))
    spec = {"format": 1, "model": to_spec(colors), "progress": 0}
    torch.save({"dclfw": spec, "state_dict": colors.state_dict()}, "colors.ckpt")

    teacher = dclfw.FrozenTeacher("colors.ckpt", patches=1200, cache_gb=cache_gb)
    model, batch = prepared(teacher, [coordinate_image(200, 150)] * 4, **options)
    target = model(batch)["pairs"]["main"].target
    assert is_cached(batch) == bool(cache_gb)
    assert (batch.views[0].boxes[:, 0] > batch.views[0].boxes[:, 2]).any()
    if options:
        places = target.features[..., :2] + 0.5  # the teacher's mean has been subtracted
        torch.testing.assert_close(places, geometry.centers(target.boxes), atol=0.004, rtol=0)
    else:  # the overlap is read from a map of 2 x 2, which is flat in its outer half cells
        assert ((target.features[..., :2] + 0.5 - geometry.centers(target.boxes)).abs()[target.valid] < 0.2).all()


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


def test_training_starts_while_the_cache_fills_and_a_full_cache_changes_nothing(models, tmp_path, monkeypatch):
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    counts = []

    class Count(Callback):
        def on_train_batch_start(self, *args):
            counts.append(len(cached()))

    settings = {**SMALL, "data.root": write_folder(Path("data"), {"train": 12, "val": 3}), "trainer.max_epochs": 1}
    settings |= {"model.encoder": {"name": "test_resnet", "pretrained": False}, "model.teacher.model": models / "vit"}
    settings |= {"vars.view": 32, "vars.grid": 2, "model.teacher.center_images": 2, "probe.every_n_epochs": 0}
    cold, warm = (runs.fit("distill", {**settings, "trainer.callbacks+": Count()}, name) for name in ("cold", "warm"))
    assert (counts[0], counts[3:]) == (2, [15] * 3)
    torch.testing.assert_close(weights("cold"), weights("warm"), rtol=0, atol=0)
    assert metrics("cold") == metrics("warm")

    # Any other strategy may read the targets, so the start is then measured with them.
    full = runs.fit("distill", {**settings, "model.strategy": "Neighborhood(1)"}, "full").history[-1]
    start = cold.history[-1]
    assert ("val/loss" in full, "val/loss" in start, "val/loss" in warm.metrics) == (True, False, True)
    assert start == pytest.approx({key: full[key] for key in start})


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


@pytest.mark.slow
def test_a_recipe_resumes_exactly_and_does_not_store_its_teacher(recipe):
    class Stop(Callback):
        def on_train_batch_start(self, trainer, *args):
            if trainer.global_step == 4:
                raise KeyboardInterrupt

    name, settings = recipe
    whole = runs.fit(name, settings, "whole")
    with pytest.raises(KeyboardInterrupt):
        runs.fit(name, {**settings, "checkpoint_minutes": 0, "trainer.callbacks+": Stop()}, "cut")
    shutil.rmtree(Path(os.environ["DCLFW_CACHE"], "teachers"))
    runs.fit("cut/config.yaml", {"trainer.callbacks": None}, "cut")
    torch.testing.assert_close(weights("cut"), weights("whole"), rtol=0, atol=0)
    assert metrics("cut") == metrics("whole")
    assert [whole.metrics[f"pairs/{key}"] for key in ("alpha", "mu_k1", "per_patch")] == [0, pytest.approx(1), 1]
    assert [key for key in weights("whole") if "teacher" in key] == []


def test_at_a_rate_of_zero_a_recipe_returns_its_start(recipe):
    name, settings = recipe
    run = runs.fit(
        name, {**settings, "trainer.max_epochs": 1, "model.optimizer.lr": 0, "model.strategy": "Neighborhood"}, "a"
    )
    images = torch.rand(2, 3, 56, 84)
    torch.testing.assert_close(
        *(load_backbone(model).maps(images) for model in (run, settings["init_from"])), rtol=0, atol=0
    )
    assert "worse than the start" not in run.health
    assert run.metrics["pairs/bound"] == pytest.approx(
        2 * run.metrics["pairs/alpha"] / (1 - run.metrics["pairs/mu_k1"])
    )


@pytest.mark.slow
def test_a_changed_teacher_is_refused_and_a_missing_one_is_not_needed_to_read_the_run(masked_folder):
    write_model(Path("vit"))
    settings = {**SMALL, "data.root": masked_folder, "init_from": "vit", "vars.view": 28, "trainer.max_epochs": 1}
    runs.fit("adapt", settings, "a")
    write_model(Path("vit"), seed=1)
    with pytest.raises(UserError, match="other weights"):
        runs.fit("adapt", {**settings, "trainer.max_epochs": 2}, "a")
    shutil.rmtree("vit")
    again = dclfw.DenseContrast.load_from_checkpoint("a/checkpoints/last.ckpt")
    torch.testing.assert_close(dict(again.state_dict()), dict(weights("a")), rtol=0, atol=0)


def test_gray_and_unreadable_images(models):
    root = write_folder(Path("data"), {"train": 30, "val": 2}, masks=False)
    (root / "train/0.jpg").write_bytes(b"broken")
    Image.fromarray(np.zeros((20, 90), np.uint8)).save(root / "train/1.jpg")
    settings = {**SMALL, **UNMEASURED, "data.root": root, "data.epoch_size": 32, "data.channels": 1}
    settings |= {"model.encoder": {"name": "test_resnet", "pretrained": False}, "model.teacher.model": models / "vit"}
    assert runs.fit("distill", {**settings, "vars.view": 32, "vars.grid": 2}, "a").metrics["data/skipped"] == 1


def test_max_images_limits_training_replacements_and_the_teachers_maps(models, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    caplog.set_level("INFO")
    root, seen = write_folder(Path("data"), {"train": 10, "val": 2}), set()
    (root / "images/train/4.jpg").write_bytes(b"broken")

    class Seen(Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            seen.update(batch.ids.tolist())
            assert maps_of(module, batch).flatten(1).any(dim=1).all()

    settings = {**SMALL, "data.root": root, "data.max_images": 5, "data.max_unreadable": 0.1, "vars.view": 32}
    settings |= {"model.encoder": {"name": "test_resnet", "pretrained": False}, "model.teacher.model": models / "vit"}
    settings |= {"trainer.max_epochs": 1, "probe.every_n_epochs": 0}
    runs.fit("distill", {**settings, "vars.grid": 2, "data.epoch_size": 24, "trainer.callbacks+": Seen()}, "a")
    assert (seen, len(cached())) == ({0, 2, 6, 8}, 4 + 2)
    assert "The steps use 5 of the training images" in caplog.text


def test_a_projector_of_another_width_is_refused(models):
    with pytest.raises(UserError, match=r"teacher's features have 16.*dim null"):
        dclfw.MSEContrast(dclfw.Encoder("test_resnet"), teacher=dclfw.FrozenTeacher(models / "vit"))


@pytest.mark.slow
def test_two_processes_train_like_one(recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    name, settings = recipe
    settings |= {"model.teacher.cache_gb": int(name == "distill"), "model.optimizer": "SGD", "model.optimizer.lr": 0.01}
    settings["trainer.precision"] = "32-true"
    two = runs.fit(name, {**settings, "trainer.devices": 2, "data.batch_size": 2}, "two")
    one = runs.fit(name, settings, "one")
    torch.testing.assert_close(weights("two"), weights("one"), atol=1e-4, rtol=1e-3)
    assert two.metrics["features/pcr"] == pytest.approx(one.metrics["features/pcr"], abs=0.03)


@pytest.mark.parametrize("name", ["distill", "adapt"])
def test_the_gpu_overlay_fits(name, models):
    settings = runs.settings([name, "gpu"], {"init_from": models / "vit"}).details
    teacher = settings["model"]["init_args"]["teacher"]["init_args"]
    assert (teacher["patches"], settings["data"]["init_args"]["views"]["crop"]["init_args"]["size"]) == (3072, 224)


def test_a_checkpoint_cannot_have_its_teacher_loaded(models):
    model = dclfw.MSEContrast(
        torch.nn.Conv2d(3, 16, 8, 8), teacher=dclfw.FrozenTeacher(models / "vit"), projector=dclfw.Head()
    )
    model.on_save_checkpoint(checkpoint := {"state_dict": model.state_dict()})
    del checkpoint["dclfw"]["model"]["init_args"]["teacher"]["init_args"]["identity"]
    torch.save(checkpoint, "a.ckpt")
    with pytest.raises(UserError, match="teacher's identity"):
        dclfw.DenseContrast.load_from_checkpoint("a.ckpt")


def test_adapt_on_a_cnn_trains_the_blocks_before_the_map_that_it_reads(models, masked_folder, caplog):
    caplog.set_level("INFO")
    settings = {
        **SMALL,
        "data.root": masked_folder,
        "init_from": models / "cnn",
        "vars.view": 32,
        "trainer.max_epochs": 1,
    }
    run = runs.fit("adapt", {**settings, **UNMEASURED, "model.fine_tuning.last_blocks": 1})
    after, before = (load_backbone(model).encoder.model.state_dict() for model in (run, models / "cnn"))
    assert {key.partition(".")[0] for key in after if not torch.equal(after[key], before[key])} == {"layer3"}
    assert "beyond stride 16" in caplog.text


def test_inspect_caches_only_what_it_measures(models, tmp_path, monkeypatch):
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("dclfw.datamodules.base.CALIBRATION_IMAGES", 2)
    settings = {
        **SMALL,
        "model.teacher.center_images": 2,
        "data.root": write_folder(Path("data"), {"train": 8, "val": 3}),
        "vars.view": 32,
        "vars.grid": 2,
    }
    settings |= {"model.encoder": {"name": "test_resnet", "pretrained": False}, "model.teacher.model": models / "vit"}
    assert (runs.inspect("distill", settings).metrics["pairs/per_patch"], len(cached())) == (1, 2 + 3)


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


def test_a_map_that_is_deleted_or_damaged_during_a_run_is_computed_again(models, tmp_path, monkeypatch):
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
