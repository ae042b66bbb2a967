"""The rate and the fine-tuning that a pretrained start gets by default."""

import math
from pathlib import Path

import pytest
import timm
import torch
from lightning import Callback, Trainer

import dclfw
from dclfw import UserError, runs
from dclfw.config.merge import flat
from support import SMALL_BARE, UNMEASURED, miniature, weights

START = {"init_from": "resnet18.a1_in1k"}  # which is not loaded for the settings alone
MUON, ADAM, SGD, LARS = (cls.keeping_lr for cls in (dclfw.Muon, dclfw.AdamW, dclfw.SGD, dclfw.LARS))


def settings(configs, overrides):
    return flat(runs.settings(configs, overrides).details)


def encoders_rate(configs, overrides):
    found = settings(configs, overrides)
    devices = 1 if found["trainer.devices"] == "auto" else found["trainer.devices"]
    reference = found.get("model.optimizer.reference_batch")
    factor = found["data.batch_size"] * devices / reference if reference else 1
    lr = found.get("model.optimizer.lr") or 1e-3  # the default of AdamW, and of torch's SGD and Adam
    return lr * factor * found.get("model.fine_tuning.rate", 1)


@pytest.mark.parametrize(
    ("configs", "overrides", "rate"),
    [
        (["folder", "quick"], START, MUON),
        ("folder", {"model.encoder.pretrained": "true"}, MUON),
        ("folder", {"model.encoder": {"class_path": "TransformersEncoder", "pretrained": True}}, MUON),
        ("folder", {**START, "model.fine_tuning.last_blocks": 2}, MUON),
        ("folder", {**START, "model.fine_tuning": dclfw.FineTuning(2), "model.optimizer": dclfw.Muon()}, MUON),
        ("folder", {**START, "model.optimizer.groups": [{"match": "*.projector", "lr": 0.1}]}, MUON),
        ("folder", {**START, "model.optimizer": "torch.optim.SGD"}, SGD),
        ("methods/densecl", START, SGD),
        ("methods/pixpro", {**START, "trainer.devices": 8}, LARS),
        (["methods/pixpro", "cpu"], START, ADAM),
        ((), START, ADAM),
        ("distill", {"model.encoder.name": "test_vit"}, MUON),
        ("distill", {"model.optimizer": "Adam"}, ADAM),
        ("adapt", {**START, "model.optimizer": "Muon"}, 7e-4),
        ("adapt", {**START, "model.optimizer": "AdamW"}, ADAM),
        ("distill", {}, 0.01),
        ("distill", {"model.encoder.name": "test_resnet"}, 0.01),
        ("folder", {"init_from": "untrained:resnet18"}, 0.015),
        ("folder", {**START, "model.optimizer.lr": "0.015"}, 0.015),
        ("folder", {**START, "model.optimizer": "AdamW(lr=0.1)"}, 0.1),
        ("folder", {**START, "model.optimizer": dclfw.SGD(0.5)}, 0.5),
        ("folder", {**START, "model.fine_tuning.rate": 1}, 0.015),
        ("folder", {**START, "model.optimizer.groups": [{"match": "encoder", "lr": 0.1}]}, 0.015),
    ],
)
def test_the_encoders_rate(configs, overrides, rate):
    assert encoders_rate(configs, overrides) == pytest.approx(rate, rel=0.01)


def test_a_rate_in_the_users_file_stays_and_one_that_it_extends_does_not():
    Path("own.yaml").write_text("extends: folder\nvars: {lr: 0.02}\nmodel:\n  optimizer: {lr: '${vars.lr}'}")
    Path("none.yaml").write_text("extends: folder\nmodel:\n  mu: 10\n  fine_tuning:\n")
    assert encoders_rate("own.yaml", START) == 0.02
    assert encoders_rate("none.yaml", START) == pytest.approx(MUON, rel=0.01)
    assert encoders_rate(["own.yaml", "cpu"], START) == pytest.approx(ADAM, rel=0.01)  # which replaces the rate


def test_the_saved_rate_of_a_run_from_scratch_is_not_taken_for_a_pretrained_start(tiny_run):
    Path("best.yaml").write_text((tiny_run / "config.yaml").read_text())
    for config in (tiny_run / "config.yaml", "best.yaml"):
        assert encoders_rate(config, {}) == 0.01
        assert encoders_rate(config, {"init_from": tiny_run}) == pytest.approx(ADAM)


def test_batchnorm_keeps_its_statistics_at_a_gentle_rate_of_the_users():
    assert settings("folder", {**START, "model.optimizer.lr": 1e-3})["model.fine_tuning.freeze_batchnorm"]
    assert settings("folder", {**START, "model.optimizer.lr": 0.1})["model.fine_tuning"] is None


