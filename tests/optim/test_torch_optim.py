"""torch's optimizers and schedulers, functions that make them, and parameter groups."""

import math
import re
from pathlib import Path

import pytest
import timm.optim
import torch
from lightning import Callback
from torch.optim.lr_scheduler import StepLR

import dclfw
from dclfw import UserError, runs
from dclfw.optim.lars import LARSOptimizer
from support import SMALL_BARE, weights


class Rates(Callback):
    """Keeps each step's rate of the first parameter of the encoder and of the projector."""

    def __init__(self, stop_at=None):
        self.steps, self.stop_at = [], stop_at

    def on_train_batch_start(self, trainer, module, *args):
        if trainer.global_step == self.stop_at:
            raise KeyboardInterrupt

    def on_train_start(self, trainer, module):
        self.optimizer = trainer.optimizers[0]
        firsts = [next(part.parameters()) for part in (module.encoder, module.terms["main"].projector)]
        groups = [next(g for g in self.optimizer.param_groups if first in set(g["params"])) for first in firsts]
        self.optimizer.register_step_post_hook(lambda *_: self.steps.append([group["lr"] for group in groups]))


def fit(overrides, run_dir=None, stop_at=None):
    rates = Rates(stop_at)
    quick = {"trainer.max_epochs": 3, "model.schedule": None, "checkpoint_minutes": 0}
    runs.fit("synthetic", {**SMALL_BARE, **quick, **overrides, "trainer.callbacks+": rates}, run_dir)
    return rates


def cosine(peak):
    return [peak * (1 + math.cos(math.pi * step / 6)) / 2 for step in range(6)]


@pytest.mark.slow
def test_a_class_in_a_config_and_a_function_take_the_same_steps():
    named = fit({"model.optimizer": {"class_path": "torch.optim.RMSprop", "lr": 1e-3, "alpha": "0.5"}}, "a")
    fit({"model.optimizer": lambda parameters: torch.optim.RMSprop(parameters, 1e-3, alpha=0.5)}, "b")
    assert (type(named.optimizer), named.optimizer.defaults["alpha"]) == (torch.optim.RMSprop, 0.5)
    assert [rate for rate, _ in named.steps] == pytest.approx(cosine(1e-3))
    torch.testing.assert_close(weights("a"), weights("b"), rtol=0, atol=0)
    again = runs.settings("a/config.yaml", {"model.optimizer.alpha": 0.7, "trainer.callbacks": None})
    assert again.details["model"]["init_args"]["optimizer"]["init_args"]["options"] == {"alpha": 0.7}
    for run, kind in (("a", dclfw.TorchOptimizer), ("b", dclfw.AdamW)):
        assert type(dclfw.DenseContrast.load_from_checkpoint(f"{run}/checkpoints/last.ckpt").optimizer_settings) is kind
    with pytest.raises(UserError, match="Pass it to load_from_checkpoint as optimizer="):
        dclfw.DenseContrast.load_from_checkpoint("b/checkpoints/last.ckpt").configure_optimizers()


@pytest.mark.parametrize("name", sorted(set(dclfw.TorchOptimizer.classes) - {"SparseAdam", "Muon", "LBFGS"}))
def test_each_of_torchs_optimizers_steps_as_it_does_alone(name):
    ours, theirs = ([torch.ones(2, 3, requires_grad=True), torch.ones(3, requires_grad=True)] for _ in range(2))
    settings = dclfw.TorchOptimizer(name)
    optimizer = settings.build(ours)
    for parameter in (*ours, *theirs):
        parameter.grad = torch.arange(3.0).expand_as(parameter).clone()
    settings.prepare_step(optimizer, settings.lr, 0)
    optimizer.step()
    getattr(torch.optim, name)(theirs).step()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("recipe", ["synthetic", "folder", "methods/pixpro", "plain.yaml"])
def test_a_rate_alone_changes_only_the_rate(recipe):
    Path("plain.yaml").write_text("model: SpectralContrast")
    Path("rate.yaml").write_text("model:\n  optimizer: {lr: 0.00123}")
    before, after = (
        runs.settings(configs).details["model"]["init_args"] for configs in (recipe, [recipe, "rate.yaml"])
    )
    if before["optimizer"] is None:
        before = runs.settings(recipe, {"model.optimizer": "AdamW"}).details["model"]["init_args"]
    before["optimizer"]["init_args"]["lr"] = 0.00123
    assert after == before


@pytest.mark.slow
def test_groups_follow_the_schedule_from_their_own_rates():
    groups = [{"match": "encoder", "lr": 1e-4, "weight_decay": 0.5}]
    rates = fit({"model.optimizer.groups": groups, "model.optimizer.reference_batch": 4})
    assert list(zip(*rates.steps, strict=True)) == [pytest.approx(cosine(2e-4)), pytest.approx(cosine(2e-2))]
    assert [group["weight_decay"] for group in rates.optimizer.param_groups] == [0.05, 0, 0.5, 0]

    def by_function(parameters):
        return torch.optim.SGD([{"params": parameters[:1], "lr": 1e-4}, {"params": parameters[1:]}], 1e-3)

    steps = fit({"model.optimizer": by_function}).steps
    assert list(zip(*steps, strict=True)) == [pytest.approx(cosine(1e-4)), pytest.approx(cosine(1e-3))]


