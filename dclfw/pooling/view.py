"""``pool: view``, which makes a term compare whole views."""

from dclfw.core.types import Pairs, Patches
from dclfw.pooling.base import Pooling
from dclfw.samplers.pooled import whole_view


class ViewPooling(Pooling):
    """Average each side's outputs over the view, after the heads."""

    whole_images = True

    def for_strategy(self, patches: Patches) -> Patches:
        return _mean(patches)

    def finish(self, pairs: Pairs) -> Pairs:
        return pairs._replace(anchor=_mean(pairs.anchor), target=_mean(pairs.target), mixing=None)


def _mean(patches: Patches) -> Patches:
    if patches.view is None:
        return patches
    return whole_view(patches.features.mean(dim=1), patches.view)._replace(progress=patches.progress)
