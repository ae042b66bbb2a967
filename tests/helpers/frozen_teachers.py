"""A model with a frozen teacher that is ready for a batch, and a look into its cache."""

import os
from pathlib import Path

import dclfw
from dclfw.teachers.requests import requests_in

SMALL = {
    **{"vars.teacher_patches": 20, "data.epoch_size": 12, "data.batch_size": 4, "data.probe_size": (64, 80)},
    **{"trainer.max_epochs": 2, "wandb.mode": "disabled", "pictures.every_n_epochs": 0},
}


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
