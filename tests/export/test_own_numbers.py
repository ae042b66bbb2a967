"""An export of a model with a value range takes the files' own numbers."""

import math
import resource
import signal
from pathlib import Path

import pytest
import timm
import torch
import transformers
import yaml
from PIL import Image

from dclfw import Encoder, TransformersEncoder, UserError, load_backbone, runs
from dclfw.core.pixel_values import Values
from hub_models import write_model
from weight_files import scrambled

RANGES = Values(((100.0, 4000.0), (-50.0, 50.0), (0.0, 0.3)), nodata=-9999.0)
LOW, HIGH = torch.tensor(RANGES.range).T[..., None, None]
PIXELS = torch.rand(2, 3, 56, 56, generator=torch.Generator().manual_seed(0))
NUMBERS = LOW + PIXELS * (HIGH - LOW)
CLOSE = {"rtol": 1e-3, "atol": 1e-3}


def with_values(encoder, values=RANGES):
    encoder.values = values
    return scrambled(encoder, 0)


def test_timms_config_and_the_printed_line():
    encoder = with_values(Encoder("test_resnet"))
    result = runs.export(encoder, format="timm", out="out")
    model = timm.create_model("local-dir:out", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    mean, std = torch.tensor([config["mean"], config["std"]])[..., None, None]
    expected = encoder.feature_map(PIXELS, 32)
    torch.testing.assert_close(model.forward_features((NUMBERS - mean) / std), expected, **CLOSE)

    names = {"torch": torch, "numbers": 2 * NUMBERS}
    (line,) = [line for line in result.summary if line.startswith("Prepare: ")]
    exec(line.removeprefix("Prepare: "), names)
    torch.testing.assert_close(model.forward_features(names["images"]), load_backbone(encoder)(2 * NUMBERS), **CLOSE)

    Path("out/dclfw_timm.json").unlink()  # as on a hub
    torch.testing.assert_close(load_backbone("out")(NUMBERS), expected, **CLOSE)


def test_the_processor_of_transformers():
    write_model(Path("m"))
    encoder = with_values(TransformersEncoder("m", pretrained=True))
    runs.export(encoder, format="transformers", out="out")
    inputs = transformers.AutoImageProcessor.from_pretrained("out")(NUMBERS, return_tensors="pt")
    torch.testing.assert_close(inputs["pixel_values"], encoder.standardize(PIXELS), **CLOSE)
    torch.testing.assert_close(load_backbone("out")(NUMBERS), encoder.feature_map(PIXELS), **CLOSE)


@pytest.mark.parametrize("kind", ["timm", "transformers"])
def test_a_librarys_own_transform_of_8_bit_files_with_a_range(kind):
    values = Values(((40.0, 180.0),), eight_bit=True, white=255)
    picture = Image.fromarray((40 + 140 * PIXELS[0]).byte().permute(1, 2, 0).numpy())
    if kind == "timm":
        encoder = with_values(Encoder("test_vit", options={"img_size": 56, "patch_size": 8, "depth": 1}), values)
        runs.export(encoder, format=kind, out="out")
        config = timm.data.resolve_model_data_config(timm.create_model("local-dir:out"))
        found = timm.data.create_transform(**config)(picture)[None]
    else:
        write_model(Path("m"))
        encoder = with_values(TransformersEncoder("m", pretrained=True), values)
        runs.export(encoder, format=kind, out="out")
        found = transformers.AutoImageProcessor.from_pretrained("out")(picture, return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(found, encoder.standardize((140 * PIXELS[:1]).floor() / 140), **CLOSE)
    Path(f"out/dclfw_{kind}.json").unlink()
    torch.testing.assert_close(load_backbone("out")(picture), load_backbone(encoder)(picture), **CLOSE)


@pytest.mark.slow
def test_detectron2s_config():
    encoder = with_values(Encoder("resnet18"), Values(white=65535))
    runs.export(encoder, format="detectron2", out="out")
    config = yaml.safe_load(Path("out/detectron2.yaml").read_text())["MODEL"]
    assert config["PIXEL_MEAN"] == pytest.approx([65535 * mean for mean in (0.485, 0.456, 0.406)])


@pytest.mark.slow
@pytest.mark.parametrize("values", [RANGES, Values(nodata=-9999.0, white=4000)])
def test_onnx_takes_the_same_numbers_as_load_backbone(values):
    onnxruntime = pytest.importorskip("onnxruntime")
    encoder = with_values(Encoder("test_resnet", stride=8), values)
    runs.export(encoder, format="onnx", out="out")
    numbers = 1.5 * NUMBERS
    numbers[0, 1, :9] = -9999
    numbers[1, 2, 20:] = math.nan
    numbers[1, 0, 3] = math.inf
    (found,) = onnxruntime.InferenceSession("out/model.onnx").run(["stride8"], {"images": numbers.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), load_backbone(encoder)(numbers), **CLOSE)


@pytest.mark.parametrize(
    "kind", ["timm", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("onnx", "torchvision", "detectron2"))]
)
def test_a_full_disk_leaves_nothing(kind):
    encoder = Encoder("test_resnet" if kind in ("timm", "onnx") else "resnet18")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"Cannot write.*too large"):
            runs.export(encoder, format=kind, out="new/out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not Path("new").exists()
