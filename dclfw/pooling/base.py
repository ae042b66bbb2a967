"""The pooling interface, and the side of a view pair that it works on."""

from functools import cached_property
from typing import ClassVar, cast

import torch
from torch import nn

from dclfw.core import geometry
from dclfw.core.types import Encoding, Pairs, Patches, View
from dclfw.encoders.encodings import Encodings
from dclfw.heads.mlp import MLP
from dclfw.samplers.base import Sampler
from dclfw.samplers.grid import grid_patches
from dclfw.samplers.overlap import OverlapSampler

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
        self._sampler = cast(Sampler, heads["sampler"])
        self._projector = heads["projector"]
        self._view = encodings.views[view]
        # A sampler knows a view that is paired with itself by its identity, and an encoder may have copied it.
        self._partner = self.encoding.view if partner == view else encodings.views[partner]
        patches: Patches = self._sampler(self.encoding, self._partner)
        patches = patches._replace(progress=progress, attention_on=encodings.encoder.attention)
        self.patches = without_missing(patches, self._view)

    @cached_property
    def projections(self) -> Patches:
        """The view's patches after the projector."""
        if self._can_project_fewer():
            return self.patches._replace(features=self._sampler(self._projected_encoding(), self._partner).features)
        return self.project(self.patches)

    def project(self, patches: Patches) -> Patches:
        """Return any patches after this network's projector."""
        counted = patches
        if self._sampler.projects_all:
            counted = without_missing(patches._replace(valid=torch.ones_like(patches.valid)), self._view)
        features, _ = self._projector(counted)
        return patches._replace(features=features)

    def _can_project_fewer(self) -> bool:
        """Tell whether the map has fewer cells than there are patches, and projecting them first gives the same."""
        # One linear layer commutes with interpolation. A subclass of either part may do more than that.
        if type(self._sampler) is not OverlapSampler or type(self._projector) is not MLP:
            return False
        cells = self.encoding.maps[self._sampler.level].shape[2:].numel()
        return len(self._projector.layers) == 1 and cells < self.patches.valid.shape[1]

    def _projected_encoding(self) -> Encoding:
        """Return the encoding in which the sampler's map has been through the projector."""
        level = self._sampler.level
        cells = self.project(grid_patches(self.encoding, level))
        maps = list(self.encoding.maps)
        maps[level] = cells.features.unflatten(1, cells.grid).movedim(-1, 1)
        return self.encoding._replace(maps=tuple(maps))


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
