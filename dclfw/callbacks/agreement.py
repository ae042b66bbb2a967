"""The reference of a run, and whether agreement with it can judge that run."""

from typing import Any

import torch

from dclfw.base import distributed
from dclfw.base.errors import UserError, log
from dclfw.core.pixel_values import bands_note
from dclfw.encoders.base import Encoder
from dclfw.features.reference_clusters import ReferenceLabels, lineage_of


def reference_for(model: str, clusters: int, data: Any, device: torch.device) -> ReferenceLabels:
    """Cluster a datamodule's monitor images."""
    if not hasattr(data, "monitor_images"):
        raise UserError("pairs.reference needs a dclfw datamodule, whose monitor images it can cluster.")
    for line in (
        bands_note(getattr(data, "channels", 3), data.rgb_bands, "The reference") if not distributed.rank() else ()
    ):
        log.warning(line)
    return ReferenceLabels(model, clusters, data.monitor_images, device, data.rgb_bands)


def role_of(reference: ReferenceLabels, module: Any) -> str | None:
    """Say what part the reference's weights have in a model that is about to be trained, if any."""
    encoders = {name: part for name, part in module.named_modules() if isinstance(part, Encoder)}
    roles = {"the start" if name == "encoder" else f"in {name}": part for name, part in encoders.items()}
    if (teacher := getattr(getattr(module, "teacher", None), "network", None)) is not None:
        roles = {"the teacher": teacher, **roles}
    return next((role for role, part in roles.items() if lineage_of(part.model) == reference.lineage), None)
