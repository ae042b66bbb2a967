"""Each export, loaded as its library's users would, gives the features of the weights that went in."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
import torchvision

from dclfw import MLP, Encoder, MSEContrast, PixelViT, SpectralContrast, Teacher, load_backbone
from dclfw.storage.format import FORMAT
from support import REPO, spawn
from weight_files import OWN, resnet, resnet_map, run_of, scrambled, soco_model, standardized, write_run

IMAGES = torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))
CLOSE = {"rtol": 1e-3, "atol": 1e-3}


def test_timm(export):
    encoder = Encoder("test_resnet", stride=16, mean=OWN[0], std=OWN[1])
    trained = scrambled(MSEContrast(encoder, teacher=Teacher(), projector=MLP(4)), 0)
    result = export(write_run(Path("run"), trained), "timm", "--teacher")
    model = timm.create_model("local-dir:out", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    with torch.no_grad():
        found = model.forward_features(standardized(IMAGES, (config["mean"], config["std"])))
        expected = trained.teacher_encoder.feature_map(IMAGES, 16)
    torch.testing.assert_close(found, expected, **CLOSE)

    record = json.loads(Path("out/dclfw_timm.json").read_text())
    assert (record["format_version"], record["network"], record["untrained"]) == (FORMAT, "teacher", [])
    assert (record["input"]["channel_order"], record["input"]["mean"]) == ("RGB", list(OWN[0]))
    assert "Without: layer4" in result.out


@pytest.mark.parametrize(
    "encoder",
    [
        lambda: Encoder("test_vit", options={"img_size": 32, "depth": 2}),
        lambda: Encoder("test_resnet", stride=8, options={"in_chans": 1}),
        lambda: PixelViT(locality=False, size=4),
    ],
)
def test_timm_keeps_an_encoders_options(export, encoder):
    encoder = encoder()
    export(run_of(encoder), "timm")
    images = torch.rand(2, encoder.in_channels, *[encoder.options.get("img_size", 32)] * 2)
    model = timm.create_model("local-dir:out", pretrained=True).eval()
    if encoder.strides == encoder.all_strides:
        expected = encoder.model.forward_features(encoder.standardize(images))
    else:
        expected = encoder.feature_map(images, 32)
    torch.testing.assert_close(model.forward_features(encoder.standardize(images)), expected, **CLOSE)
    torch.testing.assert_close(load_backbone("out")(images), encoder.feature_map(images, 32), **CLOSE)


def test_torchvision(export, run):
    record = json.loads(export(run, "torchvision", "--json").out)
    model = torchvision.models.resnet18()
    model.fc = torch.nn.Identity()
    model.load_state_dict(torch.load("out/torchvision.pth"))
    found = resnet_map(model.eval(), IMAGES, (record["input"]["mean"], record["input"]["std"]))
    expected = resnet_map(resnet(1), IMAGES, OWN, stage=3)
    torch.testing.assert_close(found, expected[:, :, ::2, ::2].repeat(1, 2, 1, 1), **CLOSE)  # layer4 was not trained
    # The file alone would pass for ImageNet's statistics, so the record beside it must be found.
    torch.testing.assert_close(load_backbone("out/torchvision.pth")(IMAGES), expected, **CLOSE)


def test_detectron2_file(export, run):
    export(run, "detectron2")
    raw, state = Path("out/detectron2.pkl").read_bytes(), resnet(1).state_dict()
    content = pickle.loads(raw)
    assert (content["matching_heuristics"], content["__author__"]) == (True, "dclfw")
    assert b"numpy._core" not in raw
    for theirs, ours in {
        "stem.conv1.weight": "conv1.weight",
        "stem.conv1.norm.running_var": "bn1.running_var",
        "res2.1.conv2.norm.bias": "layer1.1.bn2.bias",
        "res3.0.shortcut.weight": "layer2.0.downsample.0.weight",
        "res4.0.shortcut.norm.weight": "layer3.0.downsample.1.weight",
    }.items():
        assert torch.equal(torch.from_numpy(content["model"][theirs]), state[ours])
    assert not content["model"]["res5.1.conv2.norm.weight"].any()  # the untrained stage adds nothing to its input
    torch.testing.assert_close(load_backbone("out")(IMAGES), resnet_map(resnet(1), IMAGES, OWN, stage=3), **CLOSE)


@pytest.mark.slow
def test_socos_pyramid_and_box_head_go_along_if_they_fit_a_detector(export):
    model = soco_model()
    assert "Without" not in export(write_run(Path("run"), model), "detectron2").out
    arrays = pickle.loads(Path("out/detectron2.pkl").read_bytes())["model"]
    for name, tensor in {
        "fpn_lateral3.weight": model.encoder.pyramid.lateral[1][0].weight,
        "fpn_output5.norm.running_mean": model.encoder.pyramid.output[3][1].running_mean,
        "box_head.conv4.norm.bias": model.terms["main"].sampler.convs[3][1].bias,
        "box_head.fc1.weight": model.terms["main"].sampler.fc.weight,
    }.items():
        assert torch.equal(torch.from_numpy(arrays[name]), tensor)
    assert "Without: pyramid" in export(write_run(Path("short"), soco_model(16)), "detectron2", out="b").out


@pytest.mark.slow
def test_weights_that_load_but_compute_something_else_are_refused(export):
    run = run_of(Encoder("resnet18", options={"act_layer": "gelu"}))
    assert "does not compute what this encoder does" in export(run, "torchvision", status=2).err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("timm", "timm cannot rebuild this PixelViT"),
        ("torchvision", "standard ResNet"),
        ("detectron2", "standard ResNet"),
    ],
)
def test_an_encoder_that_a_library_lacks_is_refused(export, kind, message):
    assert message in export(run_of(PixelViT(size=4)), kind, status=2).err


def test_without_the_onnx_extra_the_install_command_is_given(export, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    error = export(run_of(PixelViT(size=4)), "onnx", status=2).err
    assert 'pip install "onnx>=' in error
    assert '"onnxruntime>=' in error


@pytest.mark.slow
def test_onnx(export, run):
    onnxruntime = pytest.importorskip("onnxruntime")
    export(run, "onnx")
    (found,) = onnxruntime.InferenceSession("out/model.onnx").run(["stride16"], {"images": IMAGES[:1].numpy()})
    torch.testing.assert_close(torch.from_numpy(found), resnet_map(resnet(1), IMAGES[:1], OWN, stage=3), **CLOSE)


@pytest.mark.slow
def test_timm_needs_no_dclfw(export, run):
    export(run, "timm")
    load = "model = timm.create_model('local-dir:out', pretrained=True, num_classes=5)"
    spawn(
        "-c",
        f"import sys; sys.modules['dclfw'] = None; import timm, torch; {load}; torch.save(model.conv1.weight, 'w')",
    )
    assert torch.equal(torch.load("w"), resnet(1).conv1.weight)


@pytest.fixture
def in_detectron2():
    """What a stock detector of real detectron2 computes from the export in ``out``, and the image that it saw."""
    python = os.environ.get("DCLFW_TEST_DETECTRON2")
    if not python:
        pytest.skip("DCLFW_TEST_DETECTRON2 does not name the Python of an environment with detectron2")

    def compute(detector):
        pixels = (255 * IMAGES[0]).byte()
        torchvision.transforms.functional.to_pil_image(pixels).save("image.png")
        script = REPO / "tests/helpers/in_detectron2.py"
        command = [python, script, detector, "out/detectron2.yaml", "image.png", "found.pt"]
        subprocess.run(command, check=True, timeout=280)
        return torch.load("found.pt"), pixels[None] / 255

    return compute


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * float(expected.abs().max()))


@pytest.mark.slow
def test_real_detectron2_c4(export, in_detectron2):
    model = SpectralContrast(Encoder("resnet50", mean=OWN[0], std=OWN[1]))
    model.encoder.model.load_state_dict(resnet(1, "resnet50").state_dict())
    export(write_run(Path("run"), model), "detectron2")
    found, images = in_detectron2("PascalVOC-Detection/faster_rcnn_R_50_C4.yaml")
    for stage in (3, 4):
        assert_same(found[f"res{stage + 1}"], resnet_map(resnet(1, "resnet50"), images, OWN, stage))


@pytest.mark.slow
@torch.no_grad()
def test_real_detectron2_fpn_and_box_head(export, in_detectron2):
    model = soco_model()
    export(write_run(Path("run"), model), "detectron2")
    found, images = in_detectron2("COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml")
    pyramid = model.encoder.pyramid(tuple(resnet_map(resnet(1), images, OWN, stage) for stage in (1, 2, 3, 4)))
    for level, expected in enumerate(pyramid, 2):
        assert_same(found[f"p{level}"], expected)
    head = model.terms["main"].sampler
    assert_same(found["box_head"], head.fc(head.convs(pyramid[0][:, :, :7, :7]).flatten(1)).relu())
