"""Query tokens (ADCLR and PQCL; Zhang et al., 2023)."""

from dclfw.base.errors import UserError
from dclfw.core.types import Encoding, Patches, View
from dclfw.samplers.base import Sampler
from dclfw.samplers.grid import grid_patches


class QuerySampler(Sampler):
    """Take the query tokens that were encoded with a view. For the query crop itself, take its grid."""

    def forward(self, encoding: Encoding, partner: View) -> Patches:
        if encoding.queries is not None:
            return encoding.queries
        if encoding.view.is_global:
            raise UserError("QuerySampler needs an encoder with query tokens: CropQueryViT or PositionQueryViT.")
        return grid_patches(encoding, self.level)
