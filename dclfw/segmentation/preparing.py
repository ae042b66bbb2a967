"""What a module needs besides its steps: the linear classifier's examples, a gauge, and another model's labels."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor
from tqdm import tqdm

from dclfw.base import distributed
from dclfw.base.devices import full_precision
from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.core.geometry import IGNORE
from dclfw.core.pixel_values import filled
from dclfw.core.types import Batch
from dclfw.data.loading.choosing import with_every_class
from dclfw.encoders.base import Encoder
from dclfw.prediction.examples import Example, example_from
from dclfw.prediction.gauge import Gauge
from dclfw.segmentation.contract import MaskData
from dclfw.segmentation.network import NetworkHead
from dclfw.segmentation.stored import network_of
from dclfw.segmentation.unet import UNet
from dclfw.weights.load import load_encoder
from dclfw.weights.stored import under

_MOST_LINEAR_PIECES = 64
_MOST_GAUGED_PIECES = 64


def linear_examples(
    data: MaskData, maps_of: Callable[[Batch], Tensor], places_of: Callable[[Tensor], Tensor], device: torch.device
) -> list[Example]:
    """Return some labelled pieces that hold every class, the same on every rank.

    Args:
        data: The pieces.
        maps_of: Gives the frozen maps (N, D, h, w) of a batch's whole pieces.
        places_of: Numbers labels from 0.
        device: Where the batches are needed.
    """
    source = data.training_pieces
    found = []
    batches = data.training_sample(with_every_class(data.lessons.areas, _MOST_LINEAR_PIECES), device)
    for batch in tqdm(batches, "Frozen maps", unit="batch", disable=distributed.rank() > 0):
        for index, maps in zip(batch.ids.tolist(), maps_of(batch).cpu(), strict=True):
            labels = places_of(source.labels(index))
            if (labels != IGNORE).any():
                found.append((index, example_from([maps], source.image(index), labels)))
    return [example for _, example in sorted(distributed.gather_lists(found), key=lambda row: row[0])]


def gauge_of(encoder: Encoder, data: MaskData) -> Gauge:
    """Fit what ``predict`` compares new images with, on labelled pieces at their files' own resolution."""
    lessons, whole = data.lessons, data.training_pieces.whole
    pieces = [lessons.pieces[place] for place in evenly_spaced(len(lessons.pieces), _MOST_GAUGED_PIECES)]
    parts = []
    for index in dict.fromkeys(piece.image for piece in pieces):
        with suppress(UnreadableImageError):  # the loader reports it
            image = whole.image(index)
            parts += [image[:, piece.rows, piece.cols].clone() for piece in pieces if piece.image == index]
    with torch.autocast(encoder.mean.device.type, enabled=False):
        return Gauge.fit(encoder, parts, len(parts), 16 / lessons.geometry.scale)


@full_precision()
def label_by(model: str, data: MaskData, device: torch.device) -> None:
    """Give the training pieces that have no mask those of another run. The ranks share the work."""
    loaded = load_encoder(model)
    network = network_of(loaded)
    if network is None:
        raise UserError(f"{model} cannot teach, as it writes no masks. Give a run of `segment` as --init_from.")
    if list(network.plan.classes) != data.lessons.classes:
        raise UserError(f"{model} has other classes than these masks. Give it the same --data flags as that run had.")
    head = NetworkHead(network.to(device))
    source = data.training_pieces
    lacking = [index for index, piece in enumerate(source.pieces) if piece.image not in source.masked]
    own = lacking[distributed.rank() :: distributed.world_size()]
    labels = []
    for index in tqdm(own, "The teacher's masks", unit="piece", disable=distributed.rank() > 0):
        with suppress(UnreadableImageError):  # the loader reports it
            image = source.picture(index).decode(1)
            found = head.predict(loaded.encoder, filled(image), 1 / source.geometry.scale).labels
            labels.append((index, found.masked_fill(image.float().isnan().any(dim=0), IGNORE)))
    source.given_labels = dict(distributed.gather_lists(labels))


def take_decoder(model: str, decoder: UNet) -> None:
    """Give a decoder those tensors of a run's decoder that it has a place for."""
    wanted = decoder.state_dict()
    saved = under("decoder.", load_encoder(model, quiet=True).stored.heads)
    fitting = {key: tensor for key, tensor in saved.items() if key in wanted and wanted[key].shape == tensor.shape}
    decoder.load_state_dict(fitting, strict=False)
