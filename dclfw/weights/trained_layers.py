"""Which of a network's layers a MODEL has trained."""

from collections.abc import Sequence
from typing import Any

from torch.nn.modules.batchnorm import _BatchNorm

from dclfw.encoders.base import Encoder
from dclfw.encoders.calibration import is_fresh
from dclfw.encoders.module import ModuleEncoder
from dclfw.encoders.pass_through import pass_through
from dclfw.encoders.transformers import TransformersEncoder
from dclfw.weights.stored import Stored


def trained_stride(stored: Stored, all_strides: Sequence[int]) -> int:
    """Return the stride of the coarsest map that was trained: the encoder's last, or the last that a term has read."""
    arguments = _arguments(stored.encoder)
    strides = [stride for stride in all_strides if stride <= (arguments.get("stride") or all_strides[-1])]
    if not strides:  # the weights are of another architecture, which loading them will tell
        return all_strides[-1]
    if not (_is_built_in(stored.model) and _is_built_in(stored.encoder)) or arguments.get("pyramid"):
        return strides[-1]
    main = _arguments(stored.model)
    others = [_arguments(term) for term in (main.get("terms") or {}).values()]
    terms = [main, *(term for term in others if term.get("weight", 1) > 0)]
    return max(_stride_read_by(term.get("sampler"), strides) for term in terms)


def unfit_for_export(encoder: Encoder, stored: Stored) -> list[str]:
    """Return the names of the parameters that no other library is to compute with.

    A stage beyond the encoder's last map counts even if it was pretrained: what it learned to read has moved since.
    A head after the last map counts only if it has never been trained.
    """
    unused = encoder.parameters_beyond(encoder.strides[-1])
    if encoder.strides != encoder.all_strides or not stored.began_trained:
        return unused
    if not isinstance(encoder, TransformersEncoder):
        return []
    # transformers gives a random pooler to a model that has none, and a run does not know whether its start had one.
    has_own_pooler = stored.model is None and not encoder.lacked_pooler
    return [] if has_own_pooler else [name for name in unused if "pooler" in name]


def replace_random_layers(encoder: Encoder, stored: Stored) -> bool:
    """Make an encoder's layers hand their input on if it got them untrained from ``stored``. Tell whether any did.

    Pretrained layers stay as they are: they are a better start for the training that follows.
    """
    stride = trained_stride(stored, encoder.all_strides)
    is_users_network = type(encoder) is ModuleEncoder  # whose classifier is not dclfw's to change
    if is_users_network or stride > encoder.strides[-1] or (stored.began_trained and not stored.left_out):
        return False
    unused = encoder.parameters_beyond(stride)
    holders = [encoder.model.get_submodule(name.rpartition(".")[0]) for name in unused]
    norms = [layer for layer in holders if isinstance(layer, _BatchNorm)]
    was_trained_earlier = bool(norms) and not any(map(is_fresh, norms))
    if was_trained_earlier:
        return False
    pass_through(encoder.model, unused, encoder)
    return stride < encoder.strides[-1]


def _stride_read_by(sampler: Any, strides: Sequence[int]) -> int:
    """Return the stride of the map that a sampler's description asks for. A plugin's may read any, so also the last."""
    if not _is_built_in(sampler):
        return strides[-1]
    arguments = _arguments(sampler)
    if arguments.get("stride"):
        return min(strides, key=lambda stride: abs(stride - arguments["stride"]))
    level = arguments.get("level", -1)
    return strides[level] if -len(strides) <= level < len(strides) else strides[-1]


def _is_built_in(spec: Any) -> bool:
    return isinstance(spec, dict) and str(spec.get("class_path")).startswith("dclfw.")


def _arguments(spec: Any) -> dict[str, Any]:
    arguments = spec.get("init_args") if isinstance(spec, dict) else None
    return arguments if isinstance(arguments, dict) else {}
