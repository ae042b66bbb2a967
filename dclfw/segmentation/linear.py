"""The linear classifier on a frozen model's features, whose probabilities are mixed with the U-Net's."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dclfw.features.tiles import Tiling
from dclfw.metrics.scores.probe import class_ious, stacked_counts
from dclfw.prediction.edges import along_edges, guide_of
from dclfw.prediction.examples import Example
from dclfw.prediction.fitting import fit_head

_TRUSTED_IOU = 0.5  # on the training images. A class with less is too thin for the patches, and is trusted less.
_TINY = 1e-12


class LinearPart(nn.Module):
    """The head of ``predict`` at one scale, with the statistics of the frozen features that it is fitted on."""

    mean: Tensor
    spread: Tensor
    weight: Tensor
    bias: Tensor
    trust: Tensor
    is_fitted: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width, 1, 1))
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("weight", torch.zeros(classes, width, 1, 1))
        self.register_buffer("bias", torch.zeros(classes))
        self.register_buffer("trust", torch.zeros(classes, 1, 1))
        self.register_buffer("is_fitted", torch.tensor(False))

    @torch.no_grad()
    def fit(self, examples: Sequence[Example], originals: int | None = None) -> None:
        """Fit it on some labelled pieces, whose classes are counted from 0. So many are no mirror images."""
        frozen = [example.maps[0] for example in examples]
        cells = sum(maps[0].numel() for maps in frozen)
        mean = torch.stack([maps.sum(dim=(1, 2), keepdim=True) for maps in frozen]).sum(dim=0) / cells
        squares = torch.stack([(maps - mean).square().mean(dim=0).sum() for maps in frozen]).sum()
        self.mean.copy_(mean)
        self.spread.copy_((squares / cells).sqrt() + _TINY)
        head = fit_head(examples, [Tiling(1)], originals)
        counts = [tally.counts(head.classify(maps, *tally.grid, guide).labels) for maps, tally, guide in examples]
        ious = class_ious(stacked_counts(counts).sum(dim=0))[head.classes]
        self.weight[head.classes] = head.weights[0, :, :, None, None].to(self.weight)
        self.bias[head.classes] = head.biases[0].to(self.bias)
        self.trust[head.classes] = (ious / _TRUSTED_IOU).clamp(max=1)[:, None, None].to(self.trust)
        self.is_fitted.fill_(True)

    def standardized(self, frozen: Tensor) -> Tensor:
        """Return frozen maps (N, D, h, w) with a mean of 0 and a mean square of 1."""
        return (frozen - self.mean) / self.spread

    def mixed_into(self, probabilities: Tensor, images: Tensor, frozen: Tensor, share: float) -> Tensor:
        """Return the U-Net's probabilities (N, K, H, W) with a ``share`` of its own.

        It only deals out anew what the U-Net gives the classes that it is trusted with, so it never erases a thin one.
        """
        own = F.conv2d(frozen, self.weight, self.bias).softmax(dim=1)
        own = along_edges(own, guide_of(images, frozen.shape[2], frozen.shape[3]))
        own = self.trust * F.interpolate(own, images.shape[2:], mode="bilinear")
        given_up = share * self.trust * probabilities
        own = own / (own.sum(dim=1, keepdim=True) + _TINY)
        return probabilities - given_up + given_up.sum(dim=1, keepdim=True) * own
