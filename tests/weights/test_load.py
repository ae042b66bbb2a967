"""Every form of MODEL gives the features that its weights give in torchvision or timm."""

import argparse
import functools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import timm
import torch

from dclfw import FPN, MLP, Encoder, PixelViT, SpectralContrast, UserError, load_backbone
from dclfw.weights.architecture import infer_spec
from dclfw.weights.load import load_encoder, load_into
from support import SAME_COLUMN, TINY, weights
from weight_files import (
    IMAGENET,
    OWN,
    named,
    pixpro_file,
    resnet,
    resnet_map,
    scrambled,
    soco_model,
    standardized,
    write_run,
)

IMAGES = torch.rand(2, 3, 64, 32, generator=torch.Generator().manual_seed(0))
HEAD = torch.ones(4, 4)


@functools.cache
def small_resnet(seed):
    """A timm network that is saved and loaded far faster than a ResNet-18. It is shared, so leave it as it is."""
    torch.manual_seed(seed)
    return scrambled(timm.create_model("test_resnet", num_classes=0), seed)


def small_run(edit=lambda checkpoint: None):
    path = write_run(Path("small"), SpectralContrast(PixelViT(size=4))) / "checkpoints" / "last.ckpt"
    checkpoint = torch.load(path)
    edit(checkpoint)
    torch.save(checkpoint, path)
    return path


def encoder_spec(checkpoint):
    return checkpoint["dclfw"]["model"]["init_args"]["encoder"]


