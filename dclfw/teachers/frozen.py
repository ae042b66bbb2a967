"""A frozen model of any architecture as the target side."""

import functools
import math
import statistics
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dclfw.base import distributed
from dclfw.base.devices import has_bfloat16
from dclfw.base.errors import UnreadableImageError, UserError, check_range, log
from dclfw.base.spacing import evenly_spaced
from dclfw.core import geometry
from dclfw.core.pixel_values import bands_note, for_model
from dclfw.core.types import Batch, Encoding, View
from dclfw.data.loading.whole_images import WholeImages
from dclfw.data.source import ImageSource, as_float
from dclfw.encoders.base import Encoder
from dclfw.encoders.encodings import Encodings
from dclfw.heads.base import Head
from dclfw.heads.centered import Centered
from dclfw.heads.mlp import MLP
from dclfw.teachers.base import TargetSide
from dclfw.teachers.map_cache import CachedMaps, make_room
from dclfw.terms.term import Term
from dclfw.weights.load import fingerprint_of, load_encoder

_IMAGES_FOR_SHAPE, _IMAGES_FOR_MEAN = 16, 64
_LEAST_VARIANCE = 1e-3
_CELL = 16  # pixels per cell, as ``Encoder.feature_map`` counts them for any patch size


class FrozenTeacher(TargetSide):
    """A trained model that sees each whole image, enlarged. A view's targets are cut out of its map by the view's box.

    The targets go through no head, so the student's projector must end at the teacher's width: ``MLP(dim=None)`` does.
    A checkpoint holds the teacher's name and a fingerprint, and not its weights.

    Args:
        model: Any MODEL: a Hugging Face or timm name, a run, an export or a weight file.
        patches: About how many patches the teacher's map of an image has. The images' usual aspect ratio is kept.
        center: Whether the maps' mean over the training images is subtracted from them.
        cache_gb: The most disk space, in GB, for the maps of all teachers. If this run's fit, they are computed once.
            If not, the teacher runs in every step.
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
        identity: dict[str, Any] | None = None,
        whiten: float = 0.0,
        bfloat16: bool = False,
    ) -> None:
        check_range("The teacher's patches", patches, 1, 128**2)
        check_range("The teacher's cache_gb", cache_gb)
        check_range("The teacher's whiten", whiten, 0, 1)
        if whiten and not center:
            raise UserError("Only centered maps can be whitened. Set the teacher's center to true, or whiten to 0.")
        self.model, self.patches, self.center, self.cache_gb = str(model), patches, center, cache_gb
        self.whiten, self.bfloat16 = whiten, bfloat16
        self.identity = dict(identity or {})
        self._encoder: Encoder | None = None
        self._mean: Tensor | None = None
        self._whitening: Tensor | None = None
        self._bands: Sequence[int] | None = None
        self._grids: dict[int, int] = {}

    @property
    def network(self) -> Encoder | None:
        """The teacher itself, once it has been loaded."""
        return self._encoder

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
            if any(True for _ in term.sampler.parameters()):
                raise UserError(f"A frozen teacher cannot share the layers of {type(term.sampler).__name__}.")
            term.teacher = nn.ModuleDict({"sampler": term.sampler, "projector": Head()})
            # A sampler with a finer grid than the student's map gets the teacher's own detail.
            level = term.sampler.level % len(student.channels)
            self._grids[level] = max(self._grids.get(level, 0), getattr(term.sampler, "size", None) or 0)

    def prepare(self, data: Any, device: torch.device, terms: Sequence[Term], training: bool) -> None:
        if not hasattr(data, "add_extras"):
            raise UserError("A frozen teacher needs whole images, which only a dclfw datamodule gives.")
        if data.partner is not None:
            raise UserError("A frozen teacher sees only each image itself, so it cannot be used with data.partner.")
        encoder, (train, _), (_, val) = self._load().to(device), data.sources, data.monitor_sources
        size = encoder.size_for(self._shape(train))
        whole, self._bands = WholeImages(size), data.rgb_bands
        if encoder.in_channels == 3 and distributed.rank() == 0:
            for line in bands_note(getattr(data, "channels", 3), self._bands, "The teacher"):
                log.warning(line)

        rounds = self.bfloat16 and has_bfloat16(device.type)

        def compute(source: ImageSource, index: int) -> Tensor:
            image = whole.image(source, index)[None].to(device)
            with torch.autocast(device.type, torch.bfloat16) if rounds else nullcontext():
                return self._maps(image)[0]

        trained = data.training_indices()
        for_mean = [trained[place] for place in evenly_spaced(len(trained), _IMAGES_FOR_MEAN)]
        uses = [(train, trained if training else for_mean), (val, evenly_spaced(len(val), data.monitor_size))]
        caches = self._caches(uses, size, compute, rounds)
        for place, (source, _) in enumerate(uses):
            data.add_extras(source, caches[place] if caches else whole)
        means, squares = [], torch.zeros((), device=device, dtype=torch.float64)
        for index in for_mean if self.center else ():
            with suppress(UnreadableImageError):
                train.image(index)
                maps = caches[0](train, index)["whole_maps"] if caches else compute(train, index).half()
                means.append(maps.float().mean(dim=(1, 2)).to(device))
                if self.whiten:
                    cells = maps.flatten(1).to(device, torch.float64)
                    squares = squares + cells @ cells.T / cells.shape[1]
        self._mean = torch.stack(means).mean(dim=0) if means else torch.zeros(self.identity["width"], device=device)
        if self.whiten and means:
            mean = self._mean.double()
            self._whitening = _whitening(squares / len(means) - mean.outer(mean), self.whiten)
        for head in (head for term in terms for head in term.modules() if isinstance(head, Centered)):
            head.center.copy_(self._mean)

    def encode(
        self, batch: Batch, student: Encoder, own: Encoder | None, anchors: Collection[int], targets: Collection[int]
    ) -> tuple[Encodings, Encodings]:
        if self._mean is None or not batch.extras:
            raise UserError("A frozen teacher has not seen its data. Use a Trainer, or call model.prepare(datamodule).")
        extras, encodings = batch.extras, Encodings(student, batch.views, {*anchors, *targets})
        maps = extras["whole_maps"] if "whole_maps" in extras else self._maps(extras["whole_images"]).half()
        whole = maps.to(torch.float32, memory_format=torch.channels_last)  # or else each cut would copy it
        cut = _Cutter(whole, self._mean, self._whitening, encodings, self._grids)
        return encodings, Encodings(cut, [view._replace(mask=None) for view in batch.views])  # type: ignore[arg-type]

    def check_saved(self, saved: Any) -> None:
        recorded = (saved or {}).get("init_args", {}).get("identity", self.identity)
        if recorded != self.identity:
            raise UserError(
                f"The teacher {self.model} has other weights than when this run began. Restore it, or give another "
                "--run_dir."
            )

    def _load(self) -> Encoder:
        if self._encoder is None:
            loaded = load_encoder(self.model)
            if not loaded.trained:
                raise UserError(f"The teacher {self.model} is untrained. Name one such as facebook/dinov2-small.")
            encoder = loaded.encoder.requires_grad_(False)
            found = {"width": encoder.channels[encoder.level_near(_CELL)], "fingerprint": fingerprint_of(encoder)}
            if self.identity not in ({}, found):
                raise UserError(f"The teacher {self.model} has other weights than the checkpoint was trained with.")
            self._encoder, self.identity = encoder, found
        return self._encoder

    @torch.no_grad()
    def _maps(self, images: Tensor) -> Tensor:
        encoder, images = self._load(), as_float(images).clamp(0, 1)
        return encoder.feature_map(for_model(images, encoder.in_channels, self._bands))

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

    def _caches(
        self, uses: Sequence[tuple[ImageSource, Sequence[int]]], size: tuple[int, int], compute: Any, rounds: bool
    ) -> list[CachedMaps]:
        """Return a filled cache for each use, or none if the maps do not fit or an image changes between visits."""
        encoder = self._load()
        stride = encoder.strides[encoder.level_near(_CELL)]
        each = 2 * self.identity["width"] * math.ceil(size[0] / stride) * math.ceil(size[1] / stride) + 128
        needed = each * sum(len(indices) for _, indices in uses) / 1e9
        reason = f"its maps would take {needed:.2g} GB, and --model.teacher.cache_gb is {self.cache_gb:g}"
        if needed <= self.cache_gb:
            name = "-".join(map(str, (self.identity["fingerprint"], f"{size[0]}x{size[1]}", *(self._bands or ()))))
            caches = [CachedMaps(f"{name}-bf16" if rounds else name, *use) for use in uses]
            if all(cache.is_fixed(source) for cache, (source, _) in zip(caches, uses, strict=True)):
                if distributed.rank() == 0:
                    make_room(set().union(*(cache.paths() for cache in caches)), each, self.cache_gb * 1e9)
                for cache in caches:
                    cache.fill(compute)
                return caches
            reason = "the Dataset's images change from one visit to the next"
        if distributed.rank() == 0:
            log.info("The teacher runs in every step, because %s.", reason)
        return []


def _whitening(covariance: Tensor, power: float) -> Tensor:
    """Return the symmetric matrix that raises each variance to ``1 - power``, and keeps their sum."""
    variances, axes = torch.linalg.eigh(covariance)
    variances = variances.clamp_min(torch.finfo(torch.float32).tiny)
    # A final LayerNorm leaves one direction without variance, whose rounding errors must stay small.
    scales = (variances + _LEAST_VARIANCE * variances.mean()) ** (-power / 2)
    scales *= (variances.sum() / (variances * scales**2).sum()).sqrt()
    return (axes * scales @ axes.T).float()


class _Cutter(NamedTuple):
    """Stands in for an encoder. It cuts each view's maps out of those of the whole images, on the student's grids."""

    whole: Tensor
    mean: Tensor
    whitening: Tensor | None
    student: Encodings
    grids: dict[int, int]
    """The levels that terms read, each with the least side of its grid."""

    def encode(self, views: Sequence[View], index: int) -> Encoding:
        @functools.cache  # the levels that no term reads share one cell
        def cut(*grid: int) -> Tensor:
            cells = geometry.resample(self.whole, views[index].boxes, (grid[0], grid[1])).movedim(1, -1).sub_(self.mean)
            return (cells if self.whitening is None else cells @ self.whitening.T).movedim(-1, 1)

        maps = tuple(
            cut(*(max(self.grids[level], side) if level in self.grids else 1 for side in own.shape[2:]))
            for level, own in enumerate(self.student[index].maps)
        )
        return Encoding(views[index], maps, maps[-1].mean(dim=(2, 3)))
