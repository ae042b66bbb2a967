"""A frozen model of any architecture as the target side."""

import math
import statistics
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dclfw.base import distributed
from dclfw.base.devices import has_bfloat16
from dclfw.base.errors import UnreadableImageError, UserError, check_range, log
from dclfw.base.spacing import evenly_spaced
from dclfw.core.attention import Attention
from dclfw.core.pixel_values import bands_note, for_model
from dclfw.core.types import Batch, View
from dclfw.data.contract import DenseData, Split
from dclfw.data.loading.whole_images import WholeImages
from dclfw.data.source import ImageSource, as_float
from dclfw.encoders.base import Encoder
from dclfw.encoders.encodings import Encodings
from dclfw.features.extraction import FeatureExtractor
from dclfw.heads.centered import Centered
from dclfw.heads.mlp import MLP
from dclfw.teachers.base import TargetSide
from dclfw.teachers.cutting import Cutter, whitening_matrix
from dclfw.teachers.map_cache import WHOLE_MAPS, CachedMaps, Compute, reserve
from dclfw.terms.term import Term
from dclfw.weights.identity import identity_of_encoder, in_full_precision
from dclfw.weights.load import fingerprint_of, load_encoder

_IMAGES_FOR_SHAPE = 16
_IMAGES_FOR_MEAN = 64
_FILE_HEADER_BYTES = 128
_CELL = 16  # pixels per cell, as ``Encoder.feature_map`` counts them for any patch size


