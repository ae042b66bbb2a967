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
from dclfw.weights.renaming import fitted_to, with_resnet_names
from weight_files import named, resnet

IMAGES = torch.rand(1, 3, 56, 56, generator=torch.Generator().manual_seed(0))
INPUTS = torchvision.transforms.functional.normalize(IMAGES, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)


def dinov2_teacher(registers, **options):
    """Save a ViT as the DINOv2 repository would, with its blocks in chunks. Return it, and its patches' features."""
    source = timm.create_model("vit_small_patch14_dinov2", img_size=56, init_values=0.1, **options).eval()
    # The repository's ViT adds positions to the class token and the patches, and then puts the registers in between.
    extra = torch.randn(1, registers, source.embed_dim)
    tokens = source._pos_embed(source.patch_embed(INPUTS))
    expected = source.norm(source.blocks(torch.cat([tokens[:, :1], extra, tokens[:, 1:]], dim=1)))[:, -16:]

    state = {**source.state_dict(), "mask_token": torch.zeros(1, source.embed_dim)}
    if registers:
        state["register_tokens"] = extra
    chunked = {re.sub(r"^blocks\.(\d+)", lambda m: f"blocks.{int(m[1]) // 3}.{m[1]}", key): state[key] for key in state}
    torch.save({"teacher": {f"backbone.{key}": value for key, value in chunked.items()}}, "teacher.pth")
    return source, expected


@pytest.mark.slow
@pytest.mark.parametrize("registers", [0, 4])
def test_the_architecture_of_a_dinov2_teacher_is_told_from_its_shapes(registers):
    _, expected = dinov2_teacher(registers)
    torch.testing.assert_close(load_backbone("teacher.pth")(IMAGES).flatten(2).mT, expected)


@pytest.mark.parametrize(("registers", "name"), [(0, "vit_small_patch14_dinov2"), (4, "vit_small_patch14_reg4_dinov2")])
def test_a_dinov2_teacher_with_chunked_blocks(registers, name):
    small = {"embed_dim": 48, "depth": 4}
    source, expected = dinov2_teacher(registers, **small)
    encoder = Encoder(name, options={"img_size": 56, **small}).eval()
    load_into(encoder, "teacher.pth")
    torch.testing.assert_close(encoder.feature_map(IMAGES).flatten(2).mT, expected)

    larger = Encoder(name, options={"img_size": 112, **small})
    load_into(larger, "teacher.pth")
    corners = [model.pos_embed[0, -1] for model in (larger.model, source)]
    assert torch.cosine_similarity(*corners, dim=0) > 0.95


def test_a_resnet_in_a_sequential():
    children = list(resnet(1).children())[:-2]
    torch.save({"state_dict": named("backbone.", nn.Sequential(*children))}, "w.ckpt")
    torch.testing.assert_close(load_backbone("w.ckpt")(IMAGES), nn.Sequential(*children)(INPUTS), atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize("end", [None, -1, -2], ids=["with its classifier", "with its pooling", "bare"])
def test_a_sequentials_numbers_become_the_names_of_a_resnets_backbone(end):
    with torch.device("meta"):
        network = torchvision.models.resnet18()
    numbered = nn.Sequential(*list(network.children())[:end]).state_dict()
    backbone = [key for key in network.state_dict() if not key.startswith("fc.")]
    assert list(with_resnet_names(numbered)) == backbone
    assert list(fitted_to(network, numbered))[: len(backbone)] == backbone


def test_any_named_architecture_in_a_sequential():
    source = timm.create_model("test_efficientnet").eval()
    torch.save(nn.Sequential(*source.children()).state_dict(), "w.pth")
    expected = source.forward_intermediates(INPUTS, intermediates_only=True)[-1]
    torch.testing.assert_close(load_backbone("w.pth", arch="test_efficientnet")(IMAGES), expected)


def test_a_grid_that_is_not_square_keeps_its_positions():
    source = Encoder("test_vit", options={"img_size": (32, 128)})
    runs.export(source, format="timm", out="out")
    assert torch.equal(load_backbone("out").encoder.model.pos_embed, source.model.pos_embed)
