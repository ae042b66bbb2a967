"""What the layers of timm, transformers and torchvision need from a student and from its teacher."""

import pytest
import torch
import transformers
from torchvision.models import SwinTransformer

from dclfw import Encoder, FineTuning, ModuleEncoder, load_backbone

VIT = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1, "intermediate_size": 8, "image_size": 32}


def hub_encoder(kind, **settings):
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings)).save_pretrained("model")
    return load_backbone("model").encoder


def torchvision_swin():
    return ModuleEncoder(SwinTransformer([4, 4], 8, [2], [1], [2, 2], stochastic_depth_prob=0.5).features, size=64)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Encoder("test_vit", options={"drop_path_rate": 0.5, "proj_drop_rate": 0.5}),
        lambda: hub_encoder("beit", **VIT, drop_path_rate=0.5),
        lambda: hub_encoder("vit", **VIT, hidden_dropout_prob=0.5),
        torchvision_swin,
    ],
)
def test_a_teacher_drops_nothing_and_its_student_does(make):
    student = make().train()
    teacher = student.as_teacher()
    images = torch.rand(16, 3, 32, 32)
    assert not torch.equal(student.feature_map(images), student.feature_map(images))
    torch.testing.assert_close(teacher.feature_map(images), student.eval().feature_map(images))


@pytest.mark.parametrize(
    ("make", "trains_qkv"),
    [
        (lambda: Encoder("eva02_tiny_patch14_224", options={"depth": 1, "img_size": 28}), True),
        (lambda: Encoder("beit_base_patch16_224", options={"depth": 1, "embed_dim": 24, "img_size": 32}), True),
        (lambda: Encoder("swinv2_tiny_window8_256", options={"depths": (1, 1), "embed_dim": 6, "img_size": 64}), True),
        (torchvision_swin, False),  # which reads its attention's weights, and cannot be told to call the layers
    ],
)
def test_every_adapter_that_trains_gets_a_gradient(make, trains_qkv):
    encoder = make().eval()
    images = torch.rand(1, 3, *encoder.input_size)
    before = encoder.feature_map(images)
    FineTuning(lora_rank=2).apply(encoder, None, [-1])
    after = encoder.eval().feature_map(images)
    torch.testing.assert_close(after, before)
    after.square().sum().backward()
    trained = {name: parameter for name, parameter in encoder.named_parameters() if parameter.requires_grad}
    assert trained
    assert [name for name, parameter in trained.items() if parameter.grad is None] == []
    assert any("qkv.lora_B" in name for name in trained) == trains_qkv


def test_a_swin_gives_its_models_own_last_map_also_after_an_image_that_is_smaller_than_its_window():
    encoder = hub_encoder("swin", embed_dim=6, depths=[1, 1, 2, 2], num_heads=[1] * 4, initializer_range=0.5)
    assert encoder.feature_map(torch.rand(1, 3, 64, 96), stride=32).shape[2:] == (2, 3)
    images = torch.rand(1, 3, 224, 224)
    expected = transformers.AutoModel.from_pretrained("model")(encoder.standardize(images)).last_hidden_state
    torch.testing.assert_close(encoder.feature_map(images, stride=32).flatten(2).mT, expected)
