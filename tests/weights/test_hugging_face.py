"""Hugging Face models as MODEL, and as an export."""

import json
import sys
from pathlib import Path

import pytest
import torch
import transformers

from dclfw import Encoder, UserError, load_backbone, runs
from hub_models import CONFIGS, standardized, write_model


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_folder_gives_the_models_own_features(kind):
    model = write_model(Path("m"), kind)
    backbone, model = load_backbone("m"), getattr(model, "vision_model", model)
    side = 2 * backbone.strides[-1]
    images = torch.rand(2, 3, side, 2 * side)
    options = {"interpolate_pos_encoding": True} if kind in ("vit", "vit_mae", "clip") else {}
    if kind == "vit_mae":
        model.config.mask_ratio, options["noise"] = 0.0, torch.arange(8.0).expand(2, -1)
    expected = model(standardized(images), **options).last_hidden_state
    if expected.dim() == 3:
        expected = expected[:, -8:].mT.unflatten(2, (2, 4))
    torch.testing.assert_close(backbone(images), expected)
    assert len(backbone.strides) == (4 if kind in ("resnet", "convnext") else 1)


@pytest.mark.parametrize("library", ["transformers", "timm"])
def test_patch_14_is_probed_on_the_grid_of_stride_16(library):
    write_model(Path("m"))
    encoder = (
        load_backbone("m").encoder
        if library == "transformers"
        else Encoder("test_vit", options={"patch_size": 14, "img_size": 56})
    )
    assert encoder.size_for((192, 256)) == (168, 224)
    assert encoder.feature_map(torch.rand(1, 3, 192, 256)).shape[2:] == (12, 16)
    assert encoder.feature_map(torch.rand(1, 3, 224, 224)).shape[2:] == (16, 16)


@pytest.mark.slow
def test_it_is_a_model_in_every_command_and_a_run_outlives_it(masked_folder):
    write_model(Path("m"), "dinov2_with_registers")
    data = {"data.root": masked_folder, "data.probe_size": (64, 80)}
    small = {**data, "vars.view": 32, "data.batch_size": 4, "data.epoch_size": 4, "trainer.max_epochs": 1}
    small |= {"wandb.mode": "disabled", "pictures.every_n_epochs": 0, "init_from": "m", "pairs.reference": "m"}
    run = runs.fit("folder", small, "a")
    # The probe in a fit resizes its images a second time.
    assert run.history[-1]["probe/miou"] == pytest.approx(runs.evaluate("m", data).metrics["probe/miou"], abs=0.03)
    assert runs.inspect("folder", small).metrics["pairs/alpha_estimate"] == run.metrics["pairs/alpha_estimate"]
    assert runs.score("m", {"data.root": masked_folder, "size": 56}).metrics["features/pool_size"] == 5 * 16

    Path("m").rename("gone")
    images = torch.rand(2, 3, 28, 42)
    runs.export(run, format="transformers", out="out")
    processor = transformers.AutoImageProcessor.from_pretrained("out")
    tokens = transformers.AutoModel.from_pretrained("out")(**processor(images, do_rescale=False, return_tensors="pt"))
    for model in (run, "out"):
        torch.testing.assert_close(load_backbone(model)(images).flatten(2).mT, tokens.last_hidden_state[:, 5:])
    with pytest.raises(UserError, match="--format transformers"):
        runs.export(run, format="timm", out="out")


def test_a_timm_model_loads_in_automodel_from_either_format():
    for kind in ("timm", "transformers"):
        runs.export("untrained:test_resnet", format=kind, out="out")
    images, backbone = torch.rand(2, 3, 64, 64), load_backbone("untrained:test_resnet")
    found = transformers.AutoModel.from_pretrained("out")(backbone.encoder.standardize(images)).last_hidden_state
    torch.testing.assert_close(found, backbone(images))


def test_code_that_comes_with_a_model_is_never_run():
    write_model(Path("m"))
    Path("m/mine.py").write_text("open('ran', 'w')")
    config = json.loads(Path("m/config.json").read_text())
    config |= {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config", "AutoModel": "mine.Model"}}
    Path("m/config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="never run"):
        load_backbone("m")
    assert not Path("ran").exists()


def test_a_text_model_and_a_missing_library_are_named(monkeypatch):
    transformers.BertConfig().save_pretrained("text")
    with pytest.raises(UserError, match="does not take images"):
        load_backbone("text")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UserError, match=r'pip install "transformers[<>]'):
        load_backbone("text")
