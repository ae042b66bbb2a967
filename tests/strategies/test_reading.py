"""What a strategy can read besides its patches: attention, and a frozen network of its own."""

import importlib
from pathlib import Path

import pytest
import torch
import transformers

import dclfw
from dclfw import PairStrategy, UserError, View, runs
from dclfw.config.expressions import parse_call
from dclfw.core import geometry
from dclfw.core.types import Encoding
from dclfw.pictures.pairs import choose_example
from dclfw.samplers.grid import grid_patches
from dclfw.storage.checkpoint import read_checkpoint
from dclfw.testing import check_strategy
from hub_models import standardized, write_model
from support import MINIATURE, SMALL_BARE, metrics

WHOLE = torch.tensor([[0.0, 0, 1, 1], [1, 0, 0, 1]])  # the second view is mirrored


class Attended(PairStrategy):
    def matrix(self, anchor, target):
        return target.attention().mean(dim=1) * target.class_attention().mean(dim=1)[:, None]


def patches_of(encoder, images):
    view = View(images, WHOLE)
    return grid_patches(encoder(view))._replace(attention_on=encoder.attention)


@pytest.mark.parametrize("kind", ["dinov2", "dinov2_with_registers"])
def test_attention_is_what_transformers_gives(kind):
    write_model(Path("vit"), kind)
    images = torch.rand(2, 3, 42, 56)
    eager = transformers.AutoModel.from_pretrained("vit", attn_implementation="eager")
    eager.encoder.layer[-1].apply(lambda layer: [own.data.mul_(20) for own in layer.parameters(recurse=False)])
    eager.save_pretrained("vit")
    expected = eager(standardized(images), output_attentions=True).attentions[-1]
    patches = patches_of(dclfw.TransformersEncoder("vit", pretrained=True), images)
    torch.testing.assert_close(patches.attention(), expected[:, :, -12:, -12:], atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(patches.class_attention(), expected[:, :, 0, -12:], atol=1e-4, rtol=1e-3)


def test_attention_is_what_timm_gives_and_adds_up_under_larger_boxes():
    encoder, images, seen = dclfw.Encoder("test_vit").train(), torch.rand(2, 3, 32, 64), []
    patches = patches_of(encoder, images)
    own = patches.attention()
    halves = patches._replace(boxes=geometry.cell_boxes(WHOLE, (1, 2))).attention()
    assert encoder.training
    block = encoder.eval().model.blocks[-1].attn
    block.fused_attn = False
    block.attn_drop.register_forward_hook(lambda _, inputs, output: seen.append(output))
    encoder.feature_map(images)
    torch.testing.assert_close(own, seen[0][:, :, 1:, 1:])
    left, right = [0, 1, 4, 5], [2, 3, 6, 7]
    torch.testing.assert_close(halves[:, :, 0, 1], own[:, :, left][..., right].sum(dim=-1).mean(dim=-1))


def test_a_network_without_attention_is_refused():
    with pytest.raises(UserError, match="test_resnet ends in no block"):
        patches_of(dclfw.Encoder("test_resnet"), torch.rand(2, 3, 64, 64)).attention()


@pytest.mark.parametrize("recipe", ["distill", "frozen", "folder"])
def test_a_strategy_reads_the_attention_of_a_teacher_or_a_student(masked_folder, models, recipe):
    check_strategy(Attended())
    vit = str(models / "vit")
    own = {
        "distill": {"model.teacher.model": vit, "vars.teacher_patches": 20, "init_from": models / "cnn"}
        | {"model.encoder.name": "test_resnet", "model.encoder.pretrained": False, "vars.grid": 2},
        "frozen": {"init_from": vit, "model.head.dim": 4, "model.head.centers": 8},
        "folder": {"model.encoder.name": "test_vit", "model.optimizer": "AdamW"},
    }[recipe]
    short = {"data.root": masked_folder, "data.epoch_size": 8, "data.batch_size": 4, "trainer.max_epochs": 1}
    quiet = {"wandb.mode": "disabled", "probe.every_n_epochs": 0, "pictures.every_n_epochs": 0, "vars.view": [32, 32]}
    found = runs.fit(recipe, {**short, **quiet, **own, "trainer.precision": "32-true", "model.strategy": Attended()})
    assert 1 < found.metrics["pairs/per_patch"] < 4


def test_a_soft_matrix_is_counted_and_drawn_by_its_weights():
    class Soft(PairStrategy):
        def matrix(self, anchor, target):
            eye = torch.eye(anchor.features.shape[1])
            return 2 * eye + eye.roll(1, dims=1) + 1e-12

    found = runs.inspect("synthetic", {**SMALL_BARE, "model.strategy": Soft()}, "i")
    assert found.metrics["pairs/per_patch"] == pytest.approx(3**2 / 5)
    maps = torch.rand(2, 4, 3, 3)
    patches = grid_patches(Encoding(View(maps, WHOLE), (maps,), maps))
    example = choose_example(Soft()(patches, patches), None)
    assert example.strengths[example.positives["no label"]].tolist() == pytest.approx([1, 0.5])


def test_a_downloaded_network_in_a_strategy_is_named_and_not_stored(masked_folder):
    write_model(Path("vit"))
    reference = {"class_path": "TransformersEncoder", "name": "vit", "pretrained": True}
    strategy = {"class_path": "LookAlike", "k": 2, "by": "reference", "reference": reference}
    settings = {**MINIATURE, "data.root": masked_folder, "model.strategy": strategy, "trainer.max_epochs": 2}
    recipe = ["methods/spectral_pixcontrast", "cpu"]
    runs.fit(recipe, {**settings, "model.schedule.warmup_epochs": 1}, "whole")
    for epochs in (1, 2):
        runs.fit(recipe, {**settings, "model.schedule.warmup_epochs": 1, "trainer.max_epochs": epochs}, "resumed")
    assert metrics("resumed")[1]["pairs/alpha"] == metrics("whole")[1]["pairs/alpha"]
    checkpoint = read_checkpoint(Path("resumed/checkpoints/last.ckpt"))
    assert [own["model"] for own in checkpoint["dclfw"]["named"].values()] == ["vit"]
    assert not [key for key in checkpoint["state_dict"] if "reference.model" in key]

    def rebuilt_reference():
        strategy = dclfw.DenseContrast.load_from_checkpoint("resumed/checkpoints/last.ckpt").main_strategy
        check_strategy(strategy)
        return strategy.reference.state_dict()

    torch.testing.assert_close(rebuilt_reference(), dclfw.TransformersEncoder("vit", pretrained=True).state_dict())
    write_model(Path("vit"), seed=1)
    with pytest.raises(AssertionError, match="has other weights than when this run began"):
        rebuilt_reference()


def test_a_network_that_differs_from_its_download_is_stored(masked_folder):
    write_model(Path("vit"))
    reference = dclfw.TransformersEncoder("vit", pretrained=True)
    next(reference.parameters()).data.add_(1)
    strategy = dclfw.LookAlike(2, by="reference", reference=reference)
    settings = {**MINIATURE, "data.root": masked_folder, "model.strategy": strategy}
    runs.fit(["methods/spectral_pixcontrast", "cpu"], settings, "run")
    rebuilt = dclfw.DenseContrast.load_from_checkpoint("run/checkpoints/last.ckpt").main_strategy
    torch.testing.assert_close(rebuilt.reference.state_dict(), reference.state_dict())


def test_a_plugin_may_be_imported_and_named(monkeypatch):
    Path("my_pairs.py").write_text("import dclfw\nclass Mine(dclfw.Neighborhood):\n    pass\n")
    monkeypatch.syspath_prepend(Path.cwd())
    importlib.import_module("my_pairs")
    found = runs.settings("synthetic", {"plugins": ["my_pairs.py"], "model.strategy": "Mine"})
    assert found.details["model"]["init_args"]["strategy"]["class_path"] == "dclfw_plugin_my_pairs.Mine"


@pytest.mark.parametrize(
    "name", ["resnet18.a1_in1k", "facebook/dinov2-small", "hf-hub:timm/vit.8x", "../runs/2-a", "/runs/a", "~/b"]
)
def test_a_model_in_a_call_needs_no_quotes(name):
    expected = {"class_path": "Retrieved", "reference": name, "count": 3}
    assert parse_call(f"Retrieved({name}, count=3)") == parse_call(f"Retrieved('{name}', 3)") == expected
    assert parse_call("a.B(x=[-1.5e-3, 1_0, .5])") == {"class_path": "a.B", "x": [-0.0015, 10, 0.5]}
