"""The pooling interface, and the side of a view pair that it works on."""

from functools import cached_property
from typing import ClassVar

import torch
from torch import nn

from dclfw.core import geometry
from dclfw.core.types import Encoding, Pairs, Patches, View
from dclfw.encoders.encodings import Encodings

_MOST_MISSING = 0.5  # the share of a valid patch that may have no data


class Side:
    """One network's patches of one view. They are sampled and projected once, however many view pairs use them.

    Args:
        encodings: The batch through the network's encoder.
        heads: The network's "sampler" and "projector".
        view: The index of the view.
        partner: The index of the view that the sampler takes patches for.
        progress: The share of training that is done.
    """

    def __init__(self, encodings: Encodings, heads: nn.ModuleDict, view: int, partner: int, progress: float) -> None:
        self.encoding: Encoding = encodings[view]
        patches: Patches = heads["sampler"](self.encoding, encodings.views[partner])
        self._view = encodings.views[view]
        patches = patches._replace(progress=progress, attention_on=encodings.encoder.attention)
        self.patches = without_missing(patches, self._view)
        self._projector = heads["projector"]
        self._projects_all = heads["sampler"].projects_all

    @cached_property
    def projections(self) -> Patches:
        """The view's patches after the projector."""
        return self.project(self.patches)

    def project(self, patches: Patches) -> Patches:
        """Return any patches after this network's projector."""
        counted = patches
        if self._projects_all:
            counted = without_missing(patches._replace(valid=torch.ones_like(patches.valid)), self._view)
        features, _ = self._projector(counted)
        return patches._replace(features=features)


class Pooling:
    """Decides what a term's strategy and loss see. By default, it pools nothing."""

    whole_images: ClassVar[bool] = False
    """Whether each image ends as one vector."""

    def for_strategy(self, patches: Patches) -> Patches:
        """Return the backbone's patches as the strategy is to see them."""
        return patches

    def project(self, pairs: Pairs, anchor: Side, target: Side) -> tuple[Patches, Patches]:
        """Return the projections of both sides, once the strategy has chosen ``pairs``."""
        return anchor.projections, target.projections

    def finish(self, pairs: Pairs) -> Pairs:
        """Return the pairs that the diagnostics read, given the pairs after the predictor."""
        return pairs

    def for_loss(self, pairs: Pairs) -> Pairs:
        """Return the finished pairs as the loss is to score them."""
        return pairs


def without_missing(patches: Patches, view: View) -> Patches:
    """Return the patches, of which those are now invalid in which most pixels have no data."""
    if view.missing is None:
        return patches
    missing_shares = geometry.box_means(view.missing, view.locate(patches.boxes))[..., 0]
    return patches._replace(valid=patches.valid & (missing_shares <= _MOST_MISSING))
