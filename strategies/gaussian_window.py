"""A weighted B: near patches count fully, and far ones fade out instead of being cut off."""

import torch

from dclfw import PairStrategy, Patches, UserError


class GaussianWindow(PairStrategy):
    """Weight each pair by a Gaussian of the patches' distance on the grid.

    Args:
        sigma: The Gaussian's deviation, in patches. Pairs beyond three deviations are dropped.
    """

    def __init__(self, sigma: float = 1.0) -> None:
        super().__init__()
        if not sigma > 0:
            raise UserError(f"GaussianWindow's sigma must be above 0, not {sigma}.")
        self.sigma = sigma

    def matrix(self, anchor: Patches, target: Patches) -> torch.Tensor:
        if anchor.grid is None:
            raise UserError("GaussianWindow needs patches on a grid.")
        cells = torch.cartesian_prod(*(torch.arange(side, device=anchor.features.device) for side in anchor.grid))
        squared = (cells[:, None] - cells).square().sum(dim=-1) / self.sigma**2
        return torch.exp(-squared / 2) * (squared <= 9)
