"""A frozen model of any architecture as the target side."""

import math
import statistics
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any, get_args

import torch
from torch import Tensor

from dclfw.base import distributed
from dclfw.base.devices import full_precision, has_bfloat16
from dclfw.base.errors import UnreadableImageError, UserError, check_range, log
from dclfw.base.spacing import evenly_spaced
from dclfw.core.attention import Attention
from dclfw.core.pixel_values import bands_note, for_model
from dclfw.core.types import Batch, View
from dclfw.data.contract import DenseData, Split
from dclfw.data.loading.whole_images import WholeImages
from dclfw.data.source import ImageSource
from dclfw.encoders.base import Encoder
from dclfw.encoders.encodings import Encodings
from dclfw.features.extraction import FeatureExtractor
from dclfw.heads.centered import Centered
from dclfw.heads.mlp import MLP
from dclfw.teachers.base import TargetSide
from dclfw.teachers.cutting import Cutter, whitening_matrix
from dclfw.teachers.maps import TeacherMaps
from dclfw.teachers.requests import Requests, requests_in, without_requests
from dclfw.terms.term import Term
from dclfw.weights.identity import identity_of_encoder, in_full_precision
from dclfw.weights.load import fingerprint_of, load_encoder

_IMAGES_FOR_SHAPE = 16
_FILE_HEADER_BYTES = 128
_CELL = 16  # pixels per cell, as ``Encoder.feature_map`` counts them for any patch size

_Supply = tuple[dict[Split, Requests], TeacherMaps]


