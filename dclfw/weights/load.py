"""Loading a MODEL: a run, a checkpoint, an export, a timm or Hugging Face model, or another project's file."""

import copy
import logging
import os
import re
from pathlib import Path
from typing import Any, NamedTuple, get_args

import timm
import torch
from torch import nn

from dclfw.base import distributed
from dclfw.base.errors import UserError, check_choice, did_you_mean, log
from dclfw.base.files import read_text
from dclfw.encoders.base import Encoder
from dclfw.encoders.module import ModuleEncoder, as_encoder
from dclfw.encoders.transformers import TransformersEncoder
from dclfw.heads.spectral import SpectralHead
from dclfw.storage.cache import digest
from dclfw.weights.architecture import infer_spec
from dclfw.weights.checkpoints import read_run
from dclfw.weights.choice import Checkpoint, choose
from dclfw.weights.exports import find_export, read_export, stride_of, values_of
from dclfw.weights.foreign import read_foreign
from dclfw.weights.heads import add_fitted_head, has_fitted_head
from dclfw.weights.renaming import fitted_to, trained_size, with_channels_of, with_resnet_names
from dclfw.weights.spec import WITHOUT_ARCH, Spec, build_encoder, encoder_spec, trusted_encoder
from dclfw.weights.stored import State, Stored, fill, own_parts, prefixed, under
from dclfw.weights.torch_file import read_torch_file
from dclfw.weights.trained_layers import replace_random_layers, trained_stride

Model = str | os.PathLike[str] | nn.Module
UNTRAINED = "untrained:"
_TIMM_SOURCES = ("hf-hub:", "hf_hub:", "local-dir:")


class Loaded(NamedTuple):
    """An encoder with the weights of a MODEL."""

    encoder: Encoder
    """On the CPU, in eval mode."""
    description: str
    """What was loaded, for the user."""
    trained: bool
    """If False, the encoder's BatchNorm layers have no statistics yet."""
    stored: Stored
    """All that was read, for those who need more than the encoder."""


def load_encoder(
    model: Model,
    *,
    arch: str | nn.Module | None = None,
    checkpoint: Checkpoint = "auto",
    teacher: bool = False,
    quiet: bool = False,
) -> Loaded:
    """Load the encoder in ``model``. Nothing that a file names is run, imported, opened or downloaded.

    Args:
        model: A run directory, a checkpoint, an export, another project's file, a timm or Hugging Face
            model, "untrained:" and a timm name, or a live network, which is copied.
        arch: The timm name of a file's architecture, or a network of it to copy, where the file does not tell it.
        checkpoint: Which checkpoint of a run directory. By default, the one that the run stands for.
        teacher: Whether to take the teacher in place of the student.
        quiet: Whether the caller shows the description itself. If not, the choice within a run is logged.
    """
    if isinstance(model, nn.Module):
        return _from_network(model)
    model = _as_name(model)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # an untrained model is the same one every time
        stored = _read_path(model, checkpoint, teacher)
        if stored is not None:
            if stored.reason and not quiet and distributed.rank() == 0:
                log.log(logging.WARNING if stored.is_fallback else logging.INFO, "Taking %s.", _source_of(stored))
            return _from_stored(stored, copy.deepcopy(arch))
        if arch is not None:
            raise UserError(f"{model} names its architecture itself. Leave out --arch.")
        return _from_library(model)


def load_into(encoder: Encoder, model: Model) -> str:
    """Give ``encoder`` the backbone in ``model``, and say what was loaded. The architectures must be the same.

    The weights bring their mean and std along, unless the encoder was given its own. A pyramid or another part
    on top of the backbone is loaded too if ``model`` has one that fits.
    """
    stored = _stored(model)
    complaint = f"Cannot start the config's {encoder.name} from {stored.origin}"
    backbone = _backbone_for(encoder, stored)
    backbone = with_channels_of(encoder.model, backbone, encoder.in_channels)
    if stored.values and stored.values.range:
        encoder.values = stored.values
    fill(encoder.model, backbone, complaint, "Set --model.encoder.name to its architecture.")
    _take_statistics(encoder, stored.state)
    untrained_parts = _take_parts(encoder, stored.state)
    description = f"{encoder.name} from {_source_of(stored)}"
    if has_fitted_head(stored):
        description += ", without the head that was fitted to it"
    if untrained_parts:
        description += f", with an untrained {' and '.join(untrained_parts)}"
    if replace_random_layers(encoder, stored):
        description += ", whose untrained later stages begin by handing their input on"
    return description


