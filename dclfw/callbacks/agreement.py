"""The frozen reference encoder of a run, and whether agreement with that encoder can judge the run."""

import torch

from dclfw.base import distributed
from dclfw.base.errors import UserError, log
from dclfw.core.pixel_values import bands_note
from dclfw.data.contract import DenseData
from dclfw.encoders.base import Encoder
from dclfw.features.reference_clusters import ReferenceLabels, lineage_of
from dclfw.modules.contract import RunModule


def reference_for(model: str, clusters: int, data: DenseData | None, device: torch.device) -> ReferenceLabels:
    """Return the clusters that the features of the reference ``model`` form on a datamodule's monitor images."""
    if data is None:
        raise UserError("pairs.reference needs a dclfw datamodule, whose monitor images it can cluster.")
    if distributed.rank() == 0:
        for line in bands_note(data.channels or 3, data.rgb_bands, "The reference"):
            log.warning(line)
    return ReferenceLabels(model, clusters, data.monitor_images, device, data.rgb_bands)


def role_of(reference: ReferenceLabels, module: torch.nn.Module) -> str | None:
    """Return the part that the reference's weights have in a module, such as "the teacher", or None."""
    if isinstance(module, RunModule):
        networks = module.networks()
    else:
        networks = {f"in {name}": part for name, part in module.named_modules() if isinstance(part, Encoder)}
    for role, network in networks.items():
        if lineage_of(network.model) == reference.lineage:
            return role
    return None
