"""Training pretrained weights gently."""

import re
from collections.abc import Collection

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dclfw.base.errors import UserError, check_range, log
from dclfw.core.blueprint import freeze
from dclfw.core.component import Component
from dclfw.encoders.base import Encoder
from dclfw.optim import lora

# A numbered part of a network, with the number of the block in it if it is a stage: layer3.1, stages.2.blocks.5.
_BLOCK = re.compile(r".*?\b\d+(\.(blocks\.|layers\.)?\d+)?(?=\.)")


class FineTuning(Component):
    """How an encoder that starts from trained weights is kept from losing them. It does not apply to a random start.

    Args:
        last_blocks: Train only this many blocks at the end, and the layers after them. By default, all of the encoder.
        rate: The encoder's learning rate, as a share of the optimizer's.
        layer_decay: Each block's learning rate, as a share of the next block's.
        freeze_batchnorm: Whether the encoder's BatchNorm layers keep their statistics.
        head_warmup: The share of the run, from its start, in which only the heads train.
        lora_rank: If given, the layers that would train get LoRA adapters of this rank, and only those train.
    """

    def __init__(
        self,
        last_blocks: int | None = None,
        rate: float = 1.0,
        layer_decay: float = 1.0,
        freeze_batchnorm: bool = True,
        head_warmup: float = 0.0,
        lora_rank: int | None = None,
    ) -> None:
        for name, count in {"last_blocks": last_blocks, "lora_rank": lora_rank}.items():
            check_range(name, 1 if count is None else count, 1)
        check_range("The fine-tuning's rate", rate)
        check_range("layer_decay", layer_decay, 0, 1, open_low=True)
        check_range("head_warmup", head_warmup, 0, 1)
        self.last_blocks, self.rate, self.layer_decay = last_blocks, rate, layer_decay
        self.freeze_batchnorm, self.head_warmup, self.lora_rank = freeze_batchnorm, head_warmup, lora_rank

    def apply(self, encoder: Encoder, follower: Encoder | None, levels: Collection[int]) -> None:
        """Freeze the early blocks, and add the adapters.

        Args:
            encoder: The student's encoder.
            follower: Its moving average, if it has one.
            levels: The maps that the terms read. The last blocks are those before the coarsest of them.
        """
        if (last := max(encoder.strides[level] for level in levels)) < encoder.strides[-1]:
            encoder.freeze_unused(levels)
            log.warning("No term reads %s beyond stride %d, so its later stages are not trained.", encoder.name, last)
        depths = depths_from_end(encoder.model)
        if self.last_blocks is not None:
            if self.last_blocks > (count := max(depths.values(), default=0) + 1):
                raise UserError(
                    f"last_blocks is {self.last_blocks}, but {encoder.name} has {count}, its stem included."
                )
            for parameter, depth in depths.items():
                if depth >= self.last_blocks:
                    freeze(parameter)
        if self.lora_rank is not None:
            lora.add_adapters(encoder.model, None if follower is None else follower.model, self.lora_rank)

    def rates(self, encoder: Encoder) -> dict[Tensor, float]:
        """Return the share of the learning rate for each of the encoder's parameters that does not get all of it."""
        shares = {
            tensor: self.rate * self.layer_decay**depth for tensor, depth in depths_from_end(encoder.model).items()
        }
        return {tensor: share for tensor, share in shares.items() if share != 1}

    def hold_statistics(self, encoder: Encoder, student: Encoder) -> None:
        """Put the BatchNorm layers that keep their statistics into eval mode. Those that are frozen always do."""
        for layer, own in zip(encoder.model.modules(), student.model.modules(), strict=True):
            is_frozen = isinstance(own, _BatchNorm) and own.affine and not own.weight.requires_grad
            if is_frozen or (self.freeze_batchnorm and isinstance(own, _BatchNorm)):
                layer.eval()

    def before_step(self, encoder: Encoder, progress: float) -> None:
        """Drop the encoder's gradients during the heads' warm-up, so that the optimizer leaves it alone."""
        for parameter in encoder.model.parameters() if progress < self.head_warmup else ():
            parameter.grad = None


def depths_from_end(network: nn.Module) -> dict[Tensor, int]:
    """Return how many blocks follow each trained parameter. A layer between blocks counts with the one before."""
    blocks, places = [""], {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            if (block := _BLOCK.match(name)) and block[0] != blocks[-1]:
                blocks.append(block[0])
            places[parameter] = len(blocks)
    return {parameter: len(blocks) - place for parameter, place in places.items()}
