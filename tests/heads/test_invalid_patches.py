"""Invalid patches change no statistic, output or loss. The reference is the plain layer on the valid rows alone."""

import copy
import os
import sys
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch import nn

import dclfw
from dclfw import MLP, Pairs, Patches, View
from dclfw.encoders.calibration import calibrated_batchnorm
from dclfw.encoders.encodings import Encodings
from dclfw.heads.batch_norm import masked_batch_norm
from dclfw.pooling.base import Side
from dclfw.pooling.view import ViewPooling
from loss_loops import built
from support import random_pairs, spawn


def patches_with(valid, dim=4):
    features = (torch.randn(*valid.shape, dim, dtype=torch.float64) * 2 + 3).requires_grad_()
    return Patches(features, torch.rand(*valid.shape, 4), valid)


def mlp():
    head = built(MLP(3, [5], final_norm=True))
    for parameter in head.parameters():
        nn.init.normal_(parameter)
    return head


def disturbed(patches):
    noise = 100 * torch.randn_like(patches.features)
    return patches._replace(features=patches.features + noise * ~patches.valid[..., None])


@pytest.mark.parametrize("momentum", [0.1, None])
def test_an_mlp_is_plain_batchnorm_on_its_valid_patches(momentum):
    head = mlp()
    head.layers[1].momentum = momentum
    reference = copy.deepcopy(head.layers)
    # One backward pass over all three, as when views with and without invalid patches share a head.
    batches = [patches_with(torch.rand(4, 6) < share) for share in (1, 0.6, 0.3)]
    ours = torch.cat([head(patches)[0][patches.valid] for patches in batches])
    expected = torch.cat([reference(patches.features[patches.valid]) for patches in batches])
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(head.layers.state_dict(), reference.state_dict())
    inputs, direction = [patches.features for patches in batches], torch.randn_like(ours)
    torch.testing.assert_close(
        torch.autograd.grad(ours, [*inputs, *head.parameters()], direction),
        torch.autograd.grad(expected, [*inputs, *reference.parameters()], direction),
    )


def test_half_precision_rows_get_full_precision_statistics():
    layer, rows, valid = nn.BatchNorm1d(4), (torch.randn(4000, 4) * 30 + 100).half(), torch.rand(4000) < 0.5
    reference = copy.deepcopy(layer)
    with torch.autocast("cpu", torch.float16):
        output = masked_batch_norm(layer, rows, valid)
    torch.testing.assert_close(output[valid], reference(rows[valid].float()).half())
    torch.testing.assert_close(layer.state_dict(), reference.state_dict())


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("make", [lambda: MLP(3, [5, 5]), lambda: dclfw.Prototypes(4, [5, 5], 3, norm="batch")])
def test_too_few_valid_patches_stay_finite_and_leave_the_statistics_alone(make, dtype, count):
    head, patches = built(make()).float(), patches_with(torch.arange(6).view(2, 3) < count)
    before = copy.deepcopy(head.state_dict())
    with torch.autocast("cpu", dtype):
        output = head(patches._replace(features=patches.features.float()))[0]
    (output * patches.valid[..., None]).sum().backward()
    assert output.isfinite().all()
    if count == 0:
        assert not any(parameter.grad.any() for parameter in head.parameters() if parameter.requires_grad)
    torch.testing.assert_close(head.state_dict(), before, rtol=0, atol=0)


def test_one_valid_patch_is_normalized_by_the_running_statistics():
    head, patches = mlp(), patches_with(torch.tensor([[False, True, False]]))
    head(patches_with(torch.ones(2, 3, dtype=torch.bool)))
    output = head(patches)[0][patches.valid]
    torch.testing.assert_close(output, head.layers.eval()(patches.features[patches.valid]))


def test_an_untrained_head_is_calibrated_on_its_valid_patches():
    head, patches = mlp(), patches_with(torch.rand(4, 6) < 0.5)
    with calibrated_batchnorm(head, lambda: head(patches)):
        hidden = head.layers[0](patches.features[patches.valid])
        torch.testing.assert_close(head.layers[1].running_var, hidden.var(dim=0))


@pytest.mark.parametrize(
    "head", [dclfw.Propagation(layers=2), dclfw.WindowAverage(3, 2), dclfw.Prototypes(4, [5], 3, norm="batch")]
)
def test_no_head_reads_an_invalid_patch(head):
    head, patches = built(head), patches_with(torch.rand(4, 6) < 0.6)._replace(grid=(2, 3))
    torch.testing.assert_close(head(disturbed(patches))[0][patches.valid], head(patches)[0][patches.valid])


