"""One ONNX file gives the numbers of ``load_backbone`` at any size, or refuses all sizes but one."""

import itertools
from pathlib import Path

import pytest
import torch
from timm.layers.padding import get_same_padding
from torch import nn

from dclfw import Encoder, TransformersEncoder, load_backbone, runs
from dclfw.export.tracing import same_padding
from hub_models import write_model
from weight_files import scrambled

onnxruntime = pytest.importorskip("onnxruntime")

# 35 and 49 are 2.5 and 3.5 patches of 14 pixels, and 40 and 24 are such halves of 16.
ANY_SHAPES = [(1, 56, 56), (1, 32, 32), (4, 35, 49), (2, 40, 24), (1, 5, 150)]


def exported(encoder):
    result = runs.export(encoder, format="onnx", out="out")
    return result, onnxruntime.InferenceSession("out/model.onnx")


def assert_same(session, encoder, shapes):
    for count, *size in shapes:
        images = torch.rand(count, 3, *size, generator=torch.Generator().manual_seed(1))
        found = torch.from_numpy(session.run(None, {"images": images.numpy()})[-1])
        torch.testing.assert_close(found, load_backbone(encoder)(images), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "kind", ["dinov2_with_registers", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("vit", "dinov2"))]
)
def test_a_hugging_face_vit(kind):
    write_model(Path("m"), kind)
    encoder = scrambled(TransformersEncoder("m", pretrained=True), 0)
    result, session = exported(encoder)
    assert result.details["input"]["size"] is None
    assert_same(session, encoder, ANY_SHAPES)


@pytest.mark.slow
@pytest.mark.parametrize(("patch", "shapes"), [(14, ANY_SHAPES), (16, [(1, 112, 112), (4, 16, 160), (1, 48, 32)])])
def test_a_timm_vit(patch, shapes):
    encoder = scrambled(Encoder("test_vit", options={"img_size": 112, "patch_size": patch, "depth": 1}), 0)
    assert_same(exported(encoder)[1], encoder, shapes)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 8, 8)

    def forward(self, images):
        maps = self.conv(images)
        return maps if images.shape[2] > 64 else -maps


@pytest.mark.slow
def test_a_network_that_branches_on_the_size_takes_only_its_own():
    network = Branching()
    result, session = exported(network)
    assert any("images of 224 x 224" in line for line in result.summary)
    assert_same(session, network, [(1, 224, 224)])
    with pytest.raises(Exception, match="invalid dimensions"):
        assert_same(session, network, [(1, 32, 32)])


def test_the_padding_that_is_traced_is_timms():
    for arguments in itertools.product(range(1, 12), (1, 2, 3, 7), (1, 2, 4), (1, 2)):
        assert same_padding(*arguments) == get_same_padding(*arguments)
