"""Gentle fine-tuning, and a run that ends below its start."""

from pathlib import Path

import pytest
import timm
import torch
from lightning import Callback

import dclfw
from dclfw import load_backbone, runs
from dclfw.optim.fine_tuning import depths_from_end
from support import TINY, weights


@pytest.fixture(scope="module")
def starts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("starts")
    for name in ("test_vit", "test_resnet"):
        encoder = dclfw.Encoder(name, options={"img_size": 32} if name == "test_vit" else {})
        encoder(dclfw.View(torch.rand(4, 3, 32, 32), torch.zeros(4, 4)))  # which gives BatchNorm statistics
        runs.export(encoder, format="timm", out=folder / name)
    return folder


@pytest.fixture
def fit(starts, masked_folder):
    def run(name, overrides, run_dir="a"):
        settings = {
            "init_from": starts / name,
            "model.encoder": {"name": name, "stride": None},
            "data.root": masked_folder,
        }
        settings |= {"vars.view": 32, "data.batch_size": 4, "data.epoch_size": 8, "probe.every_n_epochs": 0}
        settings |= {"trainer.max_epochs": 1, "wandb.mode": "disabled", "pictures.every_n_epochs": 0}
        settings |= {"trainer.num_sanity_val_steps": 0, "data.monitor_size": 2, "model.projector.hidden": [8]}
        return runs.fit("folder", {**settings, "model.optimizer": "AdamW", **overrides}, run_dir)

    return run


def changed(run, start):
    after, before = (load_backbone(model).encoder.model.state_dict() for model in (run, start))
    return {key for key in before if key != "pos_embed" and not torch.equal(after[key], before[key])}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("test_vit", {"pos_embed": 6, "blocks.0.norm1.bias": 5, "blocks.5.mlp.fc1.bias": 0, "norm.bias": 0}),
        ("resnet18", {"conv1.weight": 8, "layer3.0.downsample.0.weight": 3, "layer4.1.bn2.bias": 0}),
        ("convnext_atto", {"stages.2.blocks.5.gamma": 3, "stages.3.blocks.0.gamma": 1, "stages.3.blocks.1.gamma": 0}),
    ],
)
def test_blocks_are_counted_from_the_end(name, expected):
    network = timm.create_model(name)
    depths = depths_from_end(network)
    assert {key: depths[network.get_parameter(key)] for key in expected} == expected


def test_only_the_last_blocks_train_and_statistics_stay(fit, starts):
    moved = changed(fit("test_resnet", {"model.fine_tuning.last_blocks": 2}), starts / "test_resnet")
    assert {key.partition(".")[0] for key in moved} == {"layer3", "layer4"}
    assert [key for key in moved if "running" in key] == []
    live = fit("test_resnet", {"model.fine_tuning": {"last_blocks": 1, "freeze_batchnorm": False}}, "b")
    assert {key.partition(".")[0] for key in changed(live, starts / "test_resnet") if "running" in key} == {"layer4"}


def test_rates_fall_block_by_block_and_the_heads_warm_up_alone(fit):
    class Watch(Callback):
        def on_train_start(self, trainer, module):
            rates = {
                p: group.get("peak_lr", 1e-3) for group in trainer.optimizers[0].param_groups for p in group["params"]
            }
            self.rates, self.steps = {name: rates[p] for name, p in module.named_parameters() if p in rates}, []

        def on_train_batch_end(self, trainer, module, *args):
            self.steps.append(
                [
                    part[0].bias.sum().item()
                    for part in ([module.encoder.model.norm], module.terms.main.projector.layers)
                ]
            )

    watch, tuning = Watch(), {"rate": 0.5, "layer_decay": 0.1, "head_warmup": 0.5}
    fit("test_vit", {"model.fine_tuning": tuning, "trainer.callbacks+": watch, "data.epoch_size": 16})
    keys = ("terms.main.projector.layers.0.weight", "encoder.model.norm.bias", "encoder.model.blocks.3.norm1.bias")
    assert [watch.rates[key] for key in keys] == pytest.approx([1e-3, 5e-4, 5e-6])
    encoder, head = zip(*watch.steps, strict=True)
    assert ([value == 0 for value in encoder], len(set(head))) == ([True, True, False, False], 4)