class FrozenTeacher(TargetSide):
    """A trained model that sees each whole image, enlarged. A view's targets are cut out of its map by the view's box.

    The targets go through no head, so the student's projector must end at the teacher's width: ``MLP(dim=None)`` does.
    A checkpoint holds the teacher's name and a fingerprint, and not its weights.

    Args:
        model: Any MODEL: a Hugging Face or timm name, a run, an export or a weight file.
        patches: About how many patches the teacher's map of an image has. The images' usual aspect ratio is kept.
        center: Whether the maps' mean over the training images is subtracted from them.
        cache_gb: The most disk space, in GB, for the maps of all teachers. If this run's maps fit into it, each is
            computed when a step first needs it. If they do not, the teacher runs in every step.
        whiten: How far the centered maps are whitened, from 0 to 1. It gives more weight to the teacher's weak
            directions, which tell small and rare things apart.
        bfloat16: Whether the maps are computed in bfloat16 on a device that has it. That takes about half the time,
            and changes DINOv2's by 3%.
        center_images: How many training images the mean and the whitening come from. The first step waits for them.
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
        center_images: int = 64,
        identity: dict[str, Any] | None = None,
    ) -> None:
        check_range("The teacher's patches", patches, 1, 128**2)
        check_range("The teacher's cache_gb", cache_gb)
        check_range("The teacher's whiten", whiten, 0, 1)
        check_range("The teacher's center_images", center_images, 1)
        if whiten and not center:
            raise UserError("Only centered maps can be whitened. Set the teacher's center to true, or whiten to 0.")
        self.model = str(model)
        self.patches = patches
        self.center = center
        self.cache_gb = cache_gb
        self.whiten = whiten
        self.bfloat16 = bfloat16
        self.center_images = center_images
        self.identity = dict(identity or {})
        self._mean: Tensor | None = None
        self._whitening: Tensor | None = None
        self._maps: TeacherMaps | None = None
        self._bands: Sequence[int] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_maps": None}  # they hold the data, which a copy of the model must not take along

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
        trained = data.indices_of("train")
        for_mean = [trained[place] for place in evenly_spaced(len(trained), self.center_images)]
        needed: dict[Split, Sequence[int]] = {"train": trained, "val": data.indices_of("val")}
        if not training:
            needed["train"] = sorted({*for_mean, *data.calibration_indices()})
        requests, self._maps = self._cached(data, needed, size, device) or self._uncached(data, size, device)
        for split, own in requests.items():
            data.add_extras(split, own)
        self._mean = torch.zeros(self.identity["width"], device=device)
        if self.center:
            self._measure(self._maps.of_images(requests["train"], train, for_mean))
        for term in terms:
            for head in term.modules():
                if isinstance(head, Centered):
                    head.center.copy_(self._mean)

    def encode(
        self, batch: Batch, student: Encoder, own: Encoder | None, anchors: Collection[int], targets: Collection[int]
    ) -> tuple[Encodings, Encodings]:
        requests = requests_in(batch)
        if self._mean is None or self._maps is None or requests is None:
            raise UserError("A frozen teacher has not seen its data. Use a Trainer, or call model.prepare(datamodule).")
        encodings = Encodings(student, batch.views, {*anchors, *targets})
        whole = self._maps(requests) if requests else self._mean.new_ones(len(batch.ids), len(self._mean), 1, 1)
        cutter = Cutter(whole, self._mean, self._whitening, encodings, self._attention)
        unmasked = [view._replace(mask=None) for view in batch.views]
        return encodings, Encodings(cutter, unmasked)  # type: ignore[arg-type]

    def without_targets(self, batch: Batch) -> Batch:
        return without_requests(batch)

    def progress(self) -> str | None:
        return None if self._maps is None else self._maps.progress()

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

    def _run(self, device: torch.device, is_cached: bool, images: Tensor) -> Tensor:
        """Return the teacher's maps (N, D, h, w) of whole images (N, C, H, W) from 0 to 1."""
        encoder = self._load()
        extractor = FeatureExtractor(encoder.feature_map, device, encoder.mean.dtype, encoder.in_channels, self._bands)
        precision: AbstractContextManager[object] = in_full_precision(device) if is_cached else nullcontext()
        if self._uses_bfloat16(device):
            precision = torch.autocast(device.type, torch.bfloat16)
        # A map must not depend on whether a step, which allows TF32, or a validation has asked for it first.
        with precision, full_precision():
            return extractor.features_of(images)

    def _uses_bfloat16(self, device: torch.device) -> bool:
        return self.bfloat16 and has_bfloat16(device.type)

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

    def _measure(self, all_maps: Iterable[Tensor]) -> None:
        """Set the mean and the whitening from some maps (D, h, w)."""
        means = []
        squares: Any = 0
        for maps in all_maps:
            means.append(maps.mean(dim=(1, 2)))
            if self.whiten:
                cells = maps.flatten(1).double()
                squares = squares + cells @ cells.T / cells.shape[1]
        if not means:
            return
        self._mean = torch.stack(means).mean(dim=0)
        if self.whiten:
            mean = self._mean.double()
            self._whitening = whitening_matrix(squares / len(means) - mean.outer(mean), self.whiten)

    def _cached(
        self, data: DenseData, needed: dict[Split, Sequence[int]], size: tuple[int, int], device: torch.device
    ) -> _Supply | None:
        """Arrange for the maps of each split's ``needed`` images to be cached. If they cannot be, say why."""
        encoder = self._load()
        stride = encoder.strides[encoder.level_near(_CELL)]
        cells = math.ceil(size[0] / stride) * math.ceil(size[1] / stride)
        map_bytes = 2 * self.identity["width"] * cells + _FILE_HEADER_BYTES
        needed_gb = map_bytes * sum(map(len, needed.values())) / 1e9
        if needed_gb > self.cache_gb:
            _say_uncached(f"its maps would take {needed_gb:.2g} GB, and --model.teacher.cache_gb is {self.cache_gb:g}")
            return None
        words = [identity_of_encoder(encoder), f"{size[0]}x{size[1]}xD", *map(str, self._bands or ())]
        if self._uses_bfloat16(device):
            words.append("bf16")
        whole = WholeImages(size)
        requests = {split: Requests(whole, data.source_of(split), "-".join(words), needed[split]) for split in needed}
        if not all(own.is_fixed(data.source_of(split)) for split, own in requests.items()):
            _say_uncached("the Dataset's images change from one visit to the next")
            return None
        maps = TeacherMaps(partial(self._run, device, True), device, list(requests.values()))
        if not maps.reserve(map_bytes, self.cache_gb * 1e9):
            _say_uncached("the cache's disk has no room for its maps")
            return None
        return requests, maps

    def _uncached(self, data: DenseData, size: tuple[int, int], device: torch.device) -> _Supply:
        requests = {split: Requests(WholeImages(size), data.source_of(split)) for split in get_args(Split)}
        return requests, TeacherMaps(partial(self._run, device, False), device, [])


def _say_uncached(reason: str) -> None:
    if distributed.rank() == 0:
        log.info("The teacher runs in every step, because %s.", reason)
