import copy

import pytest
import torch

import dclfw
from dclfw import Schedule
from dclfw.optim.lars import LARSOptimizer
from dclfw.optim.muon import MuonOptimizer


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


def test_schedule():
    schedule = Schedule(warmup_epochs=2, start_factor=0.1, final_lr=0.2)
    values = [schedule.lr(1.0, step, 120, 10) for step in (0, 10, 20, 70, 120)]
    assert values == pytest.approx([0.1, 0.55, 1, 0.6, 0.2])
    assert schedule.lr(1.0, 5, 10, 10) == pytest.approx(0.55), "a warm-up longer than the run is clamped"


def test_lars_against_its_formula():
    matrix, vector = torch.randn(3, 4, requires_grad=True), torch.randn(4, requires_grad=True)
    optimizer = LARSOptimizer([matrix, vector], lr=2.0, weight_decay=0.1)
    w, b, velocity_w, velocity_b = matrix.detach().clone(), vector.detach().clone(), 0, 0
    for _ in range(3):
        matrix.grad, vector.grad = torch.randn(3, 4), torch.randn(4)
        decayed = matrix.grad + 0.1 * w
        velocity_w = 0.9 * velocity_w + decayed * 0.001 * w.norm() / decayed.norm()
        velocity_b = 0.9 * velocity_b + vector.grad
        w, b = w - 2 * velocity_w, b - 2 * velocity_b
        optimizer.step()
    torch.testing.assert_close((matrix.data, vector.data), (w, b))


@pytest.mark.parametrize("shape", [(8, 3, 3, 3), (40, 6)])
def test_muon_follows_torchs_muon_and_adamw(shape):
    ours = [torch.zeros(size, requires_grad=True) for size in (shape, shape[:1])]
    matrix, vector = torch.zeros(shape).flatten(1).requires_grad_(), torch.zeros(shape[0], requires_grad=True)
    optimizers = [
        MuonOptimizer(ours, 0.1, weight_decay=0.5),
        torch.optim.Muon([matrix], 0.1, weight_decay=0.5, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([vector], 0.1, weight_decay=0.5),
    ]
    for _ in range(4):
        for own, other in zip(ours, (matrix, vector), strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.reshape(other.shape).clone()
        optimizers[0].load_state_dict(optimizers[0].state_dict())
        for optimizer in optimizers:
            optimizer.step()
    assert (ours[0].flatten(1) - matrix).norm() < 0.04 * matrix.norm()  # torch's works in bfloat16
    torch.testing.assert_close(ours[1], vector)


def test_sgd_takes_a_parameter_whose_first_gradient_comes_late():
    ours, plain = ([torch.ones(2, 2, requires_grad=True) for _ in range(2)] for _ in range(2))
    for weights, optimizer in (
        (ours, dclfw.SGD(0.1, weight_decay=0).build(ours)),
        (plain, torch.optim.SGD(plain, 0.1, 0.9)),
    ):
        for count in (1, 2, 2):
            optimizer.zero_grad()
            sum(weight.square().sum() for weight in weights[:count]).backward()
            optimizer.step()
    torch.testing.assert_close(ours, plain)