def own_encoder_of(model: str, any_library: bool) -> Spec | None:
    """Describe the encoder that a MODEL needs as plain values, for a config that starts from that MODEL.

    Only a Hugging Face model is described, and with ``any_library`` a plain timm model too. Any other gives None.
    """
    try:
        stored = _read_path(model, "auto", teacher=False)
    except UserError:  # a run that stands for no weights still has an architecture, which a resumed run needs
        stored = _read_path(model, "last", teacher=False)
    if stored is None:
        name, is_timms = _library_name(model.removeprefix(UNTRAINED))
        spec = encoder_spec(name) if is_timms else _hub_spec(name)
    else:
        spec = trusted_encoder(stored.encoder or infer_spec(_backbone_in(stored), model), stored.origin)
        spec["init_args"].pop("pyramid", None)
        if "class_path" in repr(spec["init_args"]):  # a config's parser would import and build it
            return None
    if spec["class_path"] == "dclfw.TransformersEncoder":
        return spec
    if spec["class_path"] == "dclfw.Encoder" and any_library:
        return spec
    return None


def fitted_on(model: Model) -> list[str]:
    """Return the digests of the images whose masks a MODEL was trained on. Only a run of ``segment`` has any."""
    with torch.random.fork_rng(devices=[]):
        stored = None if isinstance(model, nn.Module) else _read_path(_as_name(model), "auto", teacher=False)
    return [] if stored is None else stored.fitted_on


def fingerprint_of(encoder: Encoder, with_buffers: bool = True) -> str:
    """Return a digest that changes with the encoder's weights and its inputs' standardization."""
    tensors = [encoder.mean, encoder.std, *encoder.model.parameters()]
    if with_buffers:
        tensors += encoder.model.buffers()
    if encoder.head is not None:
        tensors += encoder.head.state_dict().values()
    return digest(tensor.detach().cpu().numpy().tobytes() for tensor in tensors)[:16]


def _take_statistics(encoder: Encoder, state: State) -> None:
    """Give an encoder the stored mean and std, unless it was given its own."""
    for name in ("mean", "std"):
        buffer = encoder.get_buffer(name)
        if encoder.arguments().get(name) is None and name in state and state[name].shape == buffer.shape:
            buffer.copy_(state[name])


def _take_parts(encoder: Encoder, state: State) -> list[str]:
    """Load each part on top of the backbone that ``state`` holds whole, and return the names of the others."""
    wanted = encoder.state_dict()
    untrained = []
    for part in own_parts(wanted):
        keys = [key for key in wanted if key.partition(".")[0] == part]
        if all(key in state and state[key].shape == wanted[key].shape for key in keys):
            encoder.load_state_dict({key: state[key] for key in keys}, strict=False)
        else:
            untrained.append(part)
    return untrained


def _stored(model: Model) -> Stored:
    """Return what any MODEL holds, without changing the state of the random generator."""
    with torch.random.fork_rng(devices=[]):
        if isinstance(model, nn.Module):
            return _from_network(model).stored
        name = _as_name(model)
        stored = _read_path(name, "auto", teacher=False)
        return _from_library(name).stored if stored is None else stored


def _backbone_for(encoder: Encoder, stored: Stored) -> State:
    """Return the stored network under the encoder's names, with the encoder's own tensors for stages left out."""
    stages = tuple(f"{stage}." for stage in stored.left_out)
    own = {key: value for key, value in encoder.model.state_dict().items() if key.startswith(stages)}
    return {**own, **fitted_to(encoder.model, under("model.", stored.state))}


