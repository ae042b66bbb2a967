"""The LightningModule that fits a head to a frozen model's features."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, nn

from dclfw.base import distributed
from dclfw.base.errors import UserError, check_range
from dclfw.core.blueprint import freeze
from dclfw.core.types import MAIN_TERM, Batch, Encoding, Patches
from dclfw.data.contract import DenseData, give_maps
from dclfw.encoders.base import Encoder
from dclfw.frozen import fitting, sampling
from dclfw.frozen.calibration import calibrate_untrained
from dclfw.frozen.one_pass import HasEpochSize, OnePass
from dclfw.frozen.pairing import TrainingPairs, monitor_pairs, with_features
from dclfw.frozen.resolution import record_resolution
from dclfw.frozen.stored_maps import StoredMaps
from dclfw.heads.spectral import SpectralHead
from dclfw.losses.base import DenseLoss
from dclfw.losses.spectral import SpectralLoss
from dclfw.metrics.patch_graph import RIDGE, PairMoments
from dclfw.modules.base import DenseModule
from dclfw.modules.contract import MeasuredPairs, StepOutput
from dclfw.modules.scheduled import run_seed
from dclfw.optim.optimizers import AdamW, Optimizer
from dclfw.optim.schedule import Schedule
from dclfw.optim.torch_optim import OptimizerFunction, SchedulerFunction
from dclfw.pooling.base import without_missing
from dclfw.samplers.grid import grid_patches
from dclfw.strategies.across import Across
from dclfw.strategies.base import PairStrategy
from dclfw.terms.term import check_loss_fits

_RATE = 0.02  # for whitened inputs, on which a few epochs of small batches then suffice


class FrozenContrast(DenseModule):
    """A frozen encoder, and a head that is fitted to the pairs of any strategy. It reads each image's first view.

    The encoder's maps are computed once and cached. The strategy sees their leading principal components on both sides.

    Args:
        encoder: The frozen backbone, whose map nearest to stride 16 is used.
        strategy: Decides which patches are pairs. By default, ``Across(40)``.
        loss: By default ``SpectralLoss(normalize="none")``, which is solved in closed form in one epoch. Any other
            loss takes gradient steps.
        head: What is fitted. By default, a linear head.
        pool: How many patches of the training images a strategy across images chooses from, and the head's statistics
            come from. By default 16,384, or all if there are fewer.
        anchors: How many random patches of each image such a strategy finds pairs for in an epoch.
        ridge: The share of the inputs' mean variance that is added to every direction's.
        cache_gb: The most disk space, in GB, for the cached maps of all frozen encoders.
        optimizer: For gradient steps, an ``Optimizer`` or a function that makes a torch optimizer. By default, AdamW.
        schedule: The learning rate's warm-up and decay, or a function from the optimizer to a torch scheduler.
    """

    def __init__(
        self,
        encoder: Encoder | nn.Module | None = None,
        *,
        strategy: PairStrategy | None = None,
        loss: DenseLoss | None = None,
        head: SpectralHead | None = None,
        pool: int | None = None,
        anchors: int = 64,
        ridge: float = RIDGE,
        cache_gb: float = 4.0,
        optimizer: Optimizer | OptimizerFunction | None = None,
        schedule: Schedule | SchedulerFunction | None = None,
    ) -> None:
        super().__init__(encoder, optimizer or AdamW(_RATE, weight_decay=0), schedule)
        if pool is not None:
            check_range("model.pool", pool, 2)
        check_range("model.anchors", anchors, 1)
        check_range("model.ridge", ridge)
        check_range("model.cache_gb", cache_gb)
        for parameter in self.encoder.eval().parameters():
            freeze(parameter)
        self.strategy = strategy or Across()
        self.strategy.check_pool(pool or sampling.POOL)
        self.loss = loss or SpectralLoss(normalize="none")
        check_loss_fits(self.loss, self.strategy)
        self.head = head or SpectralHead()
        inputs = self.head.build(self.encoder.channels[self.encoder.level_near(16)])
        self.loss.build(self.head.dim)
        self.moments = PairMoments(inputs) if _has_closed_form(self.loss, self.strategy) else None
        """The sums that the head is solved from, or None if it takes gradient steps."""
        self.pool = pool
        self.anchors = anchors
        self.ridge = ridge
        self.cache_gb = cache_gb
        self._data: DenseData | None = None
        self._stored: StoredMaps | None = None
        self._training_pairs: TrainingPairs | None = None
        self._one_pass: OnePass | None = None

    @property
    def main_strategy(self) -> PairStrategy:
        return self.strategy

    @property
    def is_solved(self) -> bool:
        return self.moments is not None

    def prepare(self, data: object, device: torch.device | None = None, training: bool = True) -> None:
        if not isinstance(data, DenseData):
            raise UserError("A frozen model's pool is drawn from the whole set, which only a dclfw datamodule gives.")
        if data.partner is not None:
            raise UserError("The recipe `frozen` reads one view, so it has no use for data.partner. Try Across.")
        self.fit_to(data)
        give_maps(self.strategy, data)
        self._data = data
        self._stored = None  # a checkpoint's weights may still be to come
        if not training:
            calibrate_untrained(self.encoder, data, self.device)

    def setup(self, stage: str) -> None:
        data = self.datamodule
        self.prepare(data)
        self.trainer.num_sanity_val_steps = 0  # a head without pairs is no start to go back to
        if self.moments is None or stage != "fit":
            return
        if self.trainer.precision == "16-mixed":
            raise UserError("The closed form takes no gradients to scale. Use --trainer.precision 32-true.")
        self.trainer.fit_loop.max_epochs = 1
        if isinstance(data, DenseData) and isinstance(data, HasEpochSize):
            self._one_pass = OnePass(data, len(data.indices_of("train")))

    def teardown(self, stage: str) -> None:
        if self._one_pass is not None:
            self._one_pass.end()
        self._data = self._stored = self._training_pairs = self._one_pass = None

    def feature_map(self, images: Tensor) -> Tensor:
        """Return the head's output (N, dim, h, w) for images (N, C, H, W) from 0 to 1."""
        maps = self._maps(images)
        with torch.autocast(images.device.type, enabled=False):
            return self.head(maps.to(self.head.weight.dtype))

    def forward(self, batch: Batch) -> StepOutput:
        """Return the head's loss on the batch. In training mode, a closed form first takes in the batch's pairs."""
        with torch.autocast(self.device.type, enabled=False):
            return self._train_on(batch) if self.training else self._measure(batch)

    def measured_pairs(self, batch: Batch, strategies: Sequence[PairStrategy]) -> Iterator[MeasuredPairs]:
        if not self.head.is_measured:
            self._draw_pool(strategies)
        patches = self._patches(batch)
        for strategy in strategies:
            yield self._monitor_pairs(patches, strategy)

    def check_branch(self) -> None:
        if self.moments is not None:
            raise UserError(
                "A head that is solved in closed form has no steps to go on from. Leave out --ckpt_path. A new run "
                "finds the features in the cache, and takes seconds."
            )

    def spec_arguments(self) -> dict[str, Any]:
        return {**super().spec_arguments(), "head": self.head}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.eval()
        return self

    def configure_optimizers(self) -> Any:
        return super().configure_optimizers() if self.moments is None else None

    def on_train_start(self) -> None:
        if self.moments is None:
            super().on_train_start()
        assert self._data is not None
        calibrate_untrained(self.encoder, self._data, self.device)
        self._training_pairs = TrainingPairs(self.strategy, self.head, self._draw_pool([self.strategy]), self.anchors)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        if self._one_pass is not None:
            self._one_pass.step = batch_idx

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if self.moments is None:
            super().backward(loss, *args, **kwargs)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.moments is None:
            super().on_before_optimizer_step(optimizer)

    def on_train_batch_end(self, *args: Any) -> None:
        if self.moments is not None and self.trainer.is_last_batch and not self.head.is_ordered:
            raise UserError(
                f"{type(self.strategy).__name__} has found no pair in the training images, so there is no head. Pairs "
                "across images take two images or more."
            )

    def _after_step(self) -> None:
        if self.loss.stops_gradient:
            fitting.keep_apart(self.head)

    def _train_on(self, batch: Batch) -> StepOutput:
        if self._training_pairs is None:
            raise UserError("A FrozenContrast draws its pool when training starts. Fit it with a Trainer.")
        patches = self._patches(batch)
        if self._one_pass is not None:
            patches = self._one_pass.without_repeats(patches)
        pairs = self._training_pairs(patches, run_seed(), 1, self.current_epoch)
        if self.moments is not None:
            self.moments.add(pairs, of_all_ranks=True)
            if self.moments.weight > 0:
                fitting.solve(self.head, self.moments, self.ridge)
        pairs = with_features(self.head.project, pairs)
        if self.loss.stops_gradient:
            pairs = pairs._replace(target=pairs.target.detach())
        loss = self.loss(pairs)
        anchor = pairs.anchor
        valid = pairs.by_image(anchor.valid)
        features, boxes = (field.detach().reshape(*valid.shape, -1) for field in (anchor.features, anchor.boxes))
        self.loss.update([Patches(features, boxes, valid)])
        return StepOutput(loss=loss, losses={MAIN_TERM: loss.detach()}, ids=batch.ids)

    def _measure(self, batch: Batch) -> StepOutput:
        patches = self._patches(batch)
        assert patches.grid is not None
        pairs, frozen = self._monitor_pairs(patches, self.strategy)
        loss = self.loss(pairs)
        return StepOutput(
            loss=loss,
            losses={MAIN_TERM: loss},
            ids=batch.ids,
            pairs={MAIN_TERM: pairs},
            frozen=frozen,
            features=self.head(patches.features.mT.unflatten(2, patches.grid)),
            labels=batch.labels,
            collapsed_loss=self.loss.collapsed(pairs),
        )

    def _monitor_pairs(self, patches: Patches, strategy: PairStrategy) -> MeasuredPairs:
        frozen = monitor_pairs(strategy, self.head, patches, self.pool)
        return MeasuredPairs(with_features(self.head.project, with_features(self.head.inputs, frozen)), frozen)

    def _maps(self, images: Tensor) -> Tensor:
        """Return the encoder's maps, which go through the cache while the module has data."""
        if self._data is None:
            return self.encoder.feature_map(images)
        if self._stored is None:
            self._stored = StoredMaps(self.encoder, self.cache_gb)
        return self._stored(images)

    def _patches(self, batch: Batch) -> Patches:
        """Return all cells of the encoder's map of the batch's first view."""
        view = batch.numbered().views[0]
        maps = self._maps(view.images)
        patches = grid_patches(Encoding(view, (maps,), maps[:, :, 0, 0]))._replace(attention_on=self.encoder.attention)
        return without_missing(patches._replace(progress=1.0), view)  # frozen features need no warm-up

    def _draw_pool(self, strategies: Sequence[PairStrategy]) -> Patches:
        """Return the pool, and measure the head's statistics on it unless a checkpoint has brought them."""
        assert self._data is not None
        indices = sampling.pool_indices(self._data.indices_of("train"))
        batches = map(self._patches, self._data.training_sample(indices, self.device))
        pool = sampling.draw_pool(batches, len(indices), self.pool, run_seed(), strategies)
        pool = move_data_to_device(pool, self.device)
        if not self.head.is_measured:
            fitting.measure(self.head, pool.features[0], run_seed())
            record_resolution(self.head, self._data)
            if self.moments is None:
                fitting.whiten(self.head, self.head.inputs(pool.features[0]), self.ridge)
            distributed.take_from_first_rank(self.head.buffers())  # ranks on other hardware may round differently
        return pool


def _has_closed_form(loss: DenseLoss, strategy: PairStrategy) -> bool:
    """Tell whether the loss is the paper's Eq. 1, and the head is all that there is to fit."""
    if type(loss) is not SpectralLoss or any(parameter.requires_grad for parameter in strategy.parameters()):
        return False
    return loss.normalize == "none" and loss.negatives == "batch" and not loss.exclude_positives
