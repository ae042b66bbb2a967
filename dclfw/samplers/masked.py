"""The tokens that the student could not see (iBOT; Zhou et al., 2022)."""

from dclfw.core.types import Encoding, Patches, View
from dclfw.samplers.base import Sampler
from dclfw.samplers.grid import grid_patches


class MaskedSampler(Sampler):
    """Take the student's masked tokens, and all of the teacher's, who sees the view unmasked."""

    aligns = False
    # As in iBOT, the head sees all tokens. Or else its BatchNorm would have other statistics than the teacher's.
    projects_all = True

    def forward(self, encoding: Encoding, partner: View) -> Patches:
        patches = grid_patches(encoding, self.level)
        if encoding.view.mask is None:
            return patches
        return patches._replace(valid=encoding.view.mask.flatten(1))
