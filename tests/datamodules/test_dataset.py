"""A user's own Dataset."""

import random

import numpy as np
import pytest
import torch
from lightning import Callback
from PIL import Image
from torch import nn

import dclfw
from dclfw import DatasetData, UserError, runs
from support import metrics, weights

RNG = np.random.default_rng(0)
MASKS = RNG.integers(0, 3, (12, 2, 2)).repeat(12, axis=1).repeat(16, axis=2).astype(np.uint8)
MASKS[:, 0] = 255
IMAGES = RNG.integers(0, 256, (12, 24, 32, 3), dtype=np.uint8)
SETTINGS = {
    **{"model.encoder.name": "test_resnet", "vars.view": 32, "data.batch_size": 4, "data.epoch_size": 12},
    **{"data.probe_size": (32, 32), "trainer.max_epochs": 2, "wandb.mode": "disabled", "pictures.every_n_epochs": 0},
}


def chw(image):
    return torch.from_numpy(image).permute(2, 0, 1)


class Mirroring(torch.utils.data.Dataset):
    """Flips and shifts each image with its mask, by all three global generators."""

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, index):
        shift = random.randrange(4) + np.random.randint(4) + int(torch.randint(4, ()))
        return tuple(np.roll(part[index], shift, axis=1)[:, ::-1] for part in (IMAGES, MASKS))


@pytest.mark.parametrize(
    ("item", "labelled"),
    [
        (lambda image, mask: Image.fromarray(image), False),
        (lambda image, mask: (Image.fromarray(image).convert("RGBA"), 7), False),
        (lambda image, mask: (chw(image) / 255, torch.tensor(3)), False),
        (lambda image, mask: (image / 255, "a caption"), False),
        (lambda image, mask: (chw(image), [{"bbox": [0, 0, 1, 1]}]), False),
        (lambda image, mask: (image, torch.zeros(2, 4)), False),
        (lambda image, mask: (Image.fromarray(image), Image.fromarray(mask).convert("P")), True),
        (lambda image, mask: [image.astype(np.uint16) * 257, mask], True),
        (lambda image, mask: {"mask": torch.from_numpy(mask)[None], "image": chw(image), "label": 1}, True),
    ],
    ids=range(9),
)
def test_every_form_of_item_gives_the_same_image_and_mask(item, labelled):
    items = list(map(item, IMAGES, MASKS))
    source = DatasetData(items, items[:2]).sources.train
    pixels = source.image(5)
    torch.testing.assert_close(pixels / 255 if pixels.dtype == torch.uint8 else pixels, chw(IMAGES[5]) / 255)
    assert source.labelled == labelled
    if labelled:
        assert source.labels(5).tolist() == np.where(MASKS[5] == 255, -1, MASKS[5].astype(int)).tolist()


def test_a_tenth_is_held_out_and_never_trained_on():
    train, val = DatasetData([torch.full((3, 4, 4), index, dtype=torch.uint8) for index in range(50)]).sources
    first, second = ({int(source.image(i)[0, 0, 0]) for i in range(len(source))} for source in (train, val))
    assert (len(second), first | second, first & second) == (5, set(range(50)), set())


@pytest.mark.slow
def test_it_trains_and_measures_like_a_folder_of_the_same_images(tmp_path):
    for index, pair in enumerate(zip(IMAGES, MASKS, strict=True)):
        for kind, pixels in zip(("images", "masks"), pair, strict=True):
            (tmp_path / kind).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / kind / f"{index:02}.png")
    folder = runs.fit("folder", {**SETTINGS, "data.root": tmp_path, "data.hold_out": "position"}, "runs/a")
    own = runs.fit("folder", {**SETTINGS, "data.dataset": list(zip(IMAGES, MASKS, strict=True))}, "runs/b")
    assert metrics(own) == metrics(folder)
    scored = runs.evaluate(own, {"data.dataset": list(zip(IMAGES, MASKS, strict=True)), "data.probe_size": (32, 32)})
    assert scored.metrics["probe/miou"] == pytest.approx(folder.metrics["probe/miou"], abs=1e-6)


@pytest.mark.slow
def test_a_dataset_with_random_transforms_resumes_exactly_and_keeps_its_masks_in_place():
    class Crash(Callback):
        def on_train_batch_start(self, trainer, *args):
            if trainer.global_step == 4:
                raise KeyboardInterrupt

    settings = {**SETTINGS, "data.dataset": Mirroring(), "checkpoint_minutes": 0}
    with pytest.raises(KeyboardInterrupt):
        runs.fit("folder", {**settings, "trainer.callbacks+": Crash()}, "cut")
    runs.fit("folder", {**settings, "data.num_workers": 1}, "cut")
    torch.testing.assert_close(weights("cut"), weights(runs.fit("folder", settings, "whole")), rtol=0, atol=0)

    source, shifts = DatasetData(Mirroring(), Mirroring()).sources.train, set()
    for visit in range(6):
        image = source.at_visit(0, visit).image(0).permute(1, 2, 0).numpy()[:, ::-1]
        (shift,) = [shift for shift in range(10) if (np.roll(IMAGES[0], shift, axis=1) == image).all()]
        assert (source.at_visit(0, visit).labels(0).numpy()[1:, ::-1] == np.roll(MASKS[0], shift, axis=1)[1:]).all()
        shifts.add(shift)
    assert len(shifts) > 2


def test_the_encoder_follows_the_datasets_channels():
    one_step = {"trainer.max_epochs": 1, "data.epoch_size": 4, "trainer.num_sanity_val_steps": 0}
    run = runs.fit("folder", {**SETTINGS, **one_step, "data.dataset": RNG.random((12, 24, 32, 5))[..., ::-1]}, "a")
    assert dclfw.load_backbone(run)(torch.rand(1, 5, 32, 32)).shape[2:] == (2, 2)
    with pytest.raises(UserError, match="5 channel"):
        dclfw.MSEContrast(nn.Conv2d(3, 4, 8, 8)).fit_to(DatasetData(torch.rand(12, 5, 24, 32)))


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (iter(IMAGES), "map-style"),
        ([IMAGES[0]], "1 item"),
        (["a.jpg", "b.jpg"], "is a str"),
        ([torch.rand(1, 3, 8, 8)] * 2, r"of shape \(1, 3, 8, 8\)"),
        ([torch.rand(3, 8, 8) * 4 - 2] * 2, "Leave out any Normalize"),
        ([(IMAGES[0], MASKS[0, :5])] * 2, "must have its image's size"),
        ([(IMAGES[0], MASKS[0] / 255)] * 2, "whole class index"),
    ],
    ids=range(7),
)
def test_a_wrong_item_is_named(dataset, message):
    with pytest.raises(UserError, match=message):
        DatasetData(dataset).sources.train.labels(0)
