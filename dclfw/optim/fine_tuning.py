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
        if last_blocks is not None:
            check_range("last_blocks", last_blocks, 1)
        if lora_rank is not None:
            check_range("lora_rank", lora_rank, 1)
        check_range("The fine-tuning's rate", rate)
        check_range("layer_decay", layer_decay, 0, 1, open_low=True)
        check_range("head_warmup", head_warmup, 0, 1)
        self.last_blocks = last_blocks
        self.rate = rate
        self.layer_decay = layer_decay
        self.freeze_batchnorm = freeze_batchnorm
        self.head_warmup = head_warmup
        self.lora_rank = lora_rank

    def apply(self, encoder: Encoder, follower: Encoder | None, levels: Collection[int]) -> None:
        """Freeze the early blocks, and add the adapters.

        Args:
            encoder: The student's encoder.
            follower: Its moving average, if it has one.
            levels: The maps that the terms read. The last blocks are those before the coarsest of them.
        """
        stride = max(encoder.strides[level] for level in levels)
        if stride < encoder.strides[-1]:
            encoder.freeze_unused(levels)
            log.info("No term reads %s beyond stride %d, so its later stages keep their weights.", encoder.name, stride)
        if self.last_blocks is not None:
            _freeze_early_blocks(encoder, self.last_blocks)
        if self.lora_rank is not None:
            lora.add_adapters(encoder.model, None if follower is None else follower.model, self.lora_rank)
            encoder.freeze_unused(range(len(encoder.strides)))  # the adapters of layers that are never called

    def rates(self, encoder: Encoder) -> dict[Tensor, float]:
        """Return the share of the learning rate for each of the encoder's parameters that does not get all of it."""
        shares = {}
        for parameter, depth in depths_from_end(encoder.model).items():
            share = self.rate * self.layer_decay**depth
            if share != 1:
                shares[parameter] = share
        return shares

    def hold_statistics(self, encoder: Encoder, student: Encoder) -> None:
        """Put the BatchNorm layers that keep their statistics into eval mode. Those that are frozen always do."""
        for layer, students_layer in zip(encoder.model.modules(), student.model.modules(), strict=True):
            if not isinstance(students_layer, _BatchNorm):
                continue
            is_frozen = students_layer.affine and not students_layer.weight.requires_grad
            if is_frozen or self.freeze_batchnorm:
                layer.eval()

    def before_step(self, encoder: Encoder, progress: float) -> None:
        """Drop the encoder's gradients during the heads' warm-up, so that the optimizer leaves it alone."""
        if progress < self.head_warmup:
            for parameter in encoder.model.parameters():
                parameter.grad = None


def depths_from_end(network: nn.Module) -> dict[Tensor, int]:
    """Return how many blocks follow each trained parameter. A layer between blocks counts with the one before."""
    current_block = None
    last_index = 0  # the stem's
    block_indices: dict[Tensor, int] = {}
    for name, parameter in network.named_parameters():
        if not parameter.requires_grad:
            continue
        block = _BLOCK.match(name)
        if block and block[0] != current_block:
            current_block = block[0]
            last_index += 1
        block_indices[parameter] = last_index
    return {parameter: last_index - index for parameter, index in block_indices.items()}


def _freeze_early_blocks(encoder: Encoder, last_blocks: int) -> None:
    """Freeze all of the encoder that comes before its last blocks."""
    depths = depths_from_end(encoder.model)
    blocks = max(depths.values(), default=0) + 1
    if last_blocks > blocks:
        raise UserError(f"last_blocks is {last_blocks}, but {encoder.name} has {blocks}, its stem included.")
    for parameter, depth in depths.items():
        if depth >= last_blocks:
            freeze(parameter)