def test_a_random_start_is_trained_in_full(fit):
    fit("test_resnet", {"init_from": None, "model.fine_tuning.last_blocks": 1})
    fit("test_resnet", {"init_from": None}, "b")
    torch.testing.assert_close(weights("a"), weights("b"), rtol=0, atol=0)


@pytest.mark.parametrize("teacher", [None, "Teacher"])
@pytest.mark.slow
def test_lora_is_low_rank_merged_and_resumes_exactly(fit, starts, teacher):
    class Keep(Callback):
        def on_train_end(self, trainer, module):
            self.features = module.encoder.eval().feature_map(images)  # still through the adapters

        def on_train_epoch_start(self, trainer, module):
            if trainer.current_epoch == stop_at:
                raise KeyboardInterrupt

    images, keep, stop_at = torch.rand(2, 3, 32, 32), Keep(), 1
    settings = {"model.fine_tuning": {"lora_rank": 2, "last_blocks": 1}, "model.teacher": teacher}
    settings |= {"trainer.callbacks+": keep, "trainer.max_epochs": 2, "model.optimizer.lr": 0.01}
    with pytest.raises(KeyboardInterrupt):
        fit("test_vit", settings, "cut")
    stop_at = None
    fit("test_vit", settings, "cut")
    run = fit("test_vit", settings)
    torch.testing.assert_close(weights("cut"), weights("a"), rtol=0, atol=0)
    layers = ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2")
    assert changed(run, starts / "test_vit") == {f"blocks.5.{layer}.weight" for layer in layers}
    torch.testing.assert_close(load_backbone(runs.export(run, format="timm", out="out"))(images), keep.features)
    after, before = (
        load_backbone(model).encoder.model.blocks[5].mlp.fc1.weight for model in (run, starts / "test_vit")
    )
    assert torch.linalg.matrix_rank(after - before, rtol=1e-3) == 2


@pytest.fixture
def trained_start(cli):
    cli("fit", *TINY, "--data.train_size", 128, "--trainer.max_epochs", 3, "--run_dir", "start")
    return (*TINY, "--init_from", "start", "--model.optimizer.lr", 1, "--model.strategy", "AllPairs")


@pytest.mark.slow
def test_a_run_that_ends_below_its_start_says_so_everywhere(cli, trained_start, launched):
    result = cli("fit", *trained_start, "--run_dir", "a")
    assert result.err.index("The pretrained weights may be lost") < result.err.index("worse than the start")
    for text in (result.out, Path("a/report.html").read_text()):
        assert "worse than the start" in text
        assert "untrained" not in text.partition("config.yaml")[0]
    images = torch.rand(1, 3, 14, 14)
    torch.testing.assert_close(
        load_backbone("a", checkpoint="best")(images), load_backbone("start")(images), rtol=0, atol=0
    )
    assert "began with" in cli("export", "a", "--format", "onnx", "--out", "out").out

    table = cli("compare", *trained_start, "--strategies", "AllPairs", "--seeds", 1).out
    assert [line.split()[0] for line in table.splitlines() if line.split()[1:2] == ["1"]] == ["start", "AllPairs"]


def test_a_gentle_rate_gets_no_warning_and_a_run_without_masks_says_that_it_cannot_tell(fit, caplog):
    run = fit("test_resnet", {"model.fine_tuning.rate": 0.1})
    assert "may be lost" not in caplog.text
    assert "than the weights that it began with is not known" in run.summary[2]


def test_lora_on_the_users_own_network_comes_back_merged(fit):
    network, images = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 8, 8)), torch.rand(1, 3, 32, 32)
    before = network[0].weight.detach().clone()
    run = fit("test_vit", {"init_from": None, "model.encoder": network, "model.fine_tuning.lora_rank": 1})
    assert (type(network[0]), network[0].weight.requires_grad) == (torch.nn.Conv2d, True)
    assert torch.linalg.matrix_rank((network[0].weight - before).flatten(1), rtol=1e-2) == 1
    backbone = load_backbone(run)
    torch.testing.assert_close(backbone(images), network(backbone.encoder.standardize(images)))
