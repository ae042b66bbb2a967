"""A user's own network as the encoder."""

import runpy
from pathlib import Path

import pytest
import timm
import torch
import torchvision
from torch import nn
from torchvision.models.feature_extraction import create_feature_extractor
from torchvision.models.resnet import BasicBlock, ResNet

import dclfw
from dclfw import ModuleEncoder, UserError, runs
from dclfw.core import blueprint
from support import spawn, weights

SETTINGS = {
    **{"vars.view": 32, "data.batch_size": 4, "data.epoch_size": 8, "data.probe_size": (64, 64)},
    **{"trainer.max_epochs": 1, "wandb.mode": "disabled", "pictures.every_n_epochs": 0, "model.optimizer": "AdamW"},
    "trainer.num_sanity_val_steps": 0,
}
NO_PROBE = {**SETTINGS, "probe.every_n_epochs": 0}
MEAN, STD = (torch.tensor(values).view(3, 1, 1) for values in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
PLUGIN = """
from torch import nn

class Mine(nn.Module):
    def __init__(self, width: int = 4):
        super().__init__()
        self.conv, self.gain = nn.Conv2d(3, width, 8, 8), 2.0

    def forward(self, images):
        return self.gain * self.conv(images)
"""


def sequential():
    return nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), nn.Conv2d(8, 6, 2, 2))


class Shaped(nn.Module):
    """Has maps of strides 4 and 8 on separate branches, and returns them through ``form``."""

    def __init__(self, form):
        super().__init__()
        self.fine, self.coarse, self.form = nn.Conv2d(3, 5, 4, 4), nn.Conv2d(3, 7, 8, 8), form

    def forward(self, images):
        return self.form(self.fine(images), self.coarse(images))


def tokens(maps, extra):
    rows = maps.flatten(2).mT
    return torch.cat([rows[:, :1].expand(-1, extra, -1) + 1, rows], dim=1)


@pytest.mark.parametrize(
    ("form", "strides"),
    [
        (lambda fine, coarse: coarse, (8,)),
        (lambda fine, coarse: [fine, coarse], (4, 8)),
        (lambda fine, coarse: {"top": coarse, "logits": coarse.mean(dim=(2, 3)), "low": fine}, (4, 8)),
        (lambda fine, coarse: coarse.permute(0, 2, 3, 1), (8,)),
        (lambda fine, coarse: tokens(coarse, 0), (8,)),
        (lambda fine, coarse: tokens(coarse, 5), (8,)),
        (lambda fine, coarse: coarse.mean(dim=(2, 3)), (4, 8)),
    ],
    ids=["map", "list", "dict", "channels last", "tokens", "tokens after registers", "classifier"],
)
def test_every_form_of_output_gives_the_same_maps(form, strides):
    network, images = Shaped(form), torch.rand(2, 3, 32, 48)
    encoder = ModuleEncoder(network)
    layers = [{4: network.fine, 8: network.coarse}[stride] for stride in strides]
    assert (encoder.strides, encoder.channels) == (strides, tuple(layer.out_channels for layer in layers))
    maps = encoder(dclfw.View(images, torch.zeros(2, 4))).maps
    torch.testing.assert_close(maps, tuple(layer((images - MEAN) / STD) for layer in layers))


def test_only_what_a_term_reads_and_the_user_has_not_frozen_is_trained():
    for level, trained in ((-1, {"coarse.weight"}), (-2, {"fine.weight", "fine.bias"})):
        network = Shaped(lambda *maps: maps)
        network.coarse.bias.requires_grad_(False)
        dclfw.MSEContrast(network, sampler=dclfw.OverlapSampler(level=level))
        assert {name for name, parameter in network.named_parameters() if parameter.requires_grad} == trained


def test_a_network_of_one_size_is_probed_at_that_size():
    network = timm.create_model("test_vit", img_size=64, dynamic_img_size=False).eval()
    encoder, images = ModuleEncoder(network).eval(), torch.rand(2, 3, 64, 64)
    expected = network.forward_features((images - 0.5) / 0.5)[:, 1:].mT.unflatten(2, (4, 4))
    torch.testing.assert_close(encoder.feature_map(images), expected)
    assert encoder.feature_map(torch.rand(1, 3, 48, 80)).shape[2:] == (4, 4)


@pytest.mark.parametrize(
    "make", [sequential, pytest.param(lambda: ResNet(BasicBlock, [1, 1, 1, 1]), marks=pytest.mark.slow)]
)
def test_a_network_trains_resumes_evaluates_and_comes_back(make, masked_folder):
    network, data = make(), {"data.root": masked_folder}
    first = next(network.parameters()).detach().clone()
    runs.fit("folder", {**SETTINGS, **data, "model.encoder": network}, "a")
    assert not torch.equal(next(network.parameters()), first)
    network = make()
    run = runs.fit("folder", {**SETTINGS, **data, "model.encoder": network, "trainer.max_epochs": 2}, "a")
    assert (sorted(run.history), run.unrecorded) == ([0, 1], {"model.encoder": type(network).__name__})

    images = torch.rand(2, 3, 64, 96)
    trunk = network if make is sequential else nn.Sequential(*list(network.children())[:-2])
    torch.testing.assert_close(dclfw.load_backbone(run)(images), trunk.eval()((images - MEAN) / STD))
    again = dclfw.DenseContrast.load_from_checkpoint("a/checkpoints/last.ckpt")
    torch.testing.assert_close(dict(again.state_dict()), dict(weights("a")), rtol=0, atol=0)
    scored = runs.evaluate(run, {**data, "data.probe_size": (64, 64)})
    assert scored.metrics["probe/miou"] == pytest.approx(run.metrics["probe/miou"], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["torchvision", "timm", "detectron2", "onnx"])
