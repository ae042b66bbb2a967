"""A common grid on the overlap of two crops (the paper's section 2.3)."""

from dclfw.base.errors import check_range
from dclfw.core import geometry
from dclfw.core.types import Encoding, Patches, View
from dclfw.samplers.base import Sampler, as_rows
from dclfw.samplers.grid import cell_patches


class OverlapSampler(Sampler):
    """Lay one grid over the region that both crops show, so that index i is the same region in both.

    Where the crops do not meet, all of the image's patches are invalid.

    Args:
        size: The grid's side. By default the grid has the feature map's shape.
        level: Which feature map to read: -1 is the coarsest.
        stride: Read the map whose stride is nearest to this, in place of ``level``.
    """

    uses_partner = True

    def __init__(self, size: int | None = None, level: int = -1, stride: int | None = None) -> None:
        super().__init__(level)
        self.stride = stride
        if size is not None:
            check_range("OverlapSampler size", size, 1)
        self.size = size

    def forward(self, encoding: Encoding, partner: View) -> Patches:
        view = encoding.view
        maps = encoding.maps[self.level]
        grid = (maps.shape[2], maps.shape[3]) if self.size is None else (self.size, self.size)
        if view.boxes is partner.boxes:  # a view that is paired with itself
            return cell_patches(geometry.on_grid(maps, grid), view)
        common, meets = geometry.intersection(view.boxes, partner.boxes)
        features = geometry.resample(maps, geometry.relative_to(common, view.boxes), grid)
        valid = meets[:, None].expand(-1, grid[0] * grid[1])
        return Patches(as_rows(features), geometry.cell_boxes(common, grid), valid, grid, view)
