"""The losses, forward and backward."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.harness import DEVICE, Row, Setting, agree, peak_megabytes, peer, race
from dclfw import InfoNCELoss, Nearest, Neighborhood, Pairs, Patches, SpectralLoss


def spectral_loss(setting: Setting) -> Row:
    """Against the form that multiplies all patches with all patches."""
    images, loss = setting.size(128, 8), SpectralLoss("batch", mu=10)
    pairs, tenfold = (_window_pairs(count) for count in (images, 10 * images))

    def all_pairs() -> Tensor:
        anchor, target = (F.normalize(side.features, dim=-1) for side in pairs[:2])
        attraction = (anchor @ target.mT * pairs.matrix).sum() / (images * pairs.matrix.sum())
        return -2 * attraction + 10 * (anchor.flatten(0, 1) @ target.flatten(0, 1).T).square().mean()

    leaves = [side.features for side in pairs[:2]]
    ours, baseline = _with_gradients(lambda: loss(pairs), leaves), _with_gradients(all_pairs, leaves)
    larger = _with_gradients(lambda: loss(tenfold), [side.features for side in tenfold[:2]])
    return {
        "agrees": agree(ours(), baseline()),
        **race(ours, baseline, setting.size(25, 1)),
        "megabytes": peak_megabytes(ours),
        "baseline_megabytes": peak_megabytes(baseline),
        "tenfold_megabytes": peak_megabytes(larger),
    }


def infonce_loss(setting: Setting) -> Row:
    """DenseCL's dense loss, with its matching and the queue's update, against lightly's."""
    size, match = setting.size(65536, 2048), peer("lightly.models.utils").select_most_similar
    anchor, target = _patches(32, 512).detach(), _patches(32, 512).detach()
    queries, keys = _patches(32, 128), _patches(32, 128).detach()
    loss, theirs = InfoNCELoss("queue", 0.2, size), peer("lightly.loss").NTXentLoss(0.2, memory_bank_size=(size, 128))
    loss.build(128)
    theirs.to(DEVICE).memory_bank.bank.copy_(loss.to(DEVICE).get_buffer("queue.keys"))

    def own() -> Tensor:
        value = loss(Pairs(queries, keys, Nearest()(anchor, target).matrix))
        loss.update([keys])
        return value

    def lightlys() -> Tensor:
        matched = match(anchor.features, target.features, keys.features)
        return theirs(queries.features.flatten(0, 1), matched.flatten(0, 1))

    ours, baseline = (_with_gradients(work, [queries.features]) for work in (own, lightlys))
    return {
        "agrees": agree(ours(), baseline()),
        **race(ours, baseline, setting.size(5, 1)),
        "megabytes": peak_megabytes(ours),
        "baseline_megabytes": peak_megabytes(baseline),
    }


def _patches(images: int, dim: int) -> Patches:
    features = torch.randn(images, 49, dim, device=DEVICE, requires_grad=True)
    return Patches(features, features.new_zeros(images, 49, 4), features.new_ones(images, 49).bool(), (7, 7))


def _window_pairs(images: int) -> Pairs:
    return Neighborhood(3)(_patches(images, 256), _patches(images, 256))


def _with_gradients(loss: Callable[[], Tensor], leaves: list[Tensor]) -> Callable[[], list[Tensor]]:
    def work() -> list[Tensor]:
        value = loss()
        return [value.detach(), *torch.autograd.grad(value, leaves)]

    return work