class FrozenTeacher(TargetSide):
    """A trained model that sees each whole image, enlarged. A view's targets are cut out of its map by the view's box.

    The targets go through no head, so the student's projector must end at the teacher's width: ``MLP(dim=None)`` does.
    A checkpoint holds the teacher's name and a fingerprint, and not its weights.

    Args:
        model: Any MODEL: a Hugging Face or timm name, a run, an export or a weight file.
        patches: About how many patches the teacher's map of an image has. The images' usual aspect ratio is kept.
        center: Whether the maps' mean over the training images is subtracted from them.
        cache_gb: The most disk space, in GB, for the maps of all teachers. This run's maps are computed once if they
            fit into it. If they do not, the teacher runs in every step.
        whiten: How far the centered maps are whitened, from 0 to 1. It gives more weight to the teacher's weak
            directions, which tell small and rare things apart.
        bfloat16: Whether the maps are computed in bfloat16 on a device that has it. That takes about half the time,
            and changes DINOv2's by 3%.
        identity: Its ``width`` and ``fingerprint``, as a checkpoint records them. It is then loaded only to train.
    """

    def __init__(
        self,
        model: str = "facebook/dinov2-small",
        patches: int = 768,
        center: bool = True,
        cache_gb: float = 4.0,
        *,
        whiten: float = 0.0,
        bfloat16: bool = False,
        identity: dict[str, Any] | None = None,
    ) -> None:
        check_range("The teacher's patches", patches, 1, 128**2)
        check_range("The teacher's cache_gb", cache_gb)
        check_range("The teacher's whiten", whiten, 0, 1)
        if whiten and not center:
            raise UserError("Only centered maps can be whitened. Set the teacher's center to true, or whiten to 0.")
        self.model = str(model)
        self.patches = patches
        self.center = center
        self.cache_gb = cache_gb
        self.whiten = whiten
        self.bfloat16 = bfloat16
        self.identity = dict(identity or {})
        self._mean: Tensor | None = None
        self._whitening: Tensor | None = None
        self._bands: Sequence[int] | None = None

    def spec_arguments(self) -> dict[str, Any]:
        return {**self.arguments(), "identity": self.identity}

    def build(self, student: Encoder, terms: Sequence[Term]) -> None:
        if not self.identity:
            self._load()
        width = self.identity["width"]
        for term in terms:
            if isinstance(term.projector, MLP) and term.projector.dim is None:
                term.projector.dim = width
            term.build(student.channels, False, terms[0])
            if self.whiten and any(isinstance(head, Centered) for head in term.modules()):
                raise UserError("The head Centered cannot follow whitened targets. Set --model.teacher.whiten 0.")
            if term.dim != width:
                raise UserError(
                    f"The projector gives {term.dim} channels, but the teacher's features have {width}. Use an MLP "
                    "with no dim of its own: --model.projector MLP --model.projector.dim null."
                )
            if list(term.sampler.parameters()):
                raise UserError(f"A frozen teacher cannot share the layers of {type(term.sampler).__name__}.")
            term.follow_frozen_teacher()

    def prepare(self, data: object, device: torch.device, terms: Sequence[Term], training: bool) -> None:
        if not isinstance(data, DenseData):
            raise UserError("A frozen teacher needs whole images, which only a dclfw datamodule gives.")
        if data.partner is not None:
            raise UserError("A frozen teacher sees only each image itself, so it cannot be used with data.partner.")
        encoder = self._load().to(device)
        self._bands = data.rgb_bands
        if encoder.in_channels == 3 and distributed.rank() == 0:
            for line in bands_note(data.channels or 3, self._bands, "The teacher"):
                log.warning(line)
        train = data.source_of("train")
        size = encoder.size_for(self._shape(train))
        whole = WholeImages(size)
        in_bfloat16 = self.bfloat16 and has_bfloat16(device.type)
        compute = partial(self._whole_map, whole, device, in_bfloat16)
        trained = data.indices_of("train")
        for_mean = [trained[place] for place in evenly_spaced(len(trained), _IMAGES_FOR_MEAN)]
        needed: dict[Split, Sequence[int]] = {"train": trained, "val": data.indices_of("val")}
        if not training:
            needed["train"] = sorted({*for_mean, *data.calibration_indices()})
        caches = self._filled_caches(data, needed, size, compute, in_bfloat16)
        for split in needed:
            data.add_extras(split, caches[split] if caches else whole)

        def map_of(index: int) -> Tensor:
            train.image(index)  # an unreadable image has no entry in the cache
            return caches["train"](train, index)[WHOLE_MAPS] if caches else compute(train, index).half()

        self._mean = torch.zeros(self.identity["width"], device=device)
        if self.center:
            self._measure(map_of, for_mean, device)
        for term in terms:
            for head in term.modules():
                if isinstance(head, Centered):
                    head.center.copy_(self._mean)

    def encode(
        self, batch: Batch, student: Encoder, own: Encoder | None, anchors: Collection[int], targets: Collection[int]
    ) -> tuple[Encodings, Encodings]:
        if self._mean is None or not batch.extras:
            raise UserError("A frozen teacher has not seen its data. Use a Trainer, or call model.prepare(datamodule).")
        encodings = Encodings(student, batch.views, {*anchors, *targets})
        maps = batch.extras.get(WHOLE_MAPS)
        if maps is None:
            maps = self._maps(batch.extras["whole_images"]).half()
        whole = maps.to(torch.float32, memory_format=torch.channels_last)  # or else each cut would copy it
        cutter = Cutter(whole, self._mean, self._whitening, encodings, self._attention)
        unmasked = [view._replace(mask=None) for view in batch.views]
        return encodings, Encodings(cutter, unmasked)  # type: ignore[arg-type]

    def for_term(self, encodings: Encodings | None, term: Term) -> Encodings:
        assert encodings is not None
        assert isinstance(encodings.encoder, Cutter)
        # A sampler with a finer grid than the student's map gets the teacher's own detail.
        side = getattr(term.sampler, "size", None) or 0
        cutter = encodings.encoder._replace(level=term.sampler.level, least_side=side)
        return Encodings(cutter, encodings.views)

    def whole_maps(self, encodings: Encodings | None) -> Tensor:
        assert encodings is not None
        assert isinstance(encodings.encoder, Cutter)
        return encodings.encoder.whole

    def check_saved(self, saved: Any) -> None:
        recorded = (saved or {}).get("init_args", {}).get("identity", self.identity)
        if recorded != self.identity:
            raise UserError(
                f"The teacher {self.model} has other weights than when this run began. Restore it, name the checkpoint "
                "that it was then as --model.teacher.model, or give another --run_dir."
            )

    def _load(self) -> Encoder:
        if self.network is None:
            loaded = load_encoder(self.model)
            if not loaded.trained:
                raise UserError(f"The teacher {self.model} is untrained. Name one such as facebook/dinov2-small.")
            encoder = loaded.encoder.requires_grad_(False)
            found = {"width": encoder.channels[encoder.level_near(_CELL)], "fingerprint": fingerprint_of(encoder)}
            if self.identity not in ({}, found):
                raise UserError(f"The teacher {self.model} has other weights than the checkpoint was trained with.")
            self.network = encoder
            self.identity = found
        return self.network

    def _whole_map(
        self, whole: WholeImages, device: torch.device, in_bfloat16: bool, source: ImageSource, index: int
    ) -> Tensor:
        """Return the map (D, h, w) of one whole image, from a teacher that is or can be loaded on ``device``."""
        image = whole.image(source, index)[None].to(device)
        with torch.autocast(device.type, torch.bfloat16) if in_bfloat16 else in_full_precision(device):
            return self._maps(image)[0]

    def _maps(self, images: Tensor) -> Tensor:
        """Return the teacher's maps (N, D, h, w) of whole images (N, C, H, W) that are on its device."""
        encoder = self._load()
        extractor = FeatureExtractor(
            encoder.feature_map, images.device, channels=encoder.in_channels, bands=self._bands
        )
        return extractor.features_of(as_float(images).clamp(0, 1))

    def _attention(self, view: View) -> Attention:
        encoder = self._load().to(view.images.device)
        return encoder.attention(view._replace(images=for_model(view.images, encoder.in_channels, self._bands)))

    def _shape(self, source: ImageSource) -> tuple[int, int]:
        """Return the (height, width) that has about ``patches`` cells, at the images' median aspect ratio."""
        ratios = []
        for index in evenly_spaced(len(source), _IMAGES_FOR_SHAPE):
            with suppress(UnreadableImageError):
                width, height = source.picture(index).size
                ratios.append(width / height)
        ratio = statistics.median(ratios or [1])
        rows = max(1, round(math.sqrt(self.patches / ratio)))
        return _CELL * rows, _CELL * max(1, round(self.patches / rows))

    def _measure(self, map_of: Callable[[int], Tensor], indices: Sequence[int], device: torch.device) -> None:
        """Set the mean and the whitening from the maps (D, H, W) of those images that can be read."""
        means = []
        squares = torch.zeros((), device=device, dtype=torch.float64)
        for index in indices:
            try:
                maps = map_of(index)
            except UnreadableImageError:
                continue
            means.append(maps.float().mean(dim=(1, 2)).to(device))
            if self.whiten:
                cells = maps.flatten(1).to(device, torch.float64)
                squares = squares + cells @ cells.T / cells.shape[1]
        if not means:
            return
        self._mean = torch.stack(means).mean(dim=0)
        if self.whiten:
            mean = self._mean.double()
            self._whitening = whitening_matrix(squares / len(means) - mean.outer(mean), self.whiten)

    def _filled_caches(
        self,
        data: DenseData,
        needed: dict[Split, Sequence[int]],
        size: tuple[int, int],
        compute: Compute,
        in_bfloat16: bool,
    ) -> dict[Split, CachedMaps]:
        """Return the cached maps of each split's ``needed`` images. If they cannot be cached, say why and give none."""
        encoder = self._load()
        stride = encoder.strides[encoder.level_near(_CELL)]
        cells = math.ceil(size[0] / stride) * math.ceil(size[1] / stride)
        map_bytes = 2 * self.identity["width"] * cells + _FILE_HEADER_BYTES
        needed_gb = map_bytes * sum(map(len, needed.values())) / 1e9
        if needed_gb > self.cache_gb:
            _say_uncached(f"its maps would take {needed_gb:.2g} GB, and --model.teacher.cache_gb is {self.cache_gb:g}")
            return {}
        words = [identity_of_encoder(encoder), f"{size[0]}x{size[1]}", *map(str, self._bands or ())]
        if in_bfloat16:
            words.append("bf16")
        # A loader's process cannot use the GPU, so it loads a teacher of its own if it ever misses a map.
        spare = FrozenTeacher(self.model, identity=self.identity)
        spare._bands = self._bands
        recompute = partial(spare._whole_map, WholeImages(size), torch.device("cpu"), in_bfloat16)
        caches = {
            split: CachedMaps("-".join(words), data.source_of(split), needed[split], recompute) for split in needed
        }
        if not all(cache.is_fixed(data.source_of(split)) for split, cache in caches.items()):
            _say_uncached("the Dataset's images change from one visit to the next")
            return {}
        reserve(list(caches.values()), map_bytes, self.cache_gb * 1e9)
        if not all(cache.fill(compute, map_bytes) for cache in caches.values()):
            _say_uncached("its maps cannot be written to the cache")
            return {}
        return caches


def _say_uncached(reason: str) -> None:
    if distributed.rank() == 0:
        log.info("The teacher runs in every step, because %s.", reason)