def _backbone_in(stored: Stored) -> State:
    return with_resnet_names(under("model.", stored.state))


def _from_stored(stored: Stored, arch: str | nn.Module | None) -> Loaded:
    """Build the encoder that a file's weights belong to, and load them."""
    is_inferred = not stored.encoder and arch is None
    if stored.encoder:
        spec = stored.encoder
    elif is_inferred:
        spec = infer_spec(_backbone_in(stored), stored.origin)
    else:
        spec = _nameless_spec(_backbone_in(stored))
    encoder = build_encoder(spec, stored.origin, arch)
    stride = trained_stride(stored, encoder.all_strides)
    if stride < encoder.strides[-1]:
        encoder = build_encoder({**spec, "init_args": {**spec["init_args"], "stride": stride}}, stored.origin, arch)

    state = {key: value for key, value in stored.state.items() if not key.startswith("model.")}
    state |= prefixed("model.", _backbone_for(encoder, stored))
    remedy = f"If it is another architecture, give its timm name with --arch. {WITHOUT_ARCH}"
    fill(encoder, state, f"Cannot load {stored.origin} as {encoder.name}", remedy)
    encoder.pretrained = True
    encoder.values = stored.values

    if type(encoder) not in (Encoder, ModuleEncoder, TransformersEncoder):
        name = type(encoder).__name__
    elif is_inferred:
        name = f"{encoder.name} (inferred)"
    else:
        name = encoder.name
    if add_fitted_head(encoder, stored):
        name += f" with a head of {encoder.channels[0]} channels,"
    return Loaded(encoder.eval(), _description(name, encoder, _source_of(stored)), True, stored)


def _source_of(stored: Stored) -> str:
    return f"{stored.origin} ({stored.reason})" if stored.reason else stored.origin


def _description(name: str, encoder: Encoder, origin: str) -> str:
    return f"{name} up to stride {max(encoder.strides)}, from {origin}"


def _nameless_spec(backbone: State) -> Spec:
    """Describe an encoder that the user names, as the weights need it: a ViT keeps the size that it was trained at."""
    size = trained_size(backbone)
    return encoder_spec("", options={"img_size": size}) if size else encoder_spec("")


def _as_name(model: object) -> str:
    if not isinstance(model, str | os.PathLike):
        raise UserError(f"MODEL must be a path, a model's name or a torch.nn.Module, not a {type(model).__name__}.")
    return os.fspath(model)


def _from_network(network: nn.Module) -> Loaded:
    copied = copy.deepcopy(network).cpu().eval()
    encoder = as_encoder(copied).eval()
    head = dict(copied.named_children()).get("head")
    if isinstance(head, SpectralHead) and encoder.head is None:  # the network is a FrozenContrast
        encoder.add_head(head, head.dim)
    origin = f"a live {type(network).__name__}"
    began_trained = type(encoder) is ModuleEncoder or bool(encoder.arguments().get("pretrained"))
    stored = Stored(encoder.state_dict(), origin, values=encoder.values, began_trained=began_trained)
    return Loaded(encoder, _description(encoder.name, encoder, origin), True, stored)


def _read_path(model: str, checkpoint: Checkpoint, teacher: bool) -> Stored | None:
    """Return what is at the path ``model``, or None if ``model`` is for timm or transformers to read."""
    check_choice("--checkpoint", checkpoint, get_args(Checkpoint))
    if not model:
        raise UserError("MODEL is empty. Give a run directory, a checkpoint, an export or a timm name.")
    path = Path(model).expanduser()
    is_run = (path / "checkpoints").is_dir()  # even if it was also exported into its own directory
    export = None if is_run else find_export(path)
    has_library_config = not is_run and (path / "config.json").is_file()
    # A model of transformers is read by that library, even if dclfw has exported it.
    if has_library_config and (export is None or _is_of_transformers(path)):
        if teacher or checkpoint == "best":
            raise UserError(f"{model} holds one network. Leave out --teacher and --checkpoint.")
        return None
    if path.is_dir() and export is None:
        choice = choose(path, checkpoint)
        stored = _weights_in(choice.content, choice.path, teacher)
        return stored._replace(reason=choice.reason, is_fallback=checkpoint == "auto" and choice.path.stem != "last")

    if checkpoint == "best":
        raise UserError(f"--checkpoint chooses within a run directory, and {model} is not one. Leave it out.")
    if export is not None:
        if teacher:
            raise UserError(f"{model} is an export, which holds one network. Leave out --teacher.")
        return read_export(*export)
    if path.exists():
        return _weights_in(read_torch_file(path), path, teacher)
    _check_name(model, teacher)
    return None