def test_torchvisions_resnet_is_exported(kind):
    assert runs.export(torchvision.models.resnet18(), format=kind, out="out").details["architecture"] == "resnet18"


def test_a_class_of_the_users_is_used_only_once_they_have_named_it(cli, masked_folder, monkeypatch):
    Path("mine.py").write_text(PLUGIN)
    overrides = {"plugins": "mine.py", "model.encoder": "Mine", "model.encoder.width": 6, "data.root": masked_folder}
    run = runs.fit("folder", SETTINGS | overrides, "a")
    monkeypatch.setattr(blueprint, "_own_classes", {})  # as in a new process
    flags = ("a", "--data.root", masked_folder, "--data.probe_size", "[64,64]")
    assert "--plugins" in cli("evaluate", *flags, status=2).err
    assert f"{run.metrics['probe/miou']:.4f}" in cli("evaluate", *flags, "--plugins", "mine.py").out


def test_a_network_that_cannot_be_described_comes_back_through_arch(caplog):
    network, images = create_feature_extractor(sequential(), ["0", "2"]), torch.rand(2, 3, 32, 32)
    network(images)  # which gives BatchNorm statistics
    checkpoint_of(network, "a.ckpt")
    assert "arch=" in caplog.text
    with pytest.raises(UserError, match="arch=network"):
        dclfw.load_backbone("a.ckpt")
    backbone = dclfw.load_backbone("a.ckpt", arch=create_feature_extractor(sequential(), ["0", "2"]))
    torch.testing.assert_close(backbone(images), network.eval()((images - MEAN) / STD)["2"])


@pytest.mark.parametrize(
    "layer", ["torch.nn.parallel.data_parallel.DataParallel", "pathlib.Path", "torch.nn.modules.x.Y"]
)
def test_a_blueprint_names_only_trusted_layers(layer):
    with pytest.raises(UserError, match="never import code"):
        blueprint.from_blueprint({**blueprint.blueprint_of(nn.ReLU()), "layer": layer})


def test_a_network_without_a_map_is_refused_with_the_remedy():
    with pytest.raises(UserError, match=r"cannot be an encoder.*ModuleEncoder\(network, size"):
        dclfw.SpectralContrast(nn.Sequential(nn.Flatten(), nn.Linear(5, 2)))


def checkpoint_of(network, path):
    model = dclfw.MSEContrast(network, projector=dclfw.MLP(2))
    checkpoint = {"state_dict": model.state_dict()}
    model.on_save_checkpoint(checkpoint)
    torch.save(checkpoint, path)
    return model.eval()


def test_two_classes_of_one_name_stay_apart():
    images, models = torch.rand(1, 3, 32, 32), {}
    for file, gain in (("first", "2.0 *"), ("second", "-")):
        Path(f"{file}.py").write_text(PLUGIN.replace("self.gain *", gain))
        models[file] = checkpoint_of(runpy.run_path(f"{file}.py", run_name=file)["Mine"](), f"{file}.ckpt")
    for file, model in models.items():
        torch.testing.assert_close(dclfw.load_backbone(f"{file}.ckpt")(images), model.feature_map(images))


def test_what_dclfw_froze_trains_again_in_the_next_model():
    network = Shaped(lambda *maps: maps)
    dclfw.MSEContrast(ModuleEncoder(network, stride=4))
    assert not network.coarse.weight.requires_grad
    dclfw.MSEContrast(network)
    assert (network.fine.weight.requires_grad, network.coarse.weight.requires_grad) == (False, True)


def test_a_branch_that_runs_only_in_training_does_not_shift_the_maps():
    class Auxiliary(Shaped):
        def forward(self, images):
            extra = self.fine(images) if self.training else 0
            return self.coarse(images).mean(dim=(2, 3)) + torch.as_tensor(extra).sum()

    network, images = Auxiliary(None), torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(
        ModuleEncoder(network).train().feature_map(images), network.coarse((images - MEAN) / STD)
    )


def test_a_loaded_backbone_is_an_encoder_and_inspect_leaves_it_alone(masked_folder):
    images = torch.rand(2, 3, 32, 32)
    expected = checkpoint_of(sequential(), "a.ckpt").feature_map(images)
    backbone = dclfw.load_backbone("a.ckpt")
    torch.testing.assert_close(dclfw.MSEContrast(backbone).eval().feature_map(images), expected)
    overrides = {**NO_PROBE, "data.root": masked_folder, "model.encoder": backbone}
    runs.inspect("folder", overrides)
    runs.fit("folder", {**overrides, "model.fine_tuning": None})
    assert backbone.encoder.model[1].num_batches_tracked == 4


def test_a_parametrized_layer_is_known_not_to_come_back(caplog):
    ModuleEncoder(nn.Sequential(nn.utils.parametrizations.spectral_norm(nn.Conv2d(3, 4, 8, 8))))
    assert "arch=" in caplog.text


@pytest.mark.slow
def test_a_timm_network_comes_back_in_a_new_process():
    images = torch.rand(1, 3, 32, 48)
    model = checkpoint_of(timm.create_model("test_vit", drop_path_rate=0.1, dynamic_img_size=True), "a.ckpt")
    torch.save((images, model.feature_map(images)), "both.pt")
    code = "x, y = torch.load('both.pt'); torch.testing.assert_close(dclfw.load_backbone('a.ckpt')(x), y)"
    spawn("-c", f"import dclfw, torch; {code}")
