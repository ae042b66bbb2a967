"""The scale at which ``predict`` takes each new image, and whether the image is like the labelled ones."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from dclfw.base.errors import UserError
from dclfw.base.files import write_text
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files.contents import digest_of_image
from dclfw.data.layouts.new_images import NewImages
from dclfw.encoders.base import Encoder
from dclfw.prediction.gauge import Gauge, Sighting
from dclfw.prediction.saved import SavedHead
from dclfw.prediction.scales import LEAST_OCTAVES, Seen, Verdict, decide, size_hint
from dclfw.prediction.tilings import probe_cell

_MEMO = ".scales.json"
_TRIED_IMAGES = 3
_TRIED_PATCHES = 24  # along a side of the part of an image that is predicted at both scales
_LEAST_AGREEMENT = 0.85  # about that of two heads that are fitted on different images
_ANY_SIZE_SPREAD = 0.8  # in octaves. From here on, the labelled images show things at every size, as COCO's do.
_MUCH_LARGER = -0.9  # octaves. Among such images, one that is this much larger is a photograph of more pixels.


class Taken(NamedTuple):
    """How one new image is predicted."""

    scale: float
    is_like: bool
    """Whether it then resembles the labelled images, so that the estimate holds for it."""


def choose_scales(
    encoder: Encoder, saved: SavedHead, images: NewImages, given: float | None, out: Path, source: dict[str, Any]
) -> dict[str, Taken]:
    """Return how each readable image is taken, by its stem. Refuse if the scale is open and the masks depend on it.

    Args:
        encoder: The head's encoder.
        saved: The head.
        images: The new images.
        given: The user's scale, which is taken for all.
        out: The folder of results. It remembers each image's scale, so that no added image changes that of a mask.
        source: What those results came from.
    """
    if saved.gauge is None:
        return _without_gauge(saved, images, given or 1)
    gauge = saved.gauge
    memo = _read_memo(out / _MEMO, source)
    digests = {}
    seen = {}
    for index in tqdm(range(len(images)), "Looking at the new images", unit="image"):
        with suppress(OSError, UserError):  # an unreadable image is reported when its mask is due
            digests[index] = digest_of_image(images.path(index))
            known = memo.get(digests[index])
            seen[index] = known[0] if known else _see(encoder, saved, gauge, images, index, given)

    if given is None:
        verdicts = dict(zip(seen, decide(gauge, list(seen.values())), strict=True))
        open_ones = {index: seen[index] for index, verdict in verdicts.items() if not verdict.is_decided}
        open_ones = {index: image for index, image in open_ones.items() if digests[index] not in memo}
        if gauge.spread >= _ANY_SIZE_SPREAD and len(saved.record["sizes"]) > 1:
            for index, image in open_ones.items():
                if image.by_size <= _MUCH_LARGER:
                    verdicts[index] = Verdict(image.by_size, is_decided=True, is_contradicted=False)
        else:
            _refuse_if_it_matters(encoder, saved, images, open_ones)
    else:
        verdicts = dict.fromkeys(seen, Verdict(math.log2(given), is_decided=True, is_contradicted=False))

    for index, verdict in verdicts.items():
        is_like = not verdict.is_contradicted and seen[index].sighting.distance_at(verdict.octaves) <= gauge.limit
        memo.setdefault(digests[index], (seen[index], Taken(given or round(2**verdict.octaves, 4), is_like)))
    write_text(out / _MEMO, json.dumps({"source": source, "images": memo}), private=True)
    return {images.stems[index]: memo[digests[index]][1] for index in seen}


def _see(encoder: Encoder, saved: SavedHead, gauge: Gauge, images: NewImages, index: int, given: float | None) -> Seen:
    image = images.image(index)
    by_size, has_their_shape = size_hint((image.shape[1], image.shape[2]), saved.record["sizes"])
    if images.large(index):  # its size tells nothing of its resolution
        by_size, has_their_shape = 0.0, False
    tried = by_size if given is None else math.log2(given)
    return Seen(gauge.sight(encoder, image, [tried], searches=given is None), by_size, has_their_shape)


def _without_gauge(saved: SavedHead, images: NewImages, scale: float) -> dict[str, Taken]:
    """Take all images at one scale. Only their sizes can tell whether they are like the labelled ones."""
    taken = {}
    for index, stem in enumerate(images.stems):
        with suppress(UserError):
            cell = scale * probe_cell(images.picture(index).size)
            taken[stem] = Taken(scale, abs(math.log2(cell / saved.head.tilings[0].cell)) < LEAST_OCTAVES)
    return taken


def _refuse_if_it_matters(encoder: Encoder, saved: SavedHead, images: NewImages, open_ones: dict[int, Seen]) -> None:
    """Refuse images whose scale is open, unless some of them get nearly the same masks at both of the likely ones."""
    indices = list(open_ones)
    for place in evenly_spaced(len(indices), _TRIED_IMAGES):
        index = indices[place]
        scale = 2 ** open_ones[index].by_size
        side = round(_TRIED_PATCHES * saved.head.tilings[0].cell / min(1, scale))
        part = images.image(index)[:, :side, :side]
        as_it_is, scaled = (saved.head.predict(encoder, part, own).labels for own in (1, scale))
        if (as_it_is == scaled).float().mean() < _LEAST_AGREEMENT:
            raise UserError(
                f"{len(indices)} of the {len(images)} new images, such as {images.path(index)}, have another size than "
                "the labelled ones, and their content does not tell why. If they show such scenes at another "
                f"resolution, give --scale {scale:.3g}. If they show more or less at the same resolution, give "
                "--scale 1. The flag holds for all of --images, so give images of another kind in a call of their own."
            )


def _read_memo(path: Path, source: dict[str, Any]) -> dict[str, tuple[Seen, Taken]]:
    """Return what an earlier call with the same ``source`` has found and chosen, by the digest of each image."""
    try:
        saved = json.loads(path.read_text())
        if saved["source"] != json.loads(json.dumps(source)):
            return {}
        return {
            digest: (Seen(Sighting(*sighting), *hint), Taken(*taken))
            for digest, ((sighting, *hint), taken) in saved["images"].items()
        }
    except (OSError, ValueError, KeyError, TypeError):  # the images are then measured again
        return {}
