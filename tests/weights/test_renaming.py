"""Checkpoints in the DINOv2 repository's layouts, and those of a network wrapped in nn.Sequential."""

import re

import pytest
import timm
import torch
import torchvision
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

from dclfw import Encoder, load_backbone, runs
from dclfw.weights.load import load_into

IMAGES = torch.rand(1, 3, 56, 56, generator=torch.Generator().manual_seed(0))
INPUTS = torchvision.transforms.functional.normalize(IMAGES, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)


@pytest.mark.parametrize("registers", [0, 4])
def test_a_dinov2_teacher_with_chunked_blocks(registers):
    # The repository's ViT adds positions to the class token and the patches, and then puts the registers in between.
    source = timm.create_model("vit_small_patch14_dinov2", img_size=56, init_values=0.1).eval()
    extra = torch.randn(1, registers, 384)
    tokens = source._pos_embed(source.patch_embed(INPUTS))
    expected = source.norm(source.blocks(torch.cat([tokens[:, :1], extra, tokens[:, 1:]], dim=1)))[:, -16:]

    state = {
        **source.state_dict(),
        "mask_token": torch.zeros(1, 384),
        **({"register_tokens": extra} if registers else {}),
    }
    chunked = {re.sub(r"^blocks\.(\d+)", lambda m: f"blocks.{int(m[1]) // 3}.{m[1]}", key): state[key] for key in state}
    torch.save({"teacher": {f"backbone.{key}": value for key, value in chunked.items()}}, "teacher.pth")
    name = f"vit_small_patch14{'_reg4' * bool(registers)}_dinov2"
    torch.testing.assert_close(
        load_backbone("teacher.pth", arch=name if registers else None)(IMAGES).flatten(2).mT, expected
    )

    larger = Encoder(name, options={"img_size": 112})
    load_into(larger, "teacher.pth")
    corners = [model.pos_embed[0, -1] for model in (larger.model, source)]
    assert torch.cosine_similarity(*corners, dim=0) > 0.95


@pytest.mark.parametrize("end", [None, -1, -2], ids=["with its classifier", "with its pooling", "bare"])
def test_a_resnet_in_a_sequential(end):
    children = list(torchvision.models.resnet18().eval().children())
    torch.save({"state_dict": nn.ModuleDict({"backbone": nn.Sequential(*children[:end])}).state_dict()}, "w.ckpt")
    torch.testing.assert_close(
        load_backbone("w.ckpt")(IMAGES), nn.Sequential(*children[:-2])(INPUTS), atol=1e-4, rtol=1e-4
    )


def test_any_named_architecture_in_a_sequential():
    source = timm.create_model("test_efficientnet").eval()
    torch.save(nn.Sequential(*source.children()).state_dict(), "w.pth")
    expected = source.forward_intermediates(INPUTS, intermediates_only=True)[-1]
    torch.testing.assert_close(load_backbone("w.pth", arch="test_efficientnet")(IMAGES), expected)


def test_a_grid_that_is_not_square_keeps_its_positions():
    source = Encoder("test_vit", options={"img_size": (32, 128)})
    runs.export(source, format="timm", out="out")
    assert torch.equal(load_backbone("out").encoder.model.pos_embed, source.model.pos_embed)
