import pytest
import timm
import torch

from dclfw import Encoder, UserError, View
from dclfw.encoders.calibration import calibrated_batchnorm

SMALL_VIT = {"depth": 2, "embed_dim": 16, "num_heads": 2}


def view(size):
    return View(torch.rand(2, 3, size, size), torch.tensor([[0.0, 0, 1, 1]] * 2))


@pytest.mark.parametrize(
    ("name", "options", "stride", "size", "side"),
    [
        ("test_resnet", {}, None, 64, 2),
        ("test_resnet", {}, 16, 64, 4),
        ("resnet10t", {"channels": (8, 8, 8, 8)}, 32, 64, 2),
        ("convnext_atto", {}, None, 64, 2),
        ("mobilenetv3_small_050", {}, 8, 64, 8),
        ("vit_tiny_patch16_224", SMALL_VIT, None, 48, 3),
        ("swin_tiny_patch4_window7_224", {"embed_dim": 12, "depths": (1, 1, 1, 1)}, None, 96, 3),
        ("densenet121", {"block_config": (1, 1, 1, 1)}, None, 64, 2),
    ],
)
def test_any_timm_model_gives_maps_and_trains_exactly_what_it_uses(name, options, stride, size, side):
    encoder = Encoder(name, stride=stride, options=options)
    encoding = encoder(view(size))
    assert encoding.maps[-1].shape == (2, encoder.channels[-1], side, side)
    assert encoding.pooled.shape == (2, encoder.channels[-1])
    trained = {name for name, parameter in encoder.named_parameters() if parameter.requires_grad}
    encoder.requires_grad_(True)(view(size)).maps[-1].sum().backward()
    assert trained == {name for name, parameter in encoder.named_parameters() if parameter.grad is not None}


def test_features_are_timms_own_on_imagenet_normalized_images():
    narrow, inputs = {"channels": (8, 16, 24, 32)}, view(64)
    encoder = Encoder("resnet18", options=narrow).eval()
    plain = timm.create_model("resnet18", num_classes=0, **narrow).eval()
    plain.load_state_dict(encoder.model.state_dict())
    mean, std = (torch.tensor(values)[:, None, None] for values in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    torch.testing.assert_close(encoder(inputs).maps[-1], plain.forward_features((inputs.images - mean) / std))
    assert encoder.feature_map(inputs.images).shape == (2, 24, 4, 4)


def test_a_transformers_pooled_feature_is_its_class_token():
    encoder, inputs = Encoder("vit_tiny_patch16_224", mean=[0], std=[1], options=SMALL_VIT), view(32)
    torch.testing.assert_close(encoder(inputs).pooled, encoder.model(inputs.images))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "resnet81"}, "Did you mean 'resnet"),
        ({"stride": 12}, r"strides are \[2, 4, 8, 16, 32\]"),
        ({"options": {"depht": 2}}, "depht"),
        ({"mean": [0, 0]}, "2 values for 3"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(UserError, match=message):
        Encoder(**{"name": "test_resnet", **arguments})


def test_calibration_is_undone_and_spares_trained_layers():
    network, inputs = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.BatchNorm1d(2)), torch.randn(2, 50, 2) + 3
    network[1].running_mean += 1
    before = {key: value.clone() for key, value in network.state_dict().items()}
    with calibrated_batchnorm(network, lambda: [network(batch) for batch in inputs]):
        torch.testing.assert_close(network[0].running_mean, inputs.mean(dim=(0, 1)))
        assert network[1].running_mean.tolist() == [1, 1]
    torch.testing.assert_close(network.state_dict(), before)
    assert (network[0].momentum, network[1].training) == (0.1, True)


@pytest.mark.slow
def test_pretrained_weights_are_loaded():
    try:
        expected = timm.create_model("resnet18.a1_in1k", pretrained=True).conv1.weight
    except Exception as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    assert torch.equal(Encoder("resnet18.a1_in1k", pretrained=True).model.conv1.weight, expected)
