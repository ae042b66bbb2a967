"""The network and the record of its labels, from a run that has been loaded as a MODEL."""

from itertools import chain

from dclfw.base.errors import UserError
from dclfw.data.files.reading import Reading
from dclfw.prediction.gauge import Gauge
from dclfw.prediction.saved import SavedHead
from dclfw.segmentation.network import MaskNetwork, NetworkHead, Plan
from dclfw.segmentation.unet import UNet
from dclfw.storage.cache import digest
from dclfw.weights.load import Loaded, fingerprint_of
from dclfw.weights.spec import build_encoder, build_part
from dclfw.weights.stored import fill, under


def network_of(loaded: Loaded) -> MaskNetwork | None:
    """Return the whole network in eval mode, around the loaded encoder, or None if the MODEL has no decoder."""
    stored = loaded.stored
    if stored.model is None or stored.masks is None:
        return None
    arguments = stored.model["init_args"]
    plan = Plan.of(arguments.get("plan"))
    frozen, width = None, None
    if arguments.get("frozen") is not None:
        frozen = build_encoder(arguments["frozen"], stored.origin)
        fill(frozen, under("frozen.", stored.heads), f"The frozen model of {stored.origin} is damaged")
        width = frozen.channels[frozen.level_near(16)]
    decoder = build_part(arguments.get("decoder"), UNet, f"the decoder of {stored.origin}")
    decoder.build(loaded.encoder, len(plan.classes), width)
    fill(decoder, under("decoder.", stored.heads), f"The decoder of {stored.origin} does not fit its encoder")
    return MaskNetwork(loaded.encoder, decoder, frozen, plan).to(loaded.encoder.mean.device).eval()


def head_of(loaded: Loaded) -> SavedHead | None:
    """Return the network as a head of ``predict``, or None if the MODEL has no decoder."""
    network = network_of(loaded)
    masks = loaded.stored.masks
    if network is None or masks is None:
        return None
    try:
        gauge = None if masks["gauge"] is None else Gauge(**masks["gauge"])
        record = {**masks["record"], "description": loaded.description}
        return SavedHead(NetworkHead(network), Reading.of(masks["reading"]), record, gauge)
    except (KeyError, TypeError) as error:
        raise UserError(f"The record of the labels in {loaded.stored.origin} is damaged: {error!r}.") from error


def fingerprint_of_run(loaded: Loaded) -> str:
    """Return a digest that changes with any of the network's weights, and with the settings of its decoder."""
    others = (tensor.numpy().tobytes() for tensor in loaded.stored.heads.values())
    arguments = (loaded.stored.model or {}).get("init_args", {})
    settings = repr([arguments.get("decoder"), arguments.get("plan")])
    return digest(chain([fingerprint_of(loaded.encoder), settings], others))[:16]