@pytest.mark.parametrize(("teacher", "seed"), [(False, 1), (True, 2)])
def test_a_run_gives_its_student_or_teacher_with_its_own_statistics(run, teacher, seed):
    backbone = load_backbone(run, teacher=teacher)
    assert backbone.strides == (2, 4, 8, 16)
    torch.testing.assert_close(backbone(IMAGES), resnet_map(resnet(seed), IMAGES, OWN, stage=3), rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_a_fitted_run_loads_without_its_plugin(cli):
    Path("column.py").write_text(SAME_COLUMN)
    cli("fit", *TINY, "--run_dir", "run", "--plugins", "column.py", "--model.strategy", "SameColumn")
    checkpoint = torch.load("run/checkpoints/last.ckpt")
    checkpoint["dclfw"]["model"]["init_args"]["strategy"]["class_path"] = "never_imported.Strategy"
    torch.save(checkpoint, "run/checkpoints/last.ckpt")
    loaded = load_encoder("run")
    assert torch.equal(loaded.encoder.model.distance_bias, weights("run")["encoder.model.distance_bias"])
    assert loaded.encoder.model.distance_bias.any()
    assert "student" in loaded.description


def test_best_is_another_checkpoint():
    last, best = SpectralContrast(PixelViT(size=4)), SpectralContrast(PixelViT(size=4))
    run = write_run(Path("run"), last)
    with pytest.raises(UserError, match="no best checkpoint"):
        load_encoder(run, checkpoint="best")
    write_run(run, best, "best")
    found = load_encoder(run, checkpoint="best").encoder.model.patch_embed.proj.weight
    assert torch.equal(found, best.encoder.model.patch_embed.proj.weight)


LAYOUTS = {
    "PixPro or SoCo": lambda q, k: {
        "opt": argparse.Namespace(lr=1.0),
        "model": named("module.encoder.", q) | named("module.encoder_k.", k) | {"module.neck.conv.weight": HEAD},
    },
    "DenseCL": lambda q, k: {
        "state_dict": named("encoder_q.0.", q) | named("backbone.", q) | named("encoder_k.0.", k) | {"queue": HEAD}
    },
    "MoCo": lambda q, k: {
        "state_dict": named("module.encoder_q.", q)
        | named("module.encoder_k.", k)
        | {"module.encoder_q.fc.0.weight": HEAD, "module.encoder_k.fc.0.weight": HEAD}
    },
    "DINO or iBOT": lambda q, k: {
        "student": named("module.backbone.", q) | {"module.head.mlp.0.weight": HEAD},
        "teacher": named("backbone.", k),
        "optimizer": {"param_groups": [{"lr": np.float64(0.1)}]},
        "args": argparse.Namespace(),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_foreign_layouts(layout):
    # MoCo's files are from before PyTorch saved zip archives.
    content = LAYOUTS[layout](small_resnet(1), small_resnet(2))
    torch.save(content, "other.pth", _use_new_zipfile_serialization=layout != "MoCo")
    for teacher, seed in ((False, 1), (True, 2)):
        loaded = load_encoder("other.pth", arch="test_resnet", teacher=teacher)
        assert f"{layout} layout" in loaded.description
        expected = small_resnet(seed).forward_features(standardized(IMAGES, IMAGENET))
        torch.testing.assert_close(loaded.encoder.feature_map(IMAGES, 32), expected, rtol=1e-3, atol=1e-3)


def test_an_extracted_vit_gets_imagenet_statistics_and_not_those_of_timms_weights():
    vit = scrambled(timm.create_model("test_vit", num_classes=0, img_size=32), 0)
    torch.save({"state_dict": vit.state_dict() | {"masked_embed": HEAD}}, "ibot.pth")
    images = torch.rand(1, 3, 32, 32)
    with torch.no_grad():
        expected = vit.forward_features(standardized(images, IMAGENET))[:, 1:]
        maps = load_backbone("ibot.pth", arch="test_vit")(images)
    assert vit.pretrained_cfg["mean"] != IMAGENET[0]
    torch.testing.assert_close(maps.flatten(2).mT, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "name", ["resnet34", "resnet50", "resnet101", "wide_resnet50_2", "resnext50_32x4d", "vit_small_patch8_224"]
)
def test_architectures_are_told_from_shapes(name):
    with torch.device("meta"):
        state = timm.create_model(name).state_dict()
    assert infer_spec(state, "a file")["init_args"]["name"] == name


def test_other_architectures_need_arch():
    model = scrambled(timm.create_model("test_resnet"), 0)
    torch.save(model.state_dict(), "plain.pth")
    with pytest.raises(UserError, match="--arch"):
        load_encoder("plain.pth")
    with torch.no_grad():
        expected = model.forward_features(standardized(IMAGES, IMAGENET))
        torch.testing.assert_close(
            load_backbone("plain.pth", arch="test_resnet")(IMAGES), expected, rtol=1e-3, atol=1e-3
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer3.0.bn2.running_var": None}, r"missing, such as model\.layer3\.0\.bn2\.running_var"),
        ({"bn1.weight": HEAD}, "another shape"),
        ({"layer1.0.gate.weight": HEAD}, "left over"),
    ],
)
def test_a_backbone_that_does_not_fit_is_an_error(change, message):
    state = small_resnet(1).state_dict() | change
    torch.save({key: value for key, value in state.items() if value is not None}, "a.pth")
    with pytest.raises(UserError, match=message):
        load_encoder("a.pth", arch="test_resnet")


def test_load_into_brings_the_statistics_unless_the_encoder_has_its_own():
    source = Encoder("test_resnet", mean=OWN[0], std=OWN[1])
    model = SpectralContrast(source, projector=MLP(4))
    source.model.load_state_dict(small_resnet(1).state_dict())
    run = write_run(Path("run"), model)
    pixpro = pixpro_file(Path("pixpro.pth"), small_resnet(1), small_resnet(2), {})
    expected = small_resnet(1).forward_features(standardized(IMAGES, OWN))
    for encoder, weights_file in (
        (Encoder("test_resnet"), run),
        (Encoder("test_resnet", mean=OWN[0], std=OWN[1]), pixpro),
    ):
        assert "student" in load_into(encoder, weights_file)
        torch.testing.assert_close(encoder.eval().feature_map(IMAGES, 32), expected, rtol=1e-3, atol=1e-3)
    with pytest.raises(UserError, match=r"--model\.encoder\.name"):
        load_into(PixelViT(size=4), run)


@pytest.mark.slow
def test_load_into_takes_a_pyramid_along_or_says_that_there_was_none(run):
    source, encoder = soco_model(), Encoder("resnet18", pyramid=FPN(8))
    assert "with an untrained pyramid" in load_into(encoder, run)
    assert "untrained" not in load_into(encoder, write_run(Path("soco"), source))
    assert torch.equal(encoder.pyramid.output[2][0].weight, source.encoder.pyramid.output[2][0].weight)


def test_an_untrained_model_is_always_the_same_and_draws_nothing():
    state = torch.get_rng_state()
    first = load_encoder("untrained:test_resnet")
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(5)
    second = load_encoder("untrained:test_resnet")
    assert not first.trained
    assert torch.equal(first.encoder.model.conv1[0].weight, second.encoder.model.conv1[0].weight)


class _Touch:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def test_code_in_a_file_is_not_run():
    torch.save({"model": {}, "hook": _Touch()}, "a.pth")
    Path("detectron2.pkl").write_bytes(pickle.dumps({"model": _Touch()}))
    Path("dclfw_detectron2.json").write_text(json.dumps({"format_version": 1}))
    for name in ("a.pth", "detectron2.pkl"):
        with pytest.raises(UserError, match="Cannot read"):
            load_encoder(name)
    assert not Path("touched").exists()


def test_a_spec_cannot_name_other_files():
    options = {"checkpoint_path": "absent.pth", "pretrained_cfg_overlay": {"file": "absent.pth"}}
    load_encoder(small_run(lambda checkpoint: encoder_spec(checkpoint)["init_args"].update(options=options)))

    folder = {"class_path": "dclfw.Encoder", "init_args": {"name": "local-dir:absent"}}
    fixed = {"class_path": "dclfw.Fixed", "init_args": {"path": "absent.npy"}}
    for spec, message in [
        (folder, "not allowed to ask"),
        (fixed, "Fixed is no Encoder"),
        ({"init_args": {"options": {"a": fixed}}}, "has no place"),
        ({"init_args": {"options": {"a": folder}}}, "has no place"),
        ({"class_path": "never_imported.Net"}, "--plugins"),
    ]:
        with pytest.raises(UserError, match=message):
            load_encoder(small_run(lambda checkpoint, spec=spec: encoder_spec(checkpoint).update(spec)))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("resnet_18", {}, "Did you mean 'resnet18'"),
        ("runs/absent", {}, "not a file, a directory or a timm model"),
        ("", {}, "MODEL is empty"),
        (".", {}, "neither a run"),
        ("notes.txt", {}, "Cannot read"),
        ("small", {"teacher": True}, "without a teacher"),
        ("untrained:resnet18", {"teacher": True}, "no teacher"),
        ("untrained:resnet18", {"arch": "resnet50"}, "Leave out --arch"),
        ("small/checkpoints/last.ckpt", {"checkpoint": "best"}, "within a run directory"),
    ],
)
def test_mistakes(model, options, message):
    Path("notes.txt").write_text("not weights")
    if model.startswith("small"):
        small_run()
    with pytest.raises(UserError, match=message):
        load_encoder(model, **options)


@pytest.mark.slow
def test_a_timm_name_gives_its_pretrained_weights():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    expected = model.forward_features(standardized(IMAGES, IMAGENET))
    torch.testing.assert_close(load_backbone("resnet18.a1_in1k")(IMAGES), expected, rtol=1e-3, atol=1e-3)