def test_an_optimizer_without_a_known_rate_is_refused():
    with pytest.raises(UserError, match=r"--model\.optimizer\.lr"):
        runs.settings("folder", {**START, "model.optimizer": "LBFGS"})


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_live_network_counts_as_trained_once_its_norms_have_moved(name):
    network = timm.create_model(name)
    assert encoders_rate("folder", {"model.encoder": network}) == 0.015
    network(torch.rand(2, 3, 160, 160)).square().sum().backward()
    torch.optim.SGD(network.parameters(), 0.1).step()
    assert encoders_rate("folder", {"model.encoder": network}) == pytest.approx(MUON, rel=0.01)


class Peak(Callback):
    """Keeps the highest rate at which the encoder has taken a step."""

    rate = 0

    def on_train_start(self, trainer, module):
        first = next(module.encoder.parameters())

        def note(optimizer, *args):
            (group,) = (group for group in optimizer.param_groups if first in set(group["params"]))
            self.rate = max(self.rate, group["lr"])

        trainer.optimizers[0].register_step_post_hook(note)


def fit(overrides, run_dir, config="synthetic"):
    peak = Peak()
    runs.fit(config, {**SMALL_BARE, "trainer.callbacks": peak, **overrides}, run_dir)
    return peak.rate


def test_a_run_keeps_its_start_says_so_and_goes_on_at_its_rate(tiny_run, caplog):
    caplog.set_level("INFO", "dclfw")
    start = {"init_from": tiny_run}
    assert fit(start, "a") == pytest.approx(ADAM)
    assert (caplog.text.count("To keep its pretrained weights"), "may be lost" in caplog.text) == (1, False)
    key = "encoder.model.norm.weight"
    assert 0 < (weights("a")[key] - weights(tiny_run)[key]).abs().max() < 1.1 * ADAM  # one step of Adam's

    halfway = pytest.approx(ADAM * (1 + math.cos(math.pi / 3)) / 2)
    branch = {"ckpt_path": "a/checkpoints/last.ckpt", "trainer.max_epochs": 2}
    assert fit(branch, "branch") == halfway
    assert fit({**branch, "model.optimizer.lr": 1000 * ADAM}, "faster") / 1000 == halfway
    assert fit({**start, "trainer.max_epochs": 2}, "a") == halfway
    torch.testing.assert_close(weights("a"), weights("branch"), rtol=0, atol=0)


def test_a_run_that_began_at_the_recipes_rate_resumes_at_it(tiny_run):
    start = {"init_from": tiny_run}
    assert fit({**start, "model.fine_tuning": None}, "a") == pytest.approx(0.01)
    assert fit({**start, "trainer.max_epochs": 2}, "a") == pytest.approx(0.0075)


def by_hand(**arguments):
    encoder = dclfw.PixelViT()
    encoder.pretrained = True
    return dclfw.SpectralContrast(encoder, projector=dclfw.MLP(dim=8), **arguments)


@pytest.mark.parametrize(("arguments", "rate"), [({}, ADAM), ({"optimizer": dclfw.AdamW(1e-3)}, 1e-3)])
def test_a_model_in_the_users_own_trainer(arguments, rate):
    peak = Peak()
    trainer = Trainer(max_epochs=1, logger=False, enable_checkpointing=False, limit_val_batches=0, callbacks=peak)
    trainer.fit(by_hand(**arguments), dclfw.SyntheticData(train_size=8, val_size=4, batch_size=4))
    assert peak.rate == pytest.approx(rate)


def test_a_live_models_rate_is_recorded_and_resumed():
    assert fit({"model": by_hand()}, "a") == pytest.approx(ADAM)
    assert settings("a/config.yaml", {"trainer.callbacks": None})["model.fine_tuning.rate"] == pytest.approx(
        ADAM / 1e-3
    )
    assert fit({"model": by_hand(), "trainer.max_epochs": 2}, "a") == pytest.approx(ADAM / 2)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "optimizer"), [("pixpro", "LARS"), ("densecl", "SGD"), ("ibot", "AdamW")])
def test_a_method_hardly_moves_its_pretrained_start(cli, masked_folder, name, optimizer):
    command = ("fit", *miniature(name, masked_folder), *UNMEASURED)
    cli(*command, "--run_dir", "start")
    result = cli(*command, "--init_from", "start", "--model.optimizer", optimizer, "--run_dir", "a")
    assert "To keep its pretrained weights" in result.err
    start, end = (dclfw.load_backbone(run).encoder.model.state_dict() for run in ("start", "a"))
    trained = [key for key in start if not key.startswith("layer4.")]  # which lies beyond the recipes' stride
    assert 0 < max((end[key] - start[key]).abs().max() for key in trained) < 1e-3
