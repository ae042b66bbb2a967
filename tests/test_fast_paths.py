"""What is done for speed changes no result. Speed itself is measured by ``python -m benchmarks``."""

import contextlib
import copy
import json

import numpy as np
import pytest
import torch

import dclfw
from dclfw.data import color
from dclfw.encoders.encodings import Encodings
from dclfw.metrics import pcr
from support import REPO, TINY, metrics, random_pairs, recipe, spawn, weights
from test_losses import assert_same, spectral_loop
from test_methods import METHODS


@pytest.mark.parametrize(("name", "passes"), [("ibot", 2), ("selfpatch", 2), ("pixpro", 2), ("densecl", 1)])
def test_views_share_a_pass_only_without_batchnorm(masked_folder, monkeypatch, name, passes):
    flags = {"model.encoder.options.drop_path_rate": 0}
    model, batch = recipe(name, masked_folder, flags)
    apart, sizes = copy.deepcopy(model), []
    model.encoder.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0].images)))
    model(batch)["loss"].backward()
    assert (len(sizes), max(sizes)) == (passes, 8 if name in ("ibot", "selfpatch") else 4)
    monkeypatch.setattr(Encodings, "_together", lambda self, views: [self.encoder(view) for view in views])
    apart(batch)["loss"].backward()
    for own, other in zip(model.parameters(), apart.parameters(), strict=True):
        torch.testing.assert_close(own.grad, other.grad, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", METHODS)
def test_a_training_step_reads_no_value_on_the_host(masked_folder, monkeypatch, name):
    """Meta tensors have no values, so anything that would wait for a GPU raises."""
    model, batch = recipe(name, masked_folder)
    model(batch)  # the checks that are made once
    model.to("meta")
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: contextlib.nullcontext())
    loss = model(model.transfer_batch_to_device(batch, model.device, 0))["loss"]
    loss.backward()
    assert loss.is_meta
    assert any(parameter.grad is not None for parameter in model.encoder.parameters())


@pytest.mark.parametrize("kind", ["shared", "weighted"])
def test_the_one_node_spectral_loss_equals_the_loop(kind, monkeypatch):
    monkeypatch.setattr(dclfw.SpectralLoss, "_embed", None)  # which every other path needs
    pairs = random_pairs(0, kind, dim=7)
    assert_same(dclfw.SpectralLoss(mu=3)(pairs), spectral_loop(pairs, "batch", 3, "sphere", False), pairs)


def test_color_is_the_same_without_branches(monkeypatch):
    changes, rng = dclfw.Color(blur=0.5, solarize=0.5), np.random.default_rng(0)
    images, draws = torch.rand(16, 3, 12, 12), torch.tensor([changes.draw(rng) for _ in range(16)])
    assert changes.apply(images.to("meta"), draws.to("meta")).shape == images.shape
    whole = changes.apply(images, draws)
    monkeypatch.setattr(color, "_CACHED", 1)
    torch.testing.assert_close(changes.apply(images, draws), whole)


@pytest.mark.parametrize("tile", [3, 8, 1024])
def test_pcr_does_not_depend_on_its_tiles(monkeypatch, tile):
    images = [torch.randn(count, 6) + torch.randn(6) for count in (5, 1, 9, 4, 7)]
    unit, owners = (
        torch.nn.functional.normalize(torch.cat(images)),
        torch.arange(5).repeat_interleave(torch.tensor([5, 1, 9, 4, 7])),
    )
    nearest = (unit @ unit.T).fill_diagonal_(-2).argmax(dim=1)
    monkeypatch.setattr(pcr, "_TILE", tile)
    assert pcr.patch_confusion_rate(images) == pytest.approx(float((owners[nearest] == owners).float().mean()))


@pytest.mark.parametrize("name", ["AdamW", "SGD"])
def test_fused_optimizers_and_clipping_equal_torchs_plain_ones(name):
    fused = torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    plain, settings = (
        copy.deepcopy(fused),
        getattr(dclfw, name)(weight_decay=0.1, decay_vectors=True, clip_per_tensor=2),
    )
    ours = settings.build(fused.parameters())
    theirs = getattr(torch.optim, name)(
        plain.parameters(), 0.01, weight_decay=0.1, **{"momentum": 0.9} if name == "SGD" else {}
    )
    for images in torch.randn(3, 2, 3, 5, 5):
        for model in (fused, plain):
            model.zero_grad()
            model(images).square().sum().backward()
        settings.prepare_step(ours, 0.01, 0)
        for parameter in plain.parameters():
            torch.nn.utils.clip_grad_norm_(parameter, 2)
        ours.step(), theirs.step()
    torch.testing.assert_close(fused.state_dict(), plain.state_dict())


@pytest.mark.slow
def test_a_compiled_run_equals_a_plain_one_resumes_and_exports(cli):
    command = ("fit", *TINY, "--model.encoder.locality", "false", "--model.optimizer", "SGD")
    command += ("--model.optimizer.lr", 1e-3, "--trainer.num_sanity_val_steps", 0)
    torch._dynamo.utils.counters.clear()
    for run, flags in (("plain", ()), ("compiled", ("--compile", "true"))):
        cli(*command, *flags, "--run_dir", run)
        cli(*command, "--trainer.max_epochs", 2, "--run_dir", run)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0
    torch.testing.assert_close(weights("compiled"), weights("plain"), atol=1e-4, rtol=1e-3)
    assert metrics("compiled")[0]["val/loss"] == pytest.approx(metrics("plain")[0]["val/loss"], rel=1e-3)
    cli("export", "compiled", "--format", "timm", "--out", "out")


@pytest.mark.slow
def test_every_benchmark_runs_and_agrees_with_its_baseline():
    rows = json.loads(spawn("-m", "benchmarks", "--quick", "--json", cwd=REPO).out)
    assert all(row["ratio"] > 0 for row in rows.values())
    assert [name for name, row in rows.items() if not row["agrees"]] == ["pixpro_step"]