HALVING = {"class_path": "StepLR", "step_size": 1, "gamma": 0.5}
HALF = {"class_path": "ConstantLR", "factor": 0.5}


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (HALVING, [1, 1, 0.5, 0.5, 0.25, 0.25]),
        (
            lambda optimizer: {"scheduler": StepLR(optimizer, 1, 0.5), "interval": "step"},
            [0.5**step for step in range(6)],
        ),
        ({"class_path": "ReduceLROnPlateau", "patience": 0, "monitor": "pairs/alpha"}, [1, 1, 1, 1, 0.1, 0.1]),
        ({"class_path": "SequentialLR", "schedulers": [HALF, HALVING], "milestones": [1]}, [0.5, 0.5, 1, 1, 0.5, 0.5]),
        (lambda optimizer: torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: epoch + 1), [1, 1, 2, 2, 3, 3]),
    ],
    ids=["by epoch", "by step", "plateau", "sequence", "function"],
)
@pytest.mark.slow
def test_torchs_schedulers_set_the_rates_also_across_interruptions(schedule, factors):
    for stop_at in (3, 4):  # within an epoch, and after one
        with pytest.raises(KeyboardInterrupt):
            fit({"model.schedule": schedule}, "a", stop_at)
    assert [rate for rate, _ in fit({"model.schedule": schedule}, "a").steps] == pytest.approx(
        [0.01 * f for f in factors[4:]]
    )
    assert [rate for rate, _ in fit({"model.schedule": schedule}, "b").steps] == pytest.approx(
        [0.01 * f for f in factors]
    )
    torch.testing.assert_close(weights("a"), weights("b"), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.optimizer": "torch.optim.RMSProp"}, "Did you mean 'RMSprop'?"),
        ({"model.optimizer": "Adam", "model.optimizer.beta": 1}, "Did you mean 'betas'?"),
        ({"model.optimizer": "Adam", "model.optimizer.eps": "small"}, "model.optimizer.eps must be a number"),
        ({"model.optimizer.groups": [{"match": "backbone", "lr": 1}]}, "encoder.model.blocks"),
        ({"model.schedule": "StepLR"}, "step_size"),
        ({"model.optimizer": lambda parameters: None}, "must return a torch optimizer"),
        ({"model.optimizer": lambda parameters: torch.optim.SGD(parameters[1:])}, "leaves out 1 of"),
        ({"model.schedule": torch.optim.lr_scheduler.StepLR}, "a function of the optimizer alone"),
        ({"model.optimizer": {"class_path": "Adam", "options": 3}}, "options must be a mapping"),
        ({"model.optimizer": "SparseAdam"}, "Use Adam"),
        ({"optimizer.lr": 1}, "--model.optimizer"),
    ],
)
def test_mistakes(overrides, message):
    with pytest.raises(UserError, match=re.escape(message)):
        fit(overrides)


def test_a_call_checks_torchs_options_as_a_config_does():
    with pytest.raises(UserError, match="Did you mean 'betas'"):
        dclfw.TorchOptimizer("Adam", options={"beta": 1})
    with pytest.raises(UserError, match="step_size must be a whole number"):
        dclfw.TorchSchedule("StepLR", options={"step_size": "often"})


def test_an_empty_group_stays_so_that_a_stored_state_loads():
    groups = dclfw.AdamW().build([torch.ones(2, 2, requires_grad=True)]).param_groups
    assert [len(group["params"]) for group in groups] == [1, 0]


@pytest.mark.parametrize(("decay", "same"), [(0, True), (0.1, False)])
def test_timms_lars_takes_our_steps_only_without_weight_decay(decay, same):
    ours, theirs = (torch.linspace(-1, 1, 12).view(3, 4).requires_grad_() for _ in range(2))
    optimizers = LARSOptimizer([ours], 10, 0.9, decay), timm.optim.Lars([theirs], 10, 0.9, 0, decay, always_adapt=True)
    for _ in range(3):
        ours.grad = torch.randn(3, 4) / 10
        theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert torch.allclose(ours, theirs, atol=1e-6) == same


def test_muon_gives_a_wide_matrix_adams_step_at_a_share_of_the_rate():
    ours, theirs = (torch.ones(5, 6, requires_grad=True) for _ in range(2))
    optimizers = dclfw.Muon(0.1, widest=4, wide_rate=0.5).build([ours]), torch.optim.Adam([theirs], 0.05)
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(5, 6)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs)