@pytest.mark.parametrize(
    "loss",
    [
        *(dclfw.SpectralLoss(negatives) for negatives in ("batch", "image")),
        *(dclfw.InfoNCELoss(negatives, queue_size=8) for negatives in ("batch", "image", "views", "queue")),
        *(dclfw.InfoNCELoss("queue", queue_size=8, queue_patches=2), dclfw.MSELoss()),
        *(dclfw.DistillationLoss(), dclfw.VICRegLoss()),
    ],
)
def test_no_loss_reads_an_invalid_patch(loss):
    def outcome(loss, anchor, target):
        torch.manual_seed(0)
        value = loss(Pairs(anchor, target, pairs.matrix, own_view=anchor))
        loss.update([target.detach()])
        return value, loss.state_dict()

    pairs, loss = random_pairs(0), built(loss)
    expected = outcome(copy.deepcopy(loss), pairs.anchor, pairs.target)
    torch.testing.assert_close(outcome(loss, disturbed(pairs.anchor), disturbed(pairs.target)), expected)


def test_a_view_is_pooled_over_its_valid_patches():
    valid = torch.tensor([[True, False, True], [False, False, False]])
    patches = patches_with(valid)._replace(view=View(torch.zeros(2, 3, 1, 1), torch.rand(2, 4)))
    pooled = ViewPooling().finish(Pairs(patches, patches, torch.ones(1, 1)))
    torch.testing.assert_close(pooled.anchor.features[0, 0], patches.features[0, [0, 2]].mean(dim=0))
    assert pooled.anchor.features.isfinite().all()
    assert pooled.degrees().tolist() == [[1], [0]]


def test_unmasked_tokens_count_in_the_projectors_statistics_but_patches_without_data_do_not():
    features, mask = torch.randn(2, 4, 1, 3, dtype=torch.float64), torch.tensor([[[True, False, False]]] * 2)
    missing = torch.tensor([0.0, 0, 1]).expand(2, 1, 1, 3)
    view = View(torch.zeros(2, 3, 1, 3), torch.tensor([[0.0, 0, 1, 1]] * 2), mask=mask, missing=missing)
    encoder = SimpleNamespace(encode=lambda views, index: dclfw.Encoding(view, (features,), features), attention=None)
    heads = nn.ModuleDict({"sampler": dclfw.MaskedSampler(), "projector": mlp()})
    projections = Side(Encodings(encoder, [view]), heads, 0, 0, progress=0).projections
    assert torch.equal(projections.valid, mask[:, 0])
    expected = heads["projector"].layers(features[:, :, 0, :2].mT.flatten(0, 1))
    torch.testing.assert_close(projections.features[:, :2].flatten(0, 1), expected)


def compare_one_rank(rank, store):
    """Check a converted head on this rank's two images against the plain layers on all ranks' valid rows."""
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    mine = slice(2 * rank, 2 * rank + 2)
    # The shares of each image's patches that are valid: all, some, all on one rank alone, and none on one rank.
    for shares in ([1, 1, 1, 1], [0.5, 0.7, 0.3, 0.5], [1, 1, 0.5, 0.5], [0, 0, 1, 0.5]):
        head, patches = mlp(), patches_with(torch.rand(4, 6) < torch.tensor(shares)[:, None])
        reference = copy.deepcopy(head.layers)
        direction = torch.randn(4, 6, 3, dtype=torch.float64) * patches.valid[..., None]
        expected = torch.zeros_like(direction)
        expected[patches.valid] = reference(patches.features[patches.valid])
        (expected * direction).sum().backward()

        head = dclfw.TimmSyncBatchNorm().apply(head)
        output = head(patches.detach().of_images(mine))[0]
        (output * direction[mine]).sum().backward()
        torch.testing.assert_close(output * patches.valid[mine, :, None], expected[mine])
        torch.testing.assert_close(head.layers.state_dict(), reference.state_dict(), check_dtype=False)
        for ours, theirs in zip(head.parameters(), reference.parameters(), strict=True):
            dist.all_reduce(ours.grad)  # as DDP does, which itself refuses SyncBatchNorm on a CPU
            torch.testing.assert_close(ours.grad, theirs.grad)
    print("all equal", flush=True)
    dist.destroy_process_group()


@pytest.mark.slow
def test_sync_batchnorm_counts_the_valid_patches_of_all_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    assert spawn(__file__, tmp_path / "store").out.count("all equal") == 2


if __name__ == "__main__":
    dclfw.TimmSyncBatchNorm()  # so that Lightning is imported once, before the fork
    torch.multiprocessing.start_processes(compare_one_rank, (sys.argv[1],), nprocs=2, start_method="fork")
