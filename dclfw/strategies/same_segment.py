"""DetCon's rule (Hénaff et al., 2021)."""

from collections.abc import Collection

from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.core.types import Patches
from dclfw.data.side.maps import SideMap
from dclfw.data.side.superpixels import SegmentChoice, check_integers
from dclfw.strategies.base import NO_COORDINATES, PairStrategy


class SameSegment(PairStrategy):
    """Pair the patches that lie mostly in one segment.

    Args:
        map: The side map that holds the segments. By default "segments" or, if the data has no maps, "superpixels".
        superpixels: About how many superpixels an image is cut into.
        ignore: The value that marks pixels of no segment. Negative values always do.
        within: A strategy whose pairs are the candidates. By default, any two patches are candidates.
    """

    needs_coordinates = False

    def __init__(
        self,
        map: str | None = None,
        superpixels: int = 64,
        ignore: int | None = None,
        within: PairStrategy | None = None,
    ) -> None:
        super().__init__()
        self.segments = SegmentChoice(map, superpixels)
        self.ignore = ignore
        self.within = within
        self.aligned = within is not None and within.aligned

    def wanted_maps(self, given: Collection[str]) -> dict[str, SideMap]:
        return self.segments.wanted(given)

    def matrix(self, anchor: Patches, target: Patches) -> Tensor:
        name = self.segments.among(anchor.maps)
        if name == self.segments.computed and not anchor.shares_coordinates(target):
            raise UserError(NO_COORDINATES.format("SameSegment with superpixels"))
        anchor_segments = check_integers(name, anchor.maps[name])[:, :, None]
        target_segments = target.maps[name][:, None]
        same = (anchor_segments == target_segments) & (anchor_segments >= 0)
        if self.ignore is not None:
            same &= anchor_segments != self.ignore
        if self.within is None:
            return same
        return self.within(anchor, target).weights() * same
