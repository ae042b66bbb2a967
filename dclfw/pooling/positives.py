"""``pool: positives``, which is SelfPatch's way to make a target (Yun et al., 2022)."""

from dclfw.base.errors import UserError
from dclfw.core.types import Pairs, Patches
from dclfw.pooling.base import Pooling, Side


class PositivePooling(Pooling):
    """Give each anchor one target: its positives, pooled by the aggregator of an ``AggregatingViT``."""

    def project(self, pairs: Pairs, anchor: Side, target: Side) -> tuple[Patches, Patches]:
        student, teacher = anchor.encoding, target.encoding
        if student.aggregator is None or student.view.number != teacher.view.number:
            raise UserError(
                'pool: positives needs an AggregatingViT, and views that are paired with themselves ("each").'
            )
        pooled = pairs.target._replace(features=teacher.aggregator(pairs.target.features, pairs.weights()))
        normed = pairs.anchor._replace(features=student.aggregator.norm(pairs.anchor.features))
        return anchor.project(normed), target.project(pooled)

    def for_loss(self, pairs: Pairs) -> Pairs:
        # B has already been applied, so target i is anchor i's own.
        return pairs._replace(matrix=(pairs.degrees() > 0).diag_embed())
