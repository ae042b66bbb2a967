"""What a checkpoint's description of its model may ask for."""

import inspect
import re

import numpy as np
import pytest
import torch

import dclfw
from dclfw import DenseContrast, DenseLoss, Fixed, Head, PairStrategy, Sampler, UserError
from dclfw.config.loading import load_config
from dclfw.config.objects.schema import instantiated
from dclfw.config.recipes import recipes
from dclfw.config.request import Request
from dclfw.core.component import Component, to_spec
from dclfw.weights.spec import build_model
from support import METHODS, MINIATURE, UNMEASURED, miniature
from weight_files import write_run

SUBMODULES = ("graph", "runs", "testing")
PUBLIC = [getattr(dclfw, name) for name in dclfw.__all__ if name not in SUBMODULES]
COMPONENTS = [cls for cls in PUBLIC if inspect.isclass(cls) and issubclass(cls, Component)]
PARTS = [cls for cls in COMPONENTS if issubclass(cls, (PairStrategy, Sampler, DenseLoss, Head)) and cls is not Fixed]
OVERLAYS = ("cpu", "gpu", "imagenet", "quick")
RECIPES = [name for name in recipes() if "/" not in name and name not in OVERLAYS]


def without_downloads(spec):
    """Leave out an encoder's ``pretrained``, as rebuilding does."""
    if not isinstance(spec, dict):
        return spec
    return {key: without_downloads(value) for key, value in spec.items() if key != "pretrained"}


def assert_survives(part):
    rebuilt = build_model(to_spec(part), "a test")
    assert type(rebuilt) is type(part)
    assert without_downloads(to_spec(rebuilt)) == without_downloads(to_spec(part))
    return rebuilt


@pytest.mark.parametrize("cls", PARTS)
def test_every_public_part_is_rebuilt(cls):
    small = {dclfw.RegionSampler: (8, 16), dclfw.Mix: ([dclfw.Across(3), dclfw.Identity()], [2, 1])}
    assert_survives(cls(*small.get(cls, ())))


def assert_model_survives(configs, settings):
    model = instantiated(load_config(Request.of(configs, settings))[0]["model"], dclfw.DenseModule)
    assert_survives(model).load_state_dict(model.state_dict())


@pytest.mark.parametrize("name", METHODS)
def test_the_model_of_every_method_is_rebuilt(name):
    assert_model_survives([f"methods/{name}", "cpu"], MINIATURE)


@pytest.mark.parametrize("name", RECIPES)
def test_the_model_of_every_other_recipe_is_rebuilt(name, models):
    small_cnn = {"model.encoder.name": "test_resnet", "model.encoder.pretrained": False}
    small = {
        "folder": small_cnn,
        "distill": {**small_cnn, "model.teacher.model": models / "vit"},
        "frozen": {"init_from": models / "vit"},
        "adapt": {"init_from": models / "vit"},
    }
    assert_model_survives(name, small.get(name, {}))


def test_a_checkpoint_of_vicregl_loads(cli, masked_folder):
    cli("fit", *miniature("vicregl", masked_folder), *UNMEASURED, "--trainer.limit_val_batches", 0, "--run_dir", "a")
    model = DenseContrast.load_from_checkpoint("a/checkpoints/last.ckpt")
    assert isinstance(model.terms["main"].loss, dclfw.VICRegLoss)
    torch.testing.assert_close(model.state_dict(), torch.load("a/checkpoints/last.ckpt")["state_dict"], atol=0, rtol=0)


@pytest.mark.parametrize("name", ["FolderData", "DatasetData", "Registered", "Retrieved", "Regions"])
def test_what_reads_images_has_no_place_in_a_model(name):
    spec = {"class_path": "dclfw.TopK", "init_args": {"within": {"class_path": f"dclfw.{name}"}}}
    with pytest.raises(UserError, match="has no place"):
        build_model(spec, "a test")


def test_no_further_component_takes_a_file_unnoticed():
    """A new component that opens what an argument names must get its case in ``spec._obstacle``."""
    of_models = [cls for cls in COMPONENTS if not cls.__module__.startswith("dclfw.data")]
    takes_a_file = re.compile(r"(^|_)(path|file|dir|folder|root|url|model)$").search
    suspects = {cls.__name__ for cls in of_models if any(map(takes_a_file, inspect.signature(cls.__init__).parameters))}
    assert suspects == {"Fixed", "FrozenTeacher"}


def test_a_run_with_a_fixed_matrix_loads(tmp_path):
    np.save("b.npy", np.eye(16))
    write_run(tmp_path, dclfw.SpectralContrast(dclfw.PixelViT(size=4), strategy=Fixed("b.npy")))
    model = DenseContrast.load_from_checkpoint("checkpoints/last.ckpt")
    assert torch.equal(model.terms["main"].strategy.weights, torch.eye(16).bool())