def _weights_in(content: dict[str, Any], path: Path, teacher: bool) -> Stored:
    if isinstance(content.get("dclfw"), dict):
        return read_run(content, path, teacher)
    return read_foreign(content, path, teacher)


def _is_of_transformers(folder: Path) -> bool:
    """Tell whether a folder's ``config.json`` was written by transformers, and not by timm."""
    return '"model_type"' in read_text(folder / "config.json")


def _check_name(model: str, teacher: bool) -> None:
    """Refuse a MODEL that is no path, unless a library may know it."""
    if not (model.startswith((UNTRAINED, *_TIMM_SOURCES)) or timm.is_model(model) or _is_on_the_hub(model)):
        remedy = did_you_mean(model, [*timm.list_models(), *timm.list_pretrained()])
        if not remedy.startswith("Did"):  # it would list every model
            remedy = "Give a run, a checkpoint, an export, or a timm or Hugging Face name."
        raise UserError(f"'{model}' is not a file, a directory or a timm model. {remedy}")
    if teacher:
        raise UserError(f"{model} has no teacher. Leave out --teacher.")


def _is_on_the_hub(model: str) -> bool:
    """Tell whether ``model`` looks like OWNER/NAME, and not like a mistyped path."""
    is_path = model.startswith("runs/") or model.endswith((".ckpt", ".pth", ".pt", ".safetensors"))
    return bool(re.fullmatch(r"\w[\w-]*/\w[\w.-]*", model)) and not is_path and not Path(model).parent.exists()


def _library_name(model: str) -> tuple[str, bool]:
    """Return a name or a folder as its library takes it, and whether that library is timm."""
    folder = Path(model).expanduser()
    if (folder / "config.json").is_file():
        if _is_of_transformers(folder):
            return str(folder), False
        return f"local-dir:{folder}", True
    if model.startswith("timm/"):
        return f"hf-hub:{model}", True
    return model, not _is_on_the_hub(model)


def _hub_spec(name: str) -> Spec:
    return {"class_path": "dclfw.TransformersEncoder", "init_args": {"name": name}}


def _from_library(model: str) -> Loaded:
    """Load a name or a folder that timm or transformers reads."""
    trained = not model.startswith(UNTRAINED)
    name, is_timms = _library_name(model.removeprefix(UNTRAINED))
    folder = Path(name.removeprefix("local-dir:"))
    export = find_export(folder) if trained and (folder / "config.json").is_file() else None
    stride = None if export is None else stride_of(*export)
    encoder: Encoder
    if is_timms:
        encoder = Encoder(name, pretrained=trained, stride=stride)
        spec = None
        origin = "timm's pretrained weights"
        if tag := encoder.model.pretrained_cfg.get("tag"):
            origin += f" ({tag})"
    else:
        encoder = TransformersEncoder(name, pretrained=trained, stride=stride)
        spec = _hub_spec(name)
        origin = "Hugging Face's weights"
    if export is not None:
        encoder.values = values_of(*export)
    if not trained:
        origin = "random weights (seed 0)"
    stored = Stored(encoder.state_dict(), origin, encoder=spec, values=encoder.values)
    return Loaded(encoder.eval(), _description(name, encoder, origin), trained, stored)
