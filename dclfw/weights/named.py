"""Downloaded networks that stay frozen inside a strategy. A checkpoint names them, and does not hold their weights."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from torch import nn

from dclfw.base.errors import UserError
from dclfw.encoders.base import Encoder
from dclfw.storage.cache import digest
from dclfw.strategies.base import PairStrategy
from dclfw.weights.load import load_encoder

_KEY = "named"
_DOWNLOADED = "_digest_of_download"  # attributes that this module gives an encoder
_PENDING = "_load_download"


def leave_out_named(checkpoint: dict[str, Any], model: nn.Module) -> None:
    """Take the tensors of each such network out of a checkpoint, if they still are those of its download."""
    named = {}
    for prefix, (_, encoder) in _encoders_in_strategies(model):
        if load := vars(encoder).get(_PENDING):
            load()
        is_download = encoder.arguments().get("pretrained") or _DOWNLOADED in vars(encoder)
        if not is_download or any(own.requires_grad for own in encoder.parameters()):
            continue
        if _DOWNLOADED not in vars(encoder):
            vars(encoder)[_DOWNLOADED] = None
            with suppress(UserError):  # then the weights are stored
                vars(encoder)[_DOWNLOADED] = _digest_of(_download_for(encoder))
        state = encoder.model.state_dict()
        if _digest_of(state) == vars(encoder)[_DOWNLOADED]:
            named[prefix] = {"model": encoder.name, "digest": vars(encoder)[_DOWNLOADED]}
            for key in state:
                checkpoint["state_dict"].pop(prefix + key)
    if named:
        checkpoint["dclfw"][_KEY] = named


def fill_in_named(checkpoint: dict[str, Any], model: nn.Module) -> None:
    """Give a checkpoint the model's own tensors for the networks that it only names.

    A model that was rebuilt from the checkpoint lacks their weights. It downloads them when the strategy is first used.
    """
    named = checkpoint["dclfw"].get(_KEY, {})
    for prefix, (strategy, encoder) in _encoders_in_strategies(model):
        if prefix in named:
            state = encoder.model.state_dict()
            checkpoint["state_dict"] = {**checkpoint["state_dict"], **{prefix + key: state[key] for key in state}}
            if _digest_of(state) != named[prefix]["digest"] and _PENDING not in vars(encoder):
                _Download(strategy, encoder, named[prefix]["digest"])


class _Download:
    """Gives an encoder its weights before its strategy is next called."""

    def __init__(self, strategy: PairStrategy, encoder: Encoder, wanted: str) -> None:
        self._encoder = encoder
        self._wanted = wanted
        self._hook = strategy.register_forward_pre_hook(self)
        vars(encoder)[_PENDING] = self

    def __call__(self, *_: object) -> None:
        encoder = self._encoder
        state = _download_for(encoder)
        if _digest_of(state) != self._wanted:
            raise UserError(
                f"The strategy's network {encoder.name} has other weights than when this run began. Restore them, or "
                "start a new run."
            )
        encoder.model.load_state_dict(state)
        vars(encoder)[_DOWNLOADED] = self._wanted
        del vars(encoder)[_PENDING]
        self._hook.remove()


def _encoders_in_strategies(model: nn.Module) -> Iterator[tuple[str, tuple[PairStrategy, Encoder]]]:
    """Yield the prefix of each encoder's network in the model's state, with its outermost strategy and the encoder."""
    seen = set()
    for outer, strategy in model.named_modules():
        if isinstance(strategy, PairStrategy):
            for name, encoder in strategy.named_modules(prefix=outer):
                if isinstance(encoder, Encoder) and name not in seen:
                    seen.add(name)
                    yield f"{name}.model.", (strategy, encoder)


def _download_for(encoder: Encoder) -> dict[str, Any]:
    """Return those tensors of the download that an encoder has, which may end at an earlier stage."""
    whole = load_encoder(encoder.name, quiet=True).encoder.model.state_dict()
    return {key: whole[key] for key in encoder.model.state_dict() if key in whole}


def _digest_of(state: Mapping[str, Any]) -> str:
    return digest(part for key in sorted(state) for part in (key, state[key].float().cpu().numpy().tobytes()))
