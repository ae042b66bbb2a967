"""The LightningModule behind every dense contrastive method."""

from collections.abc import Iterator, Sequence

import torch
from torch import nn

from dclfw.core.types import MAIN_TERM, Batch, Pairs
from dclfw.encoders.base import Encoder
from dclfw.encoders.encodings import Encodings
from dclfw.heads.base import Head
from dclfw.losses.base import DenseLoss
from dclfw.metrics.patch_graph import with_features_of
from dclfw.modules.contract import MeasuredPairs, StepOutput
from dclfw.modules.with_terms import TermsModule
from dclfw.optim.fine_tuning import FineTuning
from dclfw.optim.optimizers import Optimizer
from dclfw.optim.schedule import Schedule
from dclfw.optim.torch_optim import OptimizerFunction, SchedulerFunction
from dclfw.samplers.base import Sampler
from dclfw.strategies.base import PairStrategy
from dclfw.strategies.identity import Identity
from dclfw.teachers.base import TargetSide
from dclfw.terms.term import MEMORY, Pooling, Term, ViewPairs


class DenseContrast(TermsModule):
    """An encoder trained by one main dense term and any further terms.

    Args:
        encoder: The backbone: an ``Encoder``, or any network that gives maps or tokens. By default, a ResNet-18.
        loss: The main term's loss.
        strategy: Decides which patches are the main term's positive pairs. By default, ``Identity``.
        sampler: Takes its patches. By default the overlap of the crops for an aligned strategy, else the grid.
        projector: Maps patches on both sides to the space of the loss. By default, an MLP to 2048 and then 256.
        predictor: Follows the projector on the anchor side.
        views: The (anchor, target) views that it pairs. By default the first two, in both directions.
        weight: Its factor in the total loss.
        pool: What it pools, as in ``Term``.
        memory: For a strategy that pairs across images, how many patches of earlier batches join the batch's own.
        terms: Further terms, by name. One with weight 0 is left out.
        teacher: What gives the target side, such as the moving average ``Teacher``. By default, the student itself.
        optimizer: An ``Optimizer``, or a function from the parameters to a torch optimizer. By default, AdamW.
        schedule: The learning rate's warm-up and decay, or a function from the optimizer to a torch scheduler.
        fine_tuning: How an encoder that starts from trained weights is trained. By default, so that it keeps them,
            unless the optimizer was given a rate.
    """

    def __init__(
        self,
        encoder: Encoder | nn.Module | None = None,
        *,
        loss: DenseLoss,
        strategy: PairStrategy | None = None,
        sampler: Sampler | None = None,
        projector: Head | None = None,
        predictor: Head | None = None,
        views: ViewPairs | None = None,
        weight: float = 1.0,
        pool: Pooling | None = None,
        memory: int = MEMORY,
        terms: dict[str, Term] | None = None,
        teacher: TargetSide | None = None,
        optimizer: Optimizer | OptimizerFunction | None = None,
        schedule: Schedule | SchedulerFunction | None = None,
        fine_tuning: FineTuning | None = None,
    ) -> None:
        main = Term(loss, strategy, sampler, projector, predictor, views, weight, pool, memory=memory)
        super().__init__(encoder, {MAIN_TERM: main}, terms, teacher, optimizer, schedule, fine_tuning)

    @property
    def main_strategy(self) -> PairStrategy:
        return self.terms[MAIN_TERM].strategy

    def forward(self, batch: Batch) -> StepOutput:
        """Compute every term on the batch."""
        student, teacher = self.encodings(batch)
        result = self._output_of(self._term_outputs(student, teacher), batch, student)
        if not self.training:
            result["frozen"] = self._with_frozen_features(result["pairs"][MAIN_TERM], teacher)
        return result

    def validation_step(self, batch: Batch, batch_idx: int) -> StepOutput | None:
        # Before training, the first step would wait for a frozen teacher's maps of the whole monitor set. With these
        # pairs, only the loss, the graph and the targets' spread depend on them.
        is_start = self._trainer is not None and self.trainer.sanity_checking
        has_fixed_pairs = all(type(term.strategy) is Identity for term in self._terms())
        stand_in = self._target_side.without_targets(batch) if is_start and has_fixed_pairs else None
        if stand_in is None:
            return super().validation_step(batch, batch_idx)
        output = super().validation_step(stand_in, batch_idx)
        return None if output is None else _without_targets(output)

    def measured_pairs(self, batch: Batch, strategies: Sequence[PairStrategy]) -> Iterator[MeasuredPairs]:
        student, teacher = self.encodings(batch)
        term = self.terms[MAIN_TERM]
        targets = self._target_side.for_term(teacher, term)
        for strategy in strategies:
            pairs = term.pairs(student, targets, self.progress, strategy)[0]
            yield MeasuredPairs(pairs, self._with_frozen_features(pairs, teacher))

    def _with_frozen_features(self, pairs: Pairs, teacher: Encodings | None) -> Pairs | None:
        """Return the pairs with the features of a frozen teacher, if there is one."""
        maps = self._target_side.whole_maps(teacher)
        return None if maps is None else with_features_of(pairs, maps)


def _without_targets(output: StepOutput) -> StepOutput:
    """Put NaN in the place of all that was computed from stand-ins for the targets, so that none of it is logged."""
    unknown = torch.full_like(output["loss"], torch.nan)
    output["loss"] = output["collapsed_loss"] = unknown
    output["losses"] = dict.fromkeys(output["losses"], unknown)
    output["frozen"] = None
    for name, pairs in output["pairs"].items():
        features = torch.full_like(pairs.target.features, torch.nan)
        output["pairs"][name] = pairs._replace(target=pairs.target._replace(features=features))
    return output
