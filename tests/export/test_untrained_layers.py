"""No library computes with weights that a run has not trained."""

import copy
from pathlib import Path

import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

from dclfw import MLP, Encoder, OverlapSampler, SpectralContrast, TransformersEncoder, load_backbone, runs
from dclfw.weights.load import load_into
from hub_models import standardized, write_model
from weight_files import run_of, scrambled, write_run

IMAGES = torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))


def in_timm(model, out="out"):
    runs.export(model, format="timm", out=out)
    return timm.create_model(f"local-dir:{out}", pretrained=True).eval()


@pytest.mark.parametrize("stride", [8, 16])
def test_a_resnet_ends_at_its_last_trained_stage(stride):
    run = run_of(Encoder("test_resnet", stride=stride))
    backbone, model = load_backbone(run), in_timm(run)
    images, expected = backbone.encoder.standardize(IMAGES), backbone(IMAGES)
    assert not [key for key in load_file("out/model.safetensors") if key.startswith("layer4")]
    torch.testing.assert_close(model.forward_features(images), expected)
    torch.testing.assert_close(transformers.AutoModel.from_pretrained("out")(images).last_hidden_state, expected)
    assert timm.create_model("local-dir:out", pretrained=True, num_classes=5)(images).shape == (2, 5)
    for again in ("out", "local-dir:out", runs.export("out", format="transformers", out="again")):
        torch.testing.assert_close(load_backbone(again)(IMAGES), expected)


@pytest.mark.parametrize(
    ("name", "stride", "untrained"),
    [("test_convnext", 16, ("stages.3", "head")), ("test_efficientnet", None, ("conv_head", "bn2"))],
)
def test_other_families_give_the_same_output_whatever_their_untrained_layers_held(name, stride, untrained):
    encoder = scrambled(Encoder(name, stride=stride), 0)
    other = copy.deepcopy(encoder)
    for key, parameter in other.model.named_parameters():
        if key.startswith(untrained):
            parameter.data.normal_()
    first, second = in_timm(encoder, "a"), in_timm(other, "b")
    output = first(IMAGES)
    assert torch.equal(output, second(IMAGES))
    assert not torch.allclose(output[0], output[1])

    optimizer = torch.optim.SGD(first.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        (first(IMAGES) * torch.randn_like(output)).sum().backward()
        optimizer.step()
    assert all(parameter.grad.any() for parameter in first.parameters()), "all of it can be fine-tuned"


def test_a_stage_that_no_term_read_is_not_trained():
    model = SpectralContrast(Encoder("test_resnet"), sampler=OverlapSampler(stride=16), projector=MLP(4))
    run = write_run(Path("run"), scrambled(model, 0))
    expected = model.encoder.feature_map(IMAGES, 16)
    torch.testing.assert_close(load_backbone(run)(IMAGES), expected)
    torch.testing.assert_close(in_timm(run).forward_features(model.encoder.standardize(IMAGES)), expected)


@pytest.mark.parametrize("exported", [False, True])
def test_a_deeper_encoder_begins_by_handing_the_trained_features_on(exported):
    source = Encoder("resnet10t", stride=16, zero_init_last=False)
    start = write_run(Path("run"), SpectralContrast(source, projector=MLP(4)))
    deeper = Encoder("resnet10t")
    assert "handing" in load_into(deeper, runs.export(start, format="timm", out="out") if exported else start)
    expected = torch.nn.functional.avg_pool2d(source.eval().feature_map(IMAGES, 16), 2).repeat(1, 2, 1, 1)
    torch.testing.assert_close(deeper.eval().feature_map(IMAGES, 32), expected, rtol=1e-3, atol=1e-3)


def test_a_pretrained_stage_is_a_start_but_no_export():
    source = Encoder("test_resnet", stride=16)
    source.pretrained = True
    run = write_run(Path("run"), SpectralContrast(source, projector=MLP(4)))
    deeper = Encoder("test_resnet")
    load_into(deeper, run)
    torch.testing.assert_close(deeper.state_dict(), source.state_dict())
    assert len(in_timm(run).layer4) == 0


@pytest.mark.parametrize("kind", ["resnet", "convnext"])
def test_a_hugging_face_model_gets_a_config_with_fewer_stages(kind):
    model = write_model(Path("m"), kind)
    runs.export(TransformersEncoder("m", pretrained=True, stride=16), format="transformers", out="out")
    images = standardized(IMAGES)
    expected = model(images, output_hidden_states=True).hidden_states[-2]
    torch.testing.assert_close(transformers.AutoModel.from_pretrained("out")(images).last_hidden_state, expected)
    backbone = transformers.AutoBackbone.from_config(transformers.AutoConfig.from_pretrained("out"))
    assert backbone(images).feature_maps[-1].shape == expected.shape
    torch.testing.assert_close(load_backbone("out")(IMAGES), expected)


def test_a_pooler_that_the_download_lacked_is_not_random():
    write_model(Path("m"), "vit")
    weights = {key: value for key, value in load_file("m/model.safetensors").items() if "pooler" not in key}
    save_file(weights, "m/model.safetensors", {"format": "pt"})
    runs.export("m", format="transformers", out="out")
    output = transformers.AutoModel.from_pretrained("out")(IMAGES[..., :32, :32])
    torch.testing.assert_close(output.pooler_output, output.last_hidden_state[:, 0].tanh())
